"""What ranks tell each other through their process group, at points that all of them reach."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from .. import StateError
from ._errors import CheckpointError, describe

_T = TypeVar("_T")


def require_process_group() -> None:
    if not (dist.is_available() and dist.is_initialized()):
        raise StateError(
            "a Guard needs the process group: call init_process_group before its `with` block, "
            "and destroy_process_group only after it"
        )


def gather(task: Callable[[], _T]) -> list[_T]:
    """Runs a task on every rank and returns the results by rank. If it fails on one, it raises on all."""
    outcomes: list[Any] = [None] * dist.get_world_size()
    try:
        result = task()
    except Exception as error:
        kind = CheckpointError if isinstance(error, CheckpointError) else StateError
        dist.all_gather_object(outcomes, (None, kind(f"rank {dist.get_rank()} failed: {describe(error)}")))
        raise
    dist.all_gather_object(outcomes, (result, None))
    for _, failure in outcomes:
        if failure:
            raise failure
    return [result for result, _ in outcomes]


def on_first_rank(task: Callable[[], _T]) -> _T:
    """Runs a task on rank 0, and returns its result or raises its error on all."""
    results: list[Any] = gather(lambda: task() if dist.get_rank() == 0 else None)
    first: _T = results[0]
    return first
