"""The checkpoint of a job that is not sharded: rank 0's state and what others have besides, in one file."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch

from . import _archive
from ._directory import Directory, remove, sync
from ._errors import CheckpointError, Damaged, describe
from ._rank_state import RankState, Source
from ._tree import marks, same_tensor, same_tree

Save = Callable[[dict[str, Any], str], object]
Load = Callable[[str], Any]


def assemble(source: Source) -> dict[str, Any]:
    first = source.rank(0)
    common = functools.cache(first.tensor)
    state = {name: first.state_dict(name, common) for name in first.trees}
    ranks = [{**first.extras, "state": {}, "own_parameters": False}]
    ranks += [_differences(source.rank(rank), first, common) for rank in range(1, source.world_size)]
    return {**_archive.header(source.step, source.world_size), "state": state, "ranks": ranks}


def _differences(other: RankState, first: RankState, common: Callable[[str], Any]) -> dict[str, Any]:
    """Returns a rank's objects that differ from rank 0's. Equal tensors are shared, and so stored once."""
    own = {}
    for key, item in other.items.items():
        if item.writer != 0:
            tensor = other.tensor(key)
            if not (key in first.items and same_tensor(tensor, common(key))):
                own[key] = tensor
    state = {
        name: other.state_dict(name, lambda key: own[key] if key in own else common(key))
        for name, tree in other.trees.items()
        if own.keys() & marks(tree) or not same_tree(tree, first.trees[name])
    }
    return {**other.extras, "state": state, "own_parameters": any(other.items[key].trained for key in own)}


def write(
    directory: Directory, checkpoint: dict[str, Any], save: Save | None, flags: Collection[str] = ()
) -> None:
    step = checkpoint["step"]
    folder = directory.scratch(step)
    folder.mkdir()
    try:
        path = folder / f"step-{step:09}.pt"
        if save:
            save(checkpoint, str(path))
        else:
            with path.open("wb") as file:  # With a path, PyTorch hides why a write has failed.
                torch.save(checkpoint, file)
        sync(path)
        directory.publish(path, step, flags)
    finally:
        remove(folder)


def read(path: Path, step: int, load: Load | None) -> dict[str, Any]:
    if not os.access(path, os.R_OK):
        raise CheckpointError(f"{path} is not here or not readable: all ranks must share the directory")
    if load is None:
        with path.open("rb") as file:
            checkpoint = _archive.load(file, path)
    else:
        try:
            checkpoint = load(str(path))
        except (MemoryError, ImportError):
            raise
        except Exception as error:
            raise Damaged(f"cannot load {path}: {describe(error)}") from error
    _archive.check_header(checkpoint, step, path)
    if not isinstance(checkpoint.get("state"), dict):
        raise CheckpointError(f"{path} lacks its state")
    found: dict[str, Any] = checkpoint
    return found
