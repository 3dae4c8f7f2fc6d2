"""What ranks tell each other through their process group, at set-up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

from .. import StateError
from ._errors import describe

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
        dist.all_gather_object(outcomes, (None, describe(error)))
        raise
    dist.all_gather_object(outcomes, (result, None))
    for rank, (_, failure) in enumerate(outcomes):
        if failure:
            raise StateError(f"set-up failed on rank {rank}: {failure}")
    return [result for result, _ in outcomes]
