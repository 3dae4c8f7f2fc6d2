"""What a program that has only `update()` changes between two updates.

Such a change may end the step before, as an epoch's `scheduler.step()` does, or begin the next, as a loader's
does. A resumed program repeats only the second kind, and the Guard cannot tell them apart. So it looks at
the state at the end of an update, and again as the next begins:

- If parameters or optimiser state have changed, the snapshot does not count.
- Schedulers and learning rates are also kept as the next update finds them. A resume sets them again then.
- Of any other object a fingerprint is kept, and a resume checks that the next update finds it the same.
"""

from __future__ import annotations

from typing import Any

import torch

from . import _schedulers
from ._errors import CheckpointError
from ._log import log
from ._state import Capture, State
from ._tree import fill, fingerprint, marks

ADVICE = "loop over guard.steps(), which says where a step begins, or change it only inside update()"


class Between:
    def __init__(self, state: State) -> None:
        self._state = state
        self._before: dict[str, tuple[str, str]] = {}
        self._warned: set[str] = set()

    def after_update(self, capture: Capture) -> None:
        self._before = {name: self._fingerprints(capture, name) for name in capture.trees}

    def before_update(self) -> dict[str, Any] | str:
        """Returns the snapshot's further extras, or else the name of the object that voids it."""
        capture = self._state.capture()
        again, expected = {}, {}
        for name, value in self._state.objects.items():
            trained, rest = self._fingerprints(capture, name)
            if trained != self._before[name][0]:
                return name
            if rest == self._before[name][1]:
                continue
            if name in capture.optimizers:
                again[name] = _on_host(capture, capture.trees[name]["param_groups"])
            elif _schedulers.steers_optimizer(value):
                again[name] = _on_host(capture, capture.trees[name])
            else:
                expected[name] = rest
                self._warn_once(name)
        return {"again": again, "expected": expected}

    def before_first_update(self, extras: dict[str, Any]) -> None:
        """Finishes a resume."""
        for name, saved in extras.get("again", {}).items():
            value = self._state.objects[name]
            if isinstance(value, torch.optim.Optimizer):
                for group, options in zip(value.param_groups, saved):
                    group.update(options, params=group["params"])
            else:
                _schedulers.load_state_dict(value, saved)
        capture = self._state.capture()  # On every rank, because it may be a collective.
        for name, expected in extras.get("expected", {}).items():
            if self._fingerprints(capture, name)[1] != expected:
                raise CheckpointError(
                    f"the job cannot resume exactly: state[{name!r}] changes between updates, and the first "
                    f"update finds it otherwise than it did before the restart; {ADVICE}"
                )

    def _fingerprints(self, capture: Capture, name: str) -> tuple[str, str]:
        """Of an object's trained tensors, and of the rest. A module's buffers change in any pass."""
        keys = marks(capture.trees[name])
        trained = fingerprint(None, [capture.tensors[key] for key in keys if capture.items[key].trained])
        if isinstance(self._state.objects[name], torch.nn.Module):
            return trained, ""
        rest = [capture.tensors[key] for key in keys if not capture.items[key].trained]
        return trained, fingerprint(capture.trees[name], rest)

    def _warn_once(self, name: str) -> None:
        if self._state.rank == 0 and name not in self._warned:
            self._warned.add(name)
            log.warning("state[%r] changes between updates, so a resume may be refused: %s", name, ADVICE)


def _on_host(capture: Capture, tree: Any) -> Any:
    return fill(tree, lambda key: capture.tensors[key].to("cpu", copy=True))
