"""Objects that only steer the optimiser: learning-rate schedulers and gradient scalers."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch

from ._dtensor import is_a


def steers_optimizer(value: object) -> bool:
    """Such an object follows the count of steps or the loss, and not the data."""
    return any(
        is_a(value, kind)
        for kind in ("LRScheduler", "ReduceLROnPlateau", "GradScaler", "AcceleratedScheduler")
    )


def state_dict(value: Any) -> Any:
    """Leaves out a scheduler's functions, which its constructor gives it again and `weights_only` refuses."""
    state = value.state_dict()
    return _loadable(state) if steers_optimizer(value) else state


def _loadable(state: Any) -> Any:
    if isinstance(state, Counter):
        return state if hasattr(torch.serialization, "add_safe_globals") else dict(state)
    if type(state) is dict:
        return {key: _loadable(value) for key, value in state.items() if not callable(value)}
    return [_loadable(each) for each in state] if type(state) is list else state


def load_state_dict(value: Any, state: Any) -> None:
    value.load_state_dict(_with_counters(state) if steers_optimizer(value) else state)


def _with_counters(state: Any, name: object = None) -> Any:
    """A copy in which the milestones of each MultiStepLR, however deep it is nested, are a Counter again."""
    if type(state) is dict:
        copy = {key: _with_counters(value, key) for key, value in state.items()}
        return Counter(copy) if name == "milestones" else copy
    return [_with_counters(each) for each in state] if type(state) is list else state
