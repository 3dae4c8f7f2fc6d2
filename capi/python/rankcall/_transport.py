"""The settings and the address tables of the systems that speak brpc."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

from . import _abi, _arguments, _logs, _tls
from ._errors import ArgumentError
from ._tls import TLS

Table = Union[Mapping[int, str], Sequence[str], str]

_COMPRESSIONS = {"none": _abi.UNCOMPRESSED, "snappy": _abi.SNAPPY, "gzip": _abi.GZIP, "zlib": _abi.ZLIB}


@dataclass(frozen=True)
class Transport:
    """Applies to all the connections of one end. A time of None is no limit.

    A time or a size of 0 is the system's default. `queue_size` bounds the bytes of the calls that await one
    peer's replies.
    """

    tls: TLS | str | None = None
    insecure: bool = False
    connect_timeout: float | None = 0
    call_timeout: float | None = 0
    idle_timeout: float | None = 3600
    max_retry: int = 10
    max_body_size: int = 0
    queue_size: int = 0
    compression: str = "none"

    def __post_init__(self) -> None:
        to_struct(self)  # Raise for a bad setting here, and not later where it is used.


def time_ms(what: str, seconds: float | None) -> int:
    """Converts a time setting, in which None means no limit and 0 means the default."""
    if seconds is None:
        return -1
    return 0 if seconds == 0 and not isinstance(seconds, bool) else _arguments.limit_ms(what, seconds)


def or_default(transport: Transport | None) -> Transport:
    if transport is None:
        return Transport()
    if not isinstance(transport, Transport):
        raise _arguments.wrong_type("transport", "a rankcall.Transport", transport)
    return transport


def to_struct(transport: Transport | None) -> _abi.Transport:
    settings = or_default(transport)
    _arguments.text("compression", settings.compression)
    if settings.compression not in _COMPRESSIONS:
        raise ArgumentError(f"compression is one of {', '.join(_COMPRESSIONS)}, not {settings.compression!r}")
    return _abi.Transport(
        tls=_tls.pointer_to(settings.tls),
        insecure=_arguments.flag("insecure", settings.insecure),
        connect_timeout_ms=time_ms("connect_timeout", settings.connect_timeout),
        call_timeout_ms=time_ms("call_timeout", settings.call_timeout),
        idle_timeout_ms=time_ms("idle_timeout", settings.idle_timeout),
        max_retry=_arguments.integer("max_retry", settings.max_retry, 0, 2**31 - 1) or -1,
        max_body_size=_arguments.integer("max_body_size", settings.max_body_size, 0, 2**31 - 1),
        queue_size=_arguments.integer("queue_size", settings.queue_size, 0, 1 << 50),
        compression=_COMPRESSIONS[settings.compression],
        **_logs.config_fields(),
    )


def peer(rank: int) -> int:
    return _arguments.rank(rank, _abi.TRANSPORT_MAX_PEERS)


def addresses(table: Table) -> list[str]:
    """Lists the addresses in order of rank, with "" for a rank that a mapping leaves out."""
    if isinstance(table, str):
        return [entry.strip() for entry in table.split(",")] if table.strip() else []
    if isinstance(table, Mapping):
        return [table.get(rank, "") for rank in range(max(map(peer, table), default=-1) + 1)]
    if isinstance(table, (bytes, bytearray)) or not isinstance(table, Sequence):
        raise _arguments.wrong_type("the table", "a dict, a sequence or a str", table)
    return list(table)


def table_array(table: Table) -> Any:
    entries = [_arguments.text("an address", address) for address in addresses(table)]
    return _arguments.array(ctypes.c_char_p, entries)
