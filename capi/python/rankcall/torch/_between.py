"""What a program that has only `update()` changes between two updates.

Such a change may end the step before, as an epoch's `scheduler.step()` does, or begin the next, as a loader's
does. A resumed program repeats only the second kind, and the Guard cannot tell them apart. So it looks at
the state at the end of an update, and again as the next begins:

- If parameters or optimiser state have changed, the snapshot does not count.
- Schedulers and learning rates are also kept as the next update finds them. A resume sets them again then.
- If anything else changes only now and then, the snapshot does not count. If it changes in every step, its
  fingerprint is kept, and a resume checks that the next update finds it the same.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from . import _schedulers
from ._dtensor import is_a
from ._errors import CheckpointError
from ._log import log
from ._state import Capture, State
from ._tree import fill, fingerprint, marks

ADVICE = "loop over guard.steps(), which says where a step begins, or change it only inside update()"

# A normalisation changes these in each forward pass, which begins a step.
_RUNNING = "running_mean", "running_var", "num_batches_tracked"


class _Fingerprints(NamedTuple):
    trained: str
    rest: str


class Between:
    def __init__(self, state: State) -> None:
        self._state = state
        self._step = -1
        self._before: dict[str, _Fingerprints] = {}  # At the end of that step's update.
        self._changing: set[str] = set()  # The objects that had changed when the last update began.
        self._has_changed = False
        self._warned: set[str] = set()

    def after_update(self, capture: Capture, step: int) -> None:
        self._step, self._before = step, {name: self._fingerprints(capture, name) for name in capture.trees}

    def before_update(self) -> dict[str, Any] | str:
        """Returns further extras for the snapshot, or the name of an object whose change invalidates it."""
        capture = self._state.capture()
        again, expected, invalidating = {}, {}, []
        for name, value in self._state.objects.items():
            now, before = self._fingerprints(capture, name), self._before[name]
            self._has_changed |= now != before
            if now.trained != before.trained:
                invalidating.append(name)
            elif now == before:
                pass
            elif name in capture.optimizers:
                again[name] = _on_host(capture, capture.trees[name]["param_groups"])
            elif _schedulers.steers_optimizer(value):
                again[name] = _on_host(capture, capture.trees[name])
            else:
                expected[name] = [before.rest, now.rest]
        invalidating += expected.keys() - self._changing
        self._changing = set(expected)
        if invalidating:
            return invalidating[0]
        for name in expected.keys() - self._warned if self._state.rank == 0 else ():
            self._warned.add(name)
            log.warning("state[%r] changes between updates, so a resume may be refused: %s", name, ADVICE)
        return {"again": again, "expected": expected}

    def has_seen_changes(self, capture: Capture, step: int) -> bool:
        """Whether any object has changed between two updates, or a captured one has since the last update."""
        since = (self._fingerprints(capture, name) != self._before[name] for name in capture.trees)
        return self._has_changed or (step == self._step and any(since))

    def after_load(self, extras: dict[str, Any]) -> None:
        """Restores a gradient scaler at once: it changes at a step's end, and the next backward needs it."""
        for name, saved in extras.get("again", {}).items():
            if is_a(self._state.objects[name], "GradScaler"):
                self._state.objects[name].load_state_dict(saved)

    def before_first_turn(self, extras: dict[str, Any]) -> None:
        """Finishes a resume in a program that has since been changed to use `steps`."""
        self._set_again(extras)
        for name in extras.get("expected", {}):
            log.warning("state[%r] resumes as the last update left it, without what changed after that", name)

    def before_first_update(self, extras: dict[str, Any]) -> None:
        """Finishes a resume."""
        self._set_again(extras)
        capture = self._state.capture()  # On every rank, because it may be a collective.
        self._changing = set(extras.get("expected", {}))
        for name, (loaded, expected) in extras.get("expected", {}).items():
            found = self._fingerprints(capture, name).rest
            problem = f"state[{name!r}] changes between updates, and the first update finds it changed"
            if found not in (loaded, expected) and isinstance(self._state.objects[name], torch.nn.Module):
                # Its forward pass changes it, and has had other data.
                log.warning("the resume is not exact: %s", problem)
            elif found != expected:
                raise CheckpointError(
                    f"the job cannot resume exactly: {problem}. To go on from it as the last update left it, "
                    "and to resume exactly from then on, loop over guard.steps()"
                )

    def _set_again(self, extras: dict[str, Any]) -> None:
        for name, saved in extras.get("again", {}).items():
            value = self._state.objects[name]
            if isinstance(value, torch.optim.Optimizer):
                for group, options in zip(value.param_groups, saved):
                    group.update(options, params=group["params"])
            elif not is_a(value, "GradScaler"):
                _schedulers.load_state_dict(value, saved)

    def _fingerprints(self, capture: Capture, name: str) -> _Fingerprints:
        keys = marks(capture.trees[name])
        trained = [capture.tensors[key] for key in keys if capture.items[key].trained]
        rest = [
            capture.tensors[key] for key in keys if not (capture.items[key].trained or key.endswith(_RUNNING))
        ]
        return _Fingerprints(fingerprint(None, trained), fingerprint(capture.trees[name], rest))


def _on_host(capture: Capture, tree: Any) -> Any:
    return fill(tree, lambda key: capture.tensors[key].to("cpu", copy=True))
