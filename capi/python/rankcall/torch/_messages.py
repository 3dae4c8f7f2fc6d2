"""What a rank tells its supervisor, and what both know as a result."""

from __future__ import annotations

import mmap
import struct
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Optional

if TYPE_CHECKING:
    from ._network import Network

MAX_MESSAGE = 128 << 10

Changes = dict[str, Optional[str]]  # To the environment. None removes a variable.


class Entering(NamedTuple):
    """A Guard has its directory, and is about to start its keeper."""

    rank: int
    relay: str  # The name of its socket.
    token: str  # No other launch has the same.
    directory: Path
    network: Network
    note: str  # What the relay's process needs to save the state.
    heartbeat_timeout: float | None
    stall_limit: float | None


class Entered(NamedTuple):
    stop_signals: frozenset[int]
    incidents_logged: int


class Finished(NamedTuple):
    """A Guard's block has ended normally."""


class Trouble(NamedTuple):
    kind: str  # As in engine/recovery/internal/decide.
    cause: str
    traceback: str = ""
    step: int | None = None  # How far the job counts as having got, if not to the rank's step.


class PreloadAgain(NamedTuple):
    changes: dict[str, Changes]


@dataclass
class Guards:
    """What a launch's Guards have said. A rank inherits its supervisor's, and both apply each new message."""

    last: Entering | None = None
    by_directory: dict[Path, Entering] = field(default_factory=dict)  # In the order of their first use.
    # A rank is guarded while this has a directory, also on its way back through the Guards before that.
    unfinished: set[Path] = field(default_factory=set)

    def apply(self, message: object) -> None:
        if isinstance(message, Entering):
            self.last = self.by_directory[message.directory] = message
        elif self.last and isinstance(message, Entered):
            self.unfinished.add(self.last.directory)
        elif self.last and isinstance(message, Finished):
            self.unfinished.discard(self.last.directory)

    @property
    def loop(self) -> int:
        """The last Guard's number, from 1. A restart may skip finished Guards, so it goes by directory."""
        return list(self.by_directory).index(self.last.directory) + 1 if self.last else 0


class Position(NamedTuple):
    loop: int
    step: int
    time: float  # When the rank got there, on the monotonic clock.


class SharedPosition:
    """A `Position` in memory that a rank shares with its supervisor. It outlives the rank, and writing it
    wakes nobody."""

    _LAYOUT = struct.Struct("qqd")

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._LAYOUT.size)

    def set(self, loop: int, step: int) -> None:
        self._memory[:] = self._LAYOUT.pack(loop, step, time.monotonic())

    def get(self) -> Position:
        return Position(*self._LAYOUT.unpack(self._memory))
