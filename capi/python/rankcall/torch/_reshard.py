"""Makes a rank's state from a sharded checkpoint that another number of ranks wrote.

Modules and optimisers get each tensor by its name, cut as the job now has it. All else comes from rank 0.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from ._dtensor import is_dtensor, local
from ._errors import CheckpointError
from ._rank_state import Item, RankState
from ._sharded_read import Folder
from ._state import State
from ._tree import marks


def reshard(folder: Folder, state: State) -> RankState:
    live, old_rank = state.capture(), functools.cache(folder.rank)
    first = old_rank(0)
    differing = {match[1] for name in folder.tensors if (match := re.fullmatch(r"ranks\.\d+\.(.*)", name))}
    trees, items = dict(first.trees), {}

    def take(key: str, item: Item) -> None:
        if key not in folder.tensors or folder.tensors[key]["shape"] != item.whole:
            raise CheckpointError(f"{folder.path} has no {key} of the shape {list(item.whole)}")
        if item.trained and key in differing:
            raise CheckpointError(
                f"{folder.path} has a different {key} for each of several ranks, so it resumes only on "
                f"{folder.world_size} ranks"
            )
        items[key] = item._replace(dtype=folder.tensors[key]["dtype"])

    for name in first.trees.keys() & state.objects.keys():
        value = state.objects[name]
        if isinstance(value, torch.nn.Module):
            saved = first.trees[name]
            trees[name] = live.trees[name]
            trees[name].update(
                {key: saved[key] for key in saved if key in trees[name] and not marks(saved[key])}
            )
            for key in marks(trees[name]):
                take(key, live.items[key])
        elif name in live.optimizers:
            trees[name] = _optimizer(folder, first.trees[name], live.trees[name])
            writers = _writers(folder, name)
            for parameter_name, parameter in state.model.parameters_of(value).items():
                if (writer := writers.get(parameter_name)) is not None:
                    old = old_rank(writer)
                    entry = trees[name]["state"][parameter_name] = old.trees[name]["state"][parameter_name]
                    for key in marks(entry):
                        take(key, _cut_like(old.items[key], parameter, state))
        else:
            for key in marks(trees[name]):
                take(
                    key,
                    live.items[key]
                    if first.items[key].layout and key in live.items
                    else _whole(first.items[key]),
                )
    return RankState(trees, items, first.optimizers, first.extras, lambda key: folder.read(key, items[key]))


def _optimizer(folder: Folder, saved: Any, live: Any) -> Any:
    if len(saved["param_groups"]) != len(live["param_groups"]):
        raise CheckpointError(f"{folder.path} has an optimiser with another number of parameter groups")
    groups = []
    for old, new in zip(saved["param_groups"], live["param_groups"]):
        if marks(old) or any(name.startswith("#") for name in new["params"]):
            raise CheckpointError(
                f"{folder.path} resumes only on {folder.world_size} ranks, because an optimiser has a tensor "
                "among its options, or a parameter of no module in the state"
            )
        groups.append({**old, **{key: new[key] for key in ("params", "param_names") if key in new}})
    return {**saved, "state": {}, "param_groups": groups}


def _writers(folder: Folder, optimizer: str) -> dict[str, int]:
    """A rank that had state for each parameter. Any prefix of a key may be the parameter's name."""
    writers: dict[str, int] = {}
    for key, tensor in folder.tensors.items():
        if key.startswith(prefix := f"{optimizer}.state."):
            name = key.removeprefix(prefix)
            while name := name.rpartition(".")[0]:
                writers.setdefault(name, tensor["rank"])
    return writers


def _whole(item: Item) -> Item:
    return item._replace(shape=item.whole, offset=(0,) * len(item.whole), layout="")


def _cut_like(item: Item, parameter: Any, state: State) -> Item:
    """State of a parameter's shape is cut as the parameter is."""
    if not is_dtensor(parameter) or not item.whole:
        return _whole(item)
    if item.whole != tuple(parameter.shape):
        if item.layout:
            raise CheckpointError("an optimiser has sharded state of another shape than its parameter's")
        return _whole(item)
    place = state.layouts.place(parameter)
    return item._replace(shape=tuple(local(parameter).shape), offset=place.offset, layout=place.layout)
