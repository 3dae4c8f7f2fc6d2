"""The checks of a Guard's arguments."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterable

from .. import ArgumentError
from .._arguments import wrong_type


def check_type(name: str, value: object, kinds: tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, kinds):
        raise wrong_type(name, wanted, value)


def check_seconds(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise wrong_type(name, "a number of seconds", value)
    if not 0 < value < threading.TIMEOUT_MAX:
        raise ArgumentError(f"{name} must be a positive and finite number of seconds, not {value}")


def check_count(name: str, value: int, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "a whole number", value)
    if value < least:
        raise ArgumentError(f"{name} must be at least {least}, not {value}")


def check_signals(numbers: Iterable[int]) -> list[signal.Signals]:
    check_type("signals", numbers, (Iterable,), "a collection of signals")
    usable = set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
    checked = []
    for number in numbers:
        check_type("a signal", number, (int,), "a number")
        if number not in usable:
            raise ArgumentError(f"signal {number} cannot be used to stop a job")
        checked.append(signal.Signals(number))
    return checked
