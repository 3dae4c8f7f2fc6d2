"""`Guard.save()`, which is no collective although a checkpoint needs the state of all ranks.

It asks for the next boundary's state to be written. A program that has only `update()` expects its file at
once, so there rank 0 also writes what it alone knows, as a provisional checkpoint. That is replaced if the
same step is recorded, and is resumed from only if there is nothing exact.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from . import _schedulers
from ._dtensor import is_a
from ._log import log
from ._recorder import Recorder
from ._saver import Saver
from ._state import Capture, State
from ._tree import fingerprint
from ._world import gather


class SaveRequests:
    def __init__(self, state: State, saver: Saver, recorder: Recorder, start: Capture) -> None:
        self._state, self._saver, self._recorder = state, saver, recorder
        alone = dist.get_world_size() == 1
        # A `state_dict` that may be a collective is called by all ranks after each update, and kept.
        self._unknown = [name for name, value in state.objects.items() if not (alone or _is_local(value))]
        self._last_unknown = self._frozen(start)
        self._provisional: tuple[int, str] | None = None  # Its step, and the fingerprint of what is trained.

    def after_update(self) -> None:
        if self._unknown and not self._state.sharded:
            self._last_unknown = self._frozen(self._state.capture(self._unknown))

    def _frozen(self, capture: Capture) -> dict[str, Any]:
        if self._state.rank != 0 or self._state.sharded or not self._unknown:
            return {}
        capture.freeze()
        state = capture.rank_state()
        return {name: state.state_dict(name, state.tensor) for name in self._unknown}

    def want(self, step: int) -> None:
        """One file needs one writer. The parts of a sharded checkpoint are shared by all who ask."""
        if self._state.sharded or self._state.rank == 0:
            self._recorder.wanted.add(step)

    def write_provisional(self, step: int) -> None:
        if self._state.sharded or self._state.rank != 0:
            return
        capture = self._capture_known()
        self._recorder.require_finite(step, capture)
        known = capture.rank_state()
        state = {
            name: self._last_unknown[name] if name in self._unknown else known.state_dict(name, known.tensor)
            for name in self._state.objects
        }
        self._saver.write_provisional(step, dist.get_world_size(), state)
        self._provisional = step, _trained(capture)

    def _capture_known(self) -> Capture:
        return self._state.capture([name for name in self._state.objects if name not in self._unknown])

    def settle(self, step: int) -> None:
        """Writes what is still wanted at the job's normal end, from the live state. It is a collective."""

        def is_due() -> bool:
            if not self._recorder.is_due():
                return False
            saved_step, saved = self._provisional or (-1, "")
            if saved_step == step and saved != _trained(self._capture_known()):
                log.warning("step %d stays as rank 0 saved it, because the state has changed since", step)
                return False
            return True

        answers = gather(lambda: (is_due(), step))
        if any(due for due, _ in answers):
            self._recorder.write_live(answers[0][1], self._state.capture_to_store())


def _is_local(value: Any) -> bool:
    """Whether the object's `state_dict` is PyTorch's own, and talks to no other rank."""
    if isinstance(value, torch.nn.Module):
        return not any(
            is_a(each, "FullyShardedDataParallel") or type(each).state_dict is not torch.nn.Module.state_dict
            for each in value.modules()
        )
    is_known = isinstance(value, torch.optim.Optimizer) or _schedulers.steers_optimizer(value)
    return is_known and type(value).state_dict.__module__.startswith("torch.")


def _trained(capture: Capture) -> str:
    return fingerprint(
        None, [tensor for key, tensor in capture.tensors.items() if capture.items[key].trained]
    )
