"""Checks arguments on their way to C, because ctypes would silently truncate a number or a string.

The parameter `what` is the argument's name as an error message shows it.
"""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Union

from . import _abi
from ._errors import ArgumentError
from ._library import invoke

Bytes = Union[bytes, bytearray, memoryview]
Payload = Union[Bytes, Mapping[int, Bytes]]


def wrong_type(what: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{what} must be {wanted}, not {type(value).__name__}")


def integer(what: str, value: int, least: int, most: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(what, "an integer", value)
    value = operator.index(value)
    if not least <= value <= most:
        raise ArgumentError(f"{what} must be from {least} to {most}, not {value}")
    return value


def rank(value: int, world_size: int = _abi.MAX_WORLD) -> int:
    return integer("a rank", value, 0, world_size - 1)


def flag(what: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(what, "True or False", value)
    return value


def _check_seconds(what: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise wrong_type(what, "a number of seconds or None", value)


def limit_ms(what: str, seconds: float | None) -> int:
    """Converts a time limit that must be positive. None becomes 0, which C takes as the default."""
    if seconds is None:
        return 0
    _check_seconds(what, seconds)
    if not 0 < seconds * 1000 <= _abi.MAX_LIMIT_MS:
        raise ArgumentError(f"{what} must be above 0 seconds and at most 30 days, not {seconds}")
    return math.ceil(seconds * 1000)


def timeout_seconds(seconds: float | None) -> float:
    """Checks the timeout of a wait. It may be 0, and None becomes infinity."""
    if seconds is None:
        return math.inf
    _check_seconds("timeout", seconds)
    if not seconds >= 0:
        raise ArgumentError(f"timeout must be 0 seconds or more, not {seconds}")
    return float(min(seconds, 1e18))


def timeout_ms(seconds: float | None) -> int:
    """Converts a timeout that the library enforces. None becomes -1, which C takes as no limit."""
    return -1 if seconds is None else math.ceil(min(timeout_seconds(seconds), 1e15) * 1000)


def signed(what: str, value: int, bits: int) -> int:
    return integer(what, value, -(1 << bits - 1), (1 << bits - 1) - 1)


def text(what: str, value: str) -> bytes:
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    if "\0" in value:
        raise ArgumentError(f"{what} has a NUL character")
    try:
        return value.encode()
    except UnicodeEncodeError as cause:
        raise ArgumentError(f"{what} is not valid text: {cause}") from None


def optional_text(what: str, value: str | None) -> bytes | None:
    return None if value is None else text(what, value)


def error_text(what: str, value: str) -> bytes:
    """Encodes an error message. It is truncated and escaped, never refused, so that it always arrives."""
    if not isinstance(value, str):
        raise wrong_type(what, "a str", value)
    return value[: _abi.MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace")


def data(what: str, value: Bytes) -> bytes:
    if type(value) is not bytes:
        try:
            value = memoryview(value)
        except TypeError:
            raise wrong_type(what, "bytes", value) from None
    size = value.nbytes if isinstance(value, memoryview) else len(value)
    if size > _abi.MAX_PAYLOAD:
        raise ArgumentError(f"{what} has {size} bytes, and the limit is {_abi.MAX_PAYLOAD}")
    return bytes(value)


def policy(name: str | None) -> int:
    number = ctypes.c_int32()
    if name is not None:
        invoke("policy_parse", text("policy", name), number)
    return number.value


def array(item_type: Any, items: list[Any]) -> Any:
    """Makes a C array, which keeps alive whatever its items point to."""
    return (item_type * len(items))(*items)


class Group(NamedTuple):
    ranks: list[int] | None  # None stands for the whole world.
    payload: bytes


def groups(payload: Payload, ranks: Iterable[int] | None, world_size: int) -> list[Group]:
    """Turns the `payload` and `ranks` arguments of a `call` into groups of ranks that share a payload."""
    if type(payload) is not bytes and isinstance(payload, Mapping):
        if ranks is not None:
            raise ArgumentError("a payload for each rank already says which ranks, so `ranks` must be None")
        made = [Group([rank(to, world_size)], data("a payload", own)) for to, own in payload.items()]
    elif ranks is None:
        return [Group(None, data("the payload", payload))]
    elif isinstance(ranks, (str, bytes)) or not isinstance(ranks, Iterable):
        raise wrong_type("ranks", "an iterable of integers", ranks)
    else:
        made = [
            Group(list(dict.fromkeys(rank(to, world_size) for to in ranks)), data("the payload", payload))
        ]
    if not made or not made[0].ranks:
        raise ArgumentError("an action needs at least one rank")
    return made
