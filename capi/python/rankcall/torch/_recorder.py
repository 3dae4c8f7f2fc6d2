"""What a Guard does at the boundary between two steps, with snapshots or without."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch.distributed as dist

from .. import StateError
from ._between import ADVICE, Between
from ._errors import CheckpointError
from ._finite import Finite
from ._job import Job
from ._saver import Saver
from ._state import Capture, State
from ._stop import Stop
from ._world import gather

MAX_UNRECORDED_STEPS = 10


class Recorder:
    """The training loop calls `mark` at each boundary, and `confirm` as each update begins."""

    def __init__(self, state: State, saver: Saver, job: Job, stop: Stop, finite: Finite) -> None:
        self._state, self._saver, self._job, self._stop, self._finite = state, saver, job, stop, finite
        self.between = Between(state)
        self.wanted: set[int] = set()  # Each of these steps, or a later one, is to be written.
        self.saved = -1  # The last step that this rank knows to be on disk.
        self._unrecorded_steps = 0
        # Opens the phase in which the loop waits for a save on demand, so that the wait is not taken for a
        # stall.
        self.save_phase: Callable[[], AbstractContextManager[None]] = nullcontext

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        """Records the state after `step` steps. With `after_update`, that step may not have ended yet."""
        raise NotImplementedError

    def confirm(self) -> None:
        """Commits or discards the last mark, now that the next step has got as far as its update."""
        raise NotImplementedError

    def on_signal(self, cause: str) -> None:
        raise NotImplementedError

    def save_after_stop(self) -> int | None:
        """Writes what it can after a stop, and returns the saved step. It runs on another thread."""
        raise NotImplementedError

    def save_on_demand(self, before_stop: bool) -> int | None:
        """Writes the newest state while the job goes on, and returns its step. It runs on another thread."""
        raise NotImplementedError

    def save_now(self, step: int) -> None:
        """Writes a step that all ranks have marked with `force`, if this rank can do that alone."""

    def park(self) -> None:
        """Called on the main thread when the training loop has been stopped."""

    def leave_loop(self) -> None:
        """The training loop has ended normally. This returns once it has on every rank."""
        dist.barrier()

    def finish(self) -> None:
        """Called after a normal end, once every checkpoint that was asked for is written."""

    def close(self) -> None:
        """Called when the Guard's block ends, in whatever way."""

    def forget_saved(self, step: int) -> None:
        """Treats a step as not saved, because the state may have changed since it was."""
        self.saved = min(self.saved, step - 1)

    def is_due(self) -> bool:
        self.wanted = {step for step in self.wanted if step > self.saved}
        return bool(self.wanted)

    def write_live(self, step: int, capture: Capture) -> None:
        """Writes the ranks' live state as this step. It is a collective."""
        gather(lambda: self.require_finite(step, capture))
        self._saver.write_together(step, capture.rank_state(), self._job)
        self.saved = step

    def require_finite(self, step: int, capture: Capture) -> None:
        if key := self._finite.first_fault(capture):
            raise CheckpointError(f"step {step} is not saved, because {key} has a NaN or an infinity")

    def _count_unrecorded(self, why: str | None) -> None:
        """Raises after too many unrecorded steps in a row, which would leave nothing to resume from."""
        self._unrecorded_steps = self._unrecorded_steps + 1 if why else 0
        if self._unrecorded_steps >= MAX_UNRECORDED_STEPS:
            raise StateError(
                f"none of the last {MAX_UNRECORDED_STEPS} steps could be recorded, because {why}"
            )

    @staticmethod
    def _changed(name: str) -> str:
        return f"state[{name!r}] changes between updates; {ADVICE}"
