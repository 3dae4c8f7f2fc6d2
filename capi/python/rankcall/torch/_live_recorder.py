"""Saving without snapshots: all ranks agree on a step, and write it from their live state."""

from __future__ import annotations

import threading
from concurrent.futures import Future, wait
from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.distributed as dist

from ._errors import CheckpointError
from ._finite import Finite
from ._incidents import OWNER_STOP
from ._job import Job
from ._recorder import Recorder
from ._saver import Saver
from ._state import Capture, State
from ._stop import Stop
from ._world import gather

_CLOSE_POLL = 0.05


class _Demand(NamedTuple):
    """A request from `rankcall save` or `rankcall stop`."""

    before_stop: bool
    outcome: Future[int]


class LiveRecorder(Recorder):
    def __init__(self, state: State, saver: Saver, job: Job, stop: Stop, finite: Finite) -> None:
        super().__init__(state, saver, job, stop, finite)
        self._group = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
        self._signal: str | None = None
        self._stopping = False  # Some rank has had a signal.
        self._demand: _Demand | None = None  # Only the rank that the controller asked has it.
        self._stops_on_demand = False  # The job is to stop once the marked step is on disk.
        # Only a demand wants the marked step, so a failure to write it must not stop the job.
        self._is_only_demanded = False
        self._is_closed = False
        self._marked: tuple[int, Capture] | None = None

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        self._stop.check()
        demand = self._open_demand()
        due, self._stopping, is_demanded, self._stops_on_demand = self._any(
            self.is_due(), self._signal is not None, bool(demand), bool(demand and demand.before_stop)
        )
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
            (is_invalid,) = self._any(isinstance(found, str))
            why_invalid = self._changed(found) if isinstance(found, str) else None
            if not self._is_only_demanded:
                self._count_unrecorded(why_invalid)
            elif is_invalid:
                self._refuse_demand(
                    f"step {step} is not saved, because {why_invalid or 'the state changed after it'}"
                )
            if not is_invalid and isinstance(found, dict):
                capture.extras.update(found)
                self._write(step, capture)

    def _write(self, step: int, capture: Capture) -> None:
        try:
            with self.save_phase() if self._is_only_demanded else nullcontext():
                self.write_live(step, capture)
        except CheckpointError as error:  # Every rank gets it.
            self._refuse_demand(str(error))
            if self._is_only_demanded:
                return
            raise
        # A demand to stop that has come since the ranks agreed on this write waits for the next step.
        if (demand := self._open_demand()) and demand.before_stop == self._stops_on_demand:
            demand.outcome.set_result(step)
        if self._stops_on_demand:
            self._stop.begin(OWNER_STOP)
        elif self._stopping:
            self._stop.begin(next(filter(None, gather(lambda: self._signal))))

    def save_on_demand(self, before_stop: bool) -> int | None:
        """The loop writes at its next boundary. It stops there too, since no later step could be saved."""
        self._demand = demand = _Demand(before_stop, Future())
        while wait([demand.outcome], _CLOSE_POLL).not_done:
            if self._is_closed:
                raise CheckpointError("the job's loop ended before its next step")
        return demand.outcome.result()

    def _open_demand(self) -> _Demand | None:
        demand = self._demand
        return demand if demand and not demand.outcome.done() else None

    def _refuse_demand(self, why: str) -> None:
        if demand := self._open_demand():
            demand.outcome.set_exception(CheckpointError(why))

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

    def save_after_stop(self) -> int | None:
        self._saver.await_write()
        return self.saved if self.saved >= 0 else None
