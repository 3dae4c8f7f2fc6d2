"""Saving without snapshots: all ranks agree on a step, and write it from their live state."""

from __future__ import annotations

import threading
from concurrent.futures import Future, wait

import torch
import torch.distributed as dist

from ._errors import CheckpointError
from ._finite import Finite
from ._job import Job
from ._recorder import Recorder
from ._saver import Saver
from ._state import Capture, State
from ._stop import Stop
from ._world import gather

_CLOSE_POLL = 0.05


class LiveRecorder(Recorder):
    def __init__(self, state: State, saver: Saver, job: Job, stop: Stop, finite: Finite) -> None:
        super().__init__(state, saver, job, stop, finite)
        self._group = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
        self._signal: str | None = None
        self._stopping = False  # Some rank has had a signal.
        self._demand: Future[int] | None = None  # From `rankcall save`, on one rank.
        self._is_only_demanded = False  # The job does not depend on the step that is marked.
        self._is_closed = False
        self._marked: tuple[int, Capture] | None = None

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        self._stop.check()
        is_demanded = self._demand is not None and not self._demand.done()
        due, self._stopping, is_demanded = self._any(self.is_due(), self._signal is not None, is_demanded)
        self._is_only_demanded = not (due or self._stopping)
        if self._is_only_demanded and not is_demanded:
            return
        capture = self._state.capture_to_store(is_written=True)
        if after_update:
            self.between.after_update(capture, step)
            self._marked = step, capture.frozen()
        else:
            self._write(step, capture)

    def confirm(self) -> None:
        if self._marked:
            (step, capture), self._marked = self._marked, None
            self._stop.check()
            found = self.between.before_update()
            (void,) = self._any(isinstance(found, str))
            why_void = self._changed(found) if isinstance(found, str) else None
            if not self._is_only_demanded:
                self._count_void(why_void)
            elif void:
                self._refuse_demand(
                    f"step {step} is not saved, because {why_void or 'the state changed after it'}"
                )
            if not void and isinstance(found, dict):
                capture.extras.update(found)
                self._write(step, capture)

    def _write(self, step: int, capture: Capture) -> None:
        try:
            self.write_live(step, capture)
        except CheckpointError as error:  # Every rank gets it.
            self._refuse_demand(str(error))
            if self._is_only_demanded:
                return
            raise
        if self._demand and not self._demand.done():
            self._demand.set_result(step)
        if self._stopping:
            self._stop.begin(next(filter(None, gather(lambda: self._signal))))

    def save_on_demand(self) -> int | None:
        """The loop does the writing, at its next boundary."""
        demand: Future[int] = Future()
        self._demand = demand
        while wait([demand], _CLOSE_POLL).not_done:
            if self._is_closed:
                raise CheckpointError("the job's loop ended before its next step")
        return demand.result()

    def _refuse_demand(self, why: str) -> None:
        if self._demand and not self._demand.done():
            self._demand.set_exception(CheckpointError(why))

    def close(self) -> None:
        self._is_closed = True

    def _any(self, *flags: bool) -> list[bool]:
        votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
        dist.all_reduce(votes, dist.ReduceOp.MAX, self._group)
        return [bool(each) for each in votes]

    def on_signal(self, cause: str) -> None:
        """Only a boundary can be saved, so the stop waits for one, unless the user presses Ctrl-C again."""
        if self._signal is not None and cause.endswith("SIGINT"):
            self._stop.begin(cause)
        elif self._signal is None:
            self._signal = cause
            timer = threading.Timer(self._job.save_timeout, self._stop.begin, [cause])
            timer.daemon = True
            timer.start()

    def is_due(self) -> bool:
        return super().is_due() or self._signal is not None

    def salvage(self) -> int | None:
        self._saver.await_write()
        return self.saved if self.saved >= 0 else None
