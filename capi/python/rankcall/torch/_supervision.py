"""A rank's side of its supervisor."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import re
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

from .. import StateError, snapshot
from ._errors import CannotRestart, CheckpointError, describe
from ._incidents import OWNER_STOP, Incident, log_incidents
from ._log import log
from ._messages import (
    MAX_MESSAGE,
    Changes,
    Entered,
    Entering,
    Finished,
    Guards,
    PreloadAgain,
    SharedPosition,
    Trouble,
)

MAX_CAUSE, MAX_TRACEBACK = 2000, 20000  # In characters.
# It has the id of the process that a supervisor has forked.
RANK_VARIABLE = "RANKCALL_SUPERVISED_PID"


class Supervision:
    """What a Guard tells the supervisor of its rank. This base class is for a rank that has none."""

    has_supervisor = False

    def __init__(self) -> None:
        self.attempt, self.guards = 0, Guards()
        # It is called before the script is likely to make PyTorch import its lazy parts.
        self.check_environment: Callable[[], None] = lambda: None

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

    def report_error(self, error: BaseException, saved_step: int | None = None) -> None:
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
        guards: Guards,
        incidents: list[Incident],
    ) -> None:
        """`incidents` are those that have not been logged yet."""
        super().__init__()
        self._channel, self._position, self._incidents = channel, position, incidents
        self.attempt, self.guards = attempt, guards
        self._failed = set(guards.unfinished)  # The directories that this attempt has yet to get back to.
        self._loop = 0
        self._pid = os.getpid()
        os.environ[RANK_VARIABLE] = str(self._pid)
        self._verdict: str | None = None
        self._waiting = threading.Lock()

    def _send(self, message: object) -> None:
        self.guards.apply(message)
        self._channel.send(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def _may_report(self) -> bool:
        """Only a guarded rank reports, and never a process that its script has forked."""
        return bool(self.guards.unfinished) and os.getpid() == self._pid

    def ask_for_new_preload(self, changes: dict[str, Changes]) -> NoReturn:
        self._send(PreloadAgain(changes))
        os._exit(0)

    def entering(self, entry: Entering) -> None:
        earlier = self.guards.by_directory.get(entry.directory)
        if self._failed and not earlier:
            raise CannotRestart(
                f"the job's state is in {min(self._failed)}, but the restart uses {entry.directory}: "
                "give the Guard the same directory at every start"
            )
        if earlier and entry.directory in self._failed and entry.note != earlier.note:
            raise CannotRestart(f"{entry.directory} or its newest checkpoint was removed while the job ran")
        self.check_environment()
        self._send(entry)
        self._loop = self.guards.loop

    def entered(self, step: int, resumed: str | None, stop_signals: Iterable[int]) -> None:
        assert self.guards.last
        self.set_step(step)
        self._failed.discard(self.guards.last.directory)
        logged = [] if self._failed else self._incidents
        if logged:
            log_incidents(logged, resumed or "starting again at step 0", step)
            self._incidents = []
        else:
            super().entered(step, resumed, stop_signals)
        self._send(Entered(frozenset(stop_signals), len(logged)))

    def set_step(self, step: int) -> None:
        self._position.set(self._loop, step)

    def finished(self) -> None:
        self._send(Finished())

    def report(self, trouble: Trouble) -> None:
        if self._may_report():
            cause, text = trouble.cause[:MAX_CAUSE], trouble.traceback[-MAX_TRACEBACK:]
            self._send(trouble._replace(cause=cause, traceback=text))

    def report_error(self, error: BaseException, saved_step: int | None = None) -> None:
        """Reports an error. After a CheckpointError, the job's progress counts only up to `saved_step`."""
        if self.guards.last:
            cause = f"rank {self.guards.last.rank} raised {describe(error)}"
            step = saved_step if isinstance(error, CheckpointError) else None
            self.report(Trouble(_kind_of(error), cause, "".join(traceback.format_exception(error)), step))

    def await_verdict(self, cause: str | None) -> str | None:
        """Waits with the rank's connections open, so that its failure causes no errors in the other ranks."""
        if not self._may_report():
            return cause
        if cause:
            self.report(Trouble("stopped" if cause == OWNER_STOP else "consequence", cause))
        with self._waiting:
            if self._verdict is None:
                self._verdict = self._channel.recv(MAX_MESSAGE).decode()
        return self._verdict or cause


def _kind_of(error: BaseException) -> str:
    if isinstance(error, (SystemExit, KeyboardInterrupt, CannotRestart)):
        return "fatal"
    return "consequence" if any(map(_may_follow_from_another_rank, _causes(error))) else "raised"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _may_follow_from_another_rank(error: BaseException) -> bool:
    """Gloo's and HCCL's errors are plain RuntimeErrors, so only their text tells them from the script's."""
    if isinstance(error, (sys.modules["torch.distributed"].DistError, snapshot.RunEnded)):
        return True
    return isinstance(error, RuntimeError) and bool(re.search(r"(?i)gloo|[nhx]ccl|by peer", str(error)))


current = Supervision()


def of_this_rank() -> Supervision:
    """Returns this rank's Supervision. It refuses ranks that a supervised script has started itself."""
    supervised_pid, parent = os.environ.get(RANK_VARIABLE), multiprocessing.parent_process()
    is_forked = current.has_supervisor and supervised_pid != str(os.getpid())
    if is_forked or (parent and supervised_pid == str(parent.pid)):
        raise StateError(
            "a supervised script cannot start its own ranks: have a launcher start each with "
            "`-m rankcall.torch`, or run the script without that"
        )
    return current
