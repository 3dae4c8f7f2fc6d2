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

MAX_VOID_STEPS = 10


class Recorder:
    """The training loop calls `mark` at each boundary, and `confirm` as each update begins."""

    def __init__(self, state: State, saver: Saver, job: Job, stop: Stop, finite: Finite) -> None:
        self._state, self._saver, self._job, self._stop, self._finite = state, saver, job, stop, finite
        self.between = Between(state)
        self.wanted: set[int] = set()  # Each of these steps, or a later one, is to be written.
        self.saved = -1  # The last step that this rank knows to be on disk.
        self._void_steps = 0
        # The loop waits inside it for a save on demand, so that the owner's command cannot stall the job.
        self.held_up: Callable[[], AbstractContextManager[None]] = nullcontext

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        """Records the state after `step` steps. With `after_update`, that step may not have ended yet."""
        raise NotImplementedError

    def confirm(self) -> None:
        """Settles the last mark, now that the next step has got as far as its update."""
        raise NotImplementedError

    def on_signal(self, cause: str) -> None:
        raise NotImplementedError

    def salvage(self) -> int | None:
        """Gets what it can to the disk after a stop, and returns its step. It runs on another thread."""
        raise NotImplementedError

    def save_on_demand(self, before_stop: bool) -> int | None:
        """Writes the newest state while the job goes on, and returns its step. It runs on another thread."""
        raise NotImplementedError

    def save_now(self, step: int) -> None:
        """Writes a step that all ranks have marked with `force`, if this rank can do that alone."""

    def park(self) -> None:
        """The training loop has stopped."""

    def leave_loop(self) -> None:
        """The training loop has ended normally. This returns once it has on every rank."""
        dist.barrier()

    def finish(self) -> None:
        """All ranks have done all that they wanted."""

    def close(self) -> None:
        """The Guard's block ends."""

    def forget_saved(self, step: int) -> None:
        """The state may have changed since the step was saved."""
        self.saved = min(self.saved, step - 1)

    def is_due(self) -> bool:
        self.wanted = {step for step in self.wanted if step > self.saved}
        return bool(self.wanted)

    def write_live(self, step: int, capture: Capture) -> None:
        """A collective."""
        gather(lambda: self.require_finite(step, capture))
        self._saver.write_together(step, capture.rank_state(), self._job)
        self.saved = step

    def require_finite(self, step: int, capture: Capture) -> None:
        if key := self._finite.first_fault(capture):
            raise CheckpointError(f"step {step} is not saved, because {key} has a NaN or an infinity")

    def _count_void(self, why: str | None) -> None:
        """A job must not train on for ever with nothing to resume from."""
        self._void_steps = self._void_steps + 1 if why else 0
        if self._void_steps >= MAX_VOID_STEPS:
            raise StateError(f"none of the last {MAX_VOID_STEPS} steps could be recorded, because {why}")

    @staticmethod
    def _changed(name: str) -> str:
        return f"state[{name!r}] changes between updates; {ADVICE}"
