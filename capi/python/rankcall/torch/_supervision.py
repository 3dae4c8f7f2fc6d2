"""A rank's side of its supervisor: the messages that it sends, and the progress that both can see."""

from __future__ import annotations

import mmap
import os
import pickle
import re
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Optional

from .. import snapshot
from ._errors import describe
from ._incidents import Incident, log_incidents
from ._log import log

if TYPE_CHECKING:
    from ._network import Network

MAX_MESSAGE = 128 << 10
MAX_CAUSE, MAX_TRACEBACK = 2000, 20000  # In characters.

Changes = dict[str, Optional[str]]  # To the environment. None removes a variable.


class Entering(NamedTuple):
    """A Guard has got so far that a failure can be recovered from."""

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


class Finished(NamedTuple):
    """A Guard's block has ended normally."""


class Trouble(NamedTuple):
    kind: str  # As in engine/recovery/internal/decide.
    cause: str
    traceback: str = ""


class PreloadAgain(NamedTuple):
    changes: dict[str, Changes]


class Position(NamedTuple):
    loop: int  # The Guard's directory. They are numbered from 1, in the order of their first use.
    step: int
    time: float  # When it got there, on the monotonic clock.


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


class Supervision:
    """What a Guard tells the supervisor of its rank. This base class is for a rank that has none."""

    has_supervisor = False
    attempt = 0
    entry: Entering | None = None  # The last one, of this attempt or an earlier.

    def known_network(self, directory: Path) -> Network | None:
        """The machines of a launch do not change, so their keys are made once."""
        return None

    def entered(self, step: int, resumed: str | None, stop_signals: Iterable[int]) -> None:
        """Only rank 0 gives `resumed`, which says what the job goes on from."""
        if resumed:
            log.warning("%s", resumed)

    def set_step(self, step: int) -> None:
        pass

    def finished(self) -> None:
        pass

    def report(self, trouble: Trouble) -> None:
        pass

    def report_error(self, error: BaseException) -> None:
        pass

    def await_verdict(self, cause: str | None) -> str | None:
        """Returns only if the job is to stop, and then with its first cause. A restart kills the process."""
        return cause


class Supervised(Supervision):
    has_supervisor = True

    def __init__(
        self,
        channel: socket.socket,
        position: SharedPosition,
        attempt: int,
        entry: Entering | None,
        networks: dict[Path, Network],
        incidents: list[Incident],
    ) -> None:
        """`incidents` are those that have not been logged yet."""
        self._channel, self._position, self._networks = channel, position, networks
        self.attempt, self.entry, self._incidents = attempt, entry, incidents
        self.loop = 0
        self._is_guarded = attempt > 0
        self._pid = os.getpid()
        self._verdict: str | None = None
        self._waiting = threading.Lock()

    def _send(self, message: object) -> None:
        self._channel.send(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def _speaks_for_rank(self) -> bool:
        """A process that the script has forked does not."""
        return self._is_guarded and os.getpid() == self._pid

    def ask_for_new_preload(self, changes: dict[str, Changes]) -> NoReturn:
        self._send(PreloadAgain(changes))
        os._exit(0)

    def known_network(self, directory: Path) -> Network | None:
        return self._networks.get(directory)

    def entering(self, entry: Entering) -> None:
        self.entry, self._is_guarded = entry, True
        self._networks[entry.directory] = entry.network
        # A restarted script may skip the Guards that it has finished, so they are not simply counted.
        self.loop = list(self._networks).index(entry.directory) + 1
        self._send(entry)

    def entered(self, step: int, resumed: str | None, stop_signals: Iterable[int]) -> None:
        self.set_step(step)
        if self._incidents:
            log_incidents(self._incidents, resumed or "starting again at step 0", step)
            self._incidents = []
        else:
            super().entered(step, resumed, stop_signals)
        self._send(Entered(frozenset(stop_signals)))

    def set_step(self, step: int) -> None:
        self._position.set(self.loop, step)

    def finished(self) -> None:
        self._is_guarded = False
        self._send(Finished())

    def report(self, trouble: Trouble) -> None:
        if self._speaks_for_rank():
            self._send(Trouble(trouble.kind, trouble.cause[:MAX_CAUSE], trouble.traceback[-MAX_TRACEBACK:]))

    def report_error(self, error: BaseException) -> None:
        if self.entry:
            kind = "consequence" if _may_follow_from_another_rank(error) else "raised"
            cause = f"rank {self.entry.rank} raised {describe(error)}"
            self.report(Trouble(kind, cause, "".join(traceback.format_exception(error))))

    def await_verdict(self, cause: str | None) -> str | None:
        """The rank keeps its connections meanwhile, so its failure sets off no errors in the others."""
        if not self._speaks_for_rank():
            return cause
        if cause:
            self.report(Trouble("consequence", cause))
        with self._waiting:
            if self._verdict is None:
                self._verdict = self._channel.recv(MAX_MESSAGE).decode()
        return self._verdict or cause


def _may_follow_from_another_rank(error: BaseException | None) -> bool:
    """Gloo's and HCCL's errors are plain RuntimeErrors, so only their text tells them from the script's."""
    while error:
        if isinstance(error, (sys.modules["torch.distributed"].DistError, snapshot.RunEnded)):
            return True
        if isinstance(error, RuntimeError) and re.search(r"(?i)gloo|[nhx]ccl|by peer", str(error)):
            return True
        error = error.__cause__
    return False


current = Supervision()
