"""What a rank tells the controllers of its step, its phases and its waits."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .. import WAIT_PHASE, ArgumentError, Worker
from ._settings import check_seconds, check_type

# The last phase of a rank that has stopped, and has seen the newest snapshot reach the disk.
SAVED_PHASE = "rankcall.saved"


@dataclass(eq=False)
class _Phase:
    name: str
    limit: float


class Progress:
    def __init__(self, workers: list[Worker]) -> None:
        """`workers` is shared with its owner, which fills and empties it."""
        self._workers = workers
        self._lock = threading.RLock()  # A signal's handler may open a phase.
        self._step = 0
        self._phases: list[_Phase] = []  # The innermost is last, and it alone counts.
        self._is_saved = False
        self._is_waiting = False

    @property
    def is_in_phase(self) -> bool:
        return bool(self._phases)

    def set_step(self, step: int) -> None:
        self._step, self._is_waiting = step, False  # A backward pass that raises leaves its wait open.
        self._publish()

    def begin_wait(self) -> bool:
        """Returns whether a wait has begun, which `end_wait` must then end. None begins inside another, nor
        in a phase, whose time it would restart."""
        if self._is_waiting or self._phases or self._is_saved:
            return False
        self._is_waiting = True
        self._publish()
        return True

    def end_wait(self) -> None:
        self._is_waiting = False
        self._publish()

    @contextmanager
    def phase(self, name: str, limit: float | None) -> Iterator[None]:
        check_type("a phase's name", name, (str,), "a str")
        if not name or name == SAVED_PHASE:
            raise ArgumentError(f"a phase cannot be named {name!r}")
        if limit is not None:
            check_seconds("limit", limit)
        phase = _Phase(name, math.inf if limit is None else limit)
        self._phases.append(phase)
        try:
            self._publish()
            yield
        finally:
            self._phases.remove(phase)  # It is not the last if a generator has left a later one open.
            self._publish()

    def set_saved(self) -> None:
        """Unlike the other methods, it may be called on any thread."""
        self._is_saved = True
        self._publish()

    def _publish(self) -> None:
        with self._lock:
            for worker in self._workers:
                if self._is_saved:
                    worker.set_progress(self._step, SAVED_PHASE, limit=math.inf)
                elif innermost := self._phases[-1:]:
                    worker.set_progress(self._step, innermost[0].name, limit=innermost[0].limit)
                elif self._is_waiting:
                    worker.set_progress(self._step, WAIT_PHASE)
                else:
                    worker.set_progress(self._step)
