"""`Guard.save()`, which is no collective although a checkpoint needs the state of all ranks.

It asks for a boundary's state to be written, and what is still wanted at the job's end is written from the
live state, if that has not changed. Where no snapshot has the state that the caller means, rank 0 also writes
what it alone knows, at once, as a provisional checkpoint. That is replaced if the same step is recorded.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from . import _schedulers
from ._dtensor import is_a
from ._errors import CheckpointError
from ._log import log
from ._recorder import Recorder
from ._saver import Saver
from ._state import Capture, State
from ._world import gather


class SaveRequests:
    def __init__(
        self, state: State, saver: Saver, recorder: Recorder, every: int | None, start: Capture
    ) -> None:
        self._state, self._saver, self._recorder, self._every = state, saver, recorder, every
        # One file needs one writer. The parts of a sharded checkpoint are shared by all who ask.
        self._takes_part = state.sharded or state.rank == 0
        self._writes_alone = not state.sharded and state.rank == 0
        # A `state_dict` that may be a collective is called by all ranks after each update, and kept.
        needs_care = not state.sharded and dist.get_world_size() > 1
        self._unknown = [name for name, value in state.objects.items() if needs_care and not _is_local(value)]
        self._keep_unknown(start)
        # A step, and the fingerprint of what was trained at its end.
        self._noted: tuple[int, str] | None = None
        self._is_save_owed = False  # The program has asked for a save that has no file yet.

    def _want(self, step: int) -> None:
        if self._takes_part:
            self._recorder.wanted.add(step)

    def want_if_regular(self, step: int) -> bool:
        if is_regular := bool(self._every and step % self._every == 0):
            self._want(step)
        return is_regular

    def note_state(self, step: int) -> None:
        """Records that the live state is that of this step's end, so that a later change can be detected."""
        self._noted = (step, self._state.model.fingerprint()) if self._takes_part else None

    def after_update(self, step: int) -> None:
        if self._recorder.is_due():
            self.note_state(step)
        if self._unknown:
            self._keep_unknown(self._state.capture(self._unknown))

    def _keep_unknown(self, capture: Capture) -> None:
        self._last_unknown: dict[str, Any] = {}
        if self._writes_alone and self._unknown:
            state = capture.frozen(self._unknown).rank_state()
            self._last_unknown = {name: state.state_dict(name, state.tensor) for name in self._unknown}

    def save_at_boundary(self, step: int, *, is_reached: bool) -> None:
        self._want(step)
        self._is_save_owed = True
        if is_reached:  # The turn may be left with `break`.
            self.note_state(step)

    def save_after_loop(self, step: int) -> None:
        if self._takes_part and not self._saver.directory.has_exact(step):
            self._want(step)
            self._is_save_owed = True
            self._recorder.save_now(step)
            if self._recorder.is_due() and self._noted in (None, (step, self._state.model.fingerprint())):
                self.save_live(step)

    def save_live(self, step: int) -> None:
        self._recorder.forget_saved(step)
        self._want(step)
        self._is_save_owed = not self._writes_alone
        if self._writes_alone:
            self._write_provisional(step)
        self.note_state(step)

    def _write_provisional(self, step: int) -> None:
        objects = self._state.objects
        capture = self._state.capture([name for name in objects if name not in self._unknown])
        self._recorder.require_finite(step, capture)
        known = capture.rank_state()
        state = {name: known.state_dict(name, known.tensor) for name in known.trees} | self._last_unknown
        schedulers = [value for value in objects.values() if _schedulers.steers_optimizer(value)]
        doubtful = (
            self._state.has_own_parameters
            or len(schedulers) < len(self._state.others)
            or any(getattr(each, "last_epoch", step) != step for each in schedulers)
            or self._recorder.between.has_seen_changes(capture, step)
        )
        ordered = {name: state[name] for name in objects}
        self._saver.write_provisional(step, dist.get_world_size(), ordered, doubtful=doubtful)

    def settle(self, step: int, *, is_mid_step: bool) -> None:
        """Writes what is still wanted at the job's normal end. It is a collective."""

        def has_changed() -> bool:
            noted_step, noted = self._noted or (-1, "")
            return is_mid_step or (noted_step == step and noted != self._state.model.fingerprint())

        def decide() -> tuple[int, bool, bool]:
            due = self._recorder.is_due()
            return step, due, due and has_changed()

        answers = gather(decide)
        if not any(due for _, due, _ in answers):
            return
        if not any(changed for _, _, changed in answers):
            self._recorder.write_live(answers[0][0], self._state.capture_to_store(is_written=True))
        else:
            gather(lambda: self._fall_back(step, is_mid_step))

    def _fall_back(self, step: int, is_mid_step: bool) -> None:
        if not self._recorder.is_due():
            return
        if is_mid_step and self._recorder.save_after_stop() == step:
            return
        why = f"step {step} is not saved for all ranks: it has no snapshot, and the state has changed since"
        if self._is_save_owed:
            raise CheckpointError(why)
        log.warning("%s", why)


def _is_local(value: Any) -> bool:
    """Whether the object's `state_dict` is PyTorch's own, and talks to no other rank."""
    if isinstance(value, torch.nn.Module):
        return not any(
            is_a(each, "FullyShardedDataParallel") or type(each).state_dict is not torch.nn.Module.state_dict
            for each in value.modules()
        )
    is_known = isinstance(value, torch.optim.Optimizer) or _schedulers.steers_optimizer(value)
    return is_known and type(value).state_dict.__module__.startswith("torch.")
