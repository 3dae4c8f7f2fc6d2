"""One rank's state at one step, in the form that snapshots and checkpoints share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch

from ._tree import fill


class Item(NamedTuple):
    """Describes a rank's part of a tensor. All of it is plain data."""

    dtype: str
    shape: tuple[int, ...]
    whole: tuple[int, ...]  # The shape of the whole tensor, and where the part begins in it.
    offset: tuple[int, ...]
    group: int  # The lowest rank with any part of it. Two groups may use one key for different tensors.
    writer: int  # The lowest rank with this very part.
    layout: str  # A DTensor's mesh and placements, or else empty.
    trained: bool  # It is a parameter, or an optimiser's state.

    def empty(self) -> Any:
        return torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="cpu")


@dataclass
class RankState:
    # Each object's state_dict, with marks for its tensors. An optimiser's has names for its indexes.
    trees: dict[str, Any]
    items: dict[str, Item]  # By the key in the mark.
    optimizers: list[str]
    # The random states, and what `_between` has seen. It is fit for JSON unless an object's state is not.
    extras: dict[str, Any]
    tensor: Callable[[str], Any]  # Returns the rank's part of a tensor, on the CPU.

    def state_dict(self, name: str, tensor: Callable[[str], Any]) -> Any:
        """What the object's own `state_dict` gave."""
        tree = fill(self.trees[name], tensor)
        return with_indexes(tree) if name in self.optimizers else tree


class Source(Protocol):
    """The state of all ranks at one step."""

    step: int
    world_size: int

    def rank(self, rank: int) -> RankState: ...


def with_names(tree: Any, names: list[str]) -> Any:
    """Has an optimiser's state_dict name its parameters, which keeps its meaning on other ranks."""
    return _renamed(tree, dict(enumerate(names)))


def with_indexes(tree: Any) -> Any:
    names = [name for group in tree["param_groups"] for name in group["params"]]
    return _renamed(tree, {name: index for index, name in enumerate(names)})


def _renamed(tree: Any, new: dict[Any, Any]) -> Any:
    state = {new[old]: value for old, value in tree["state"].items()}
    groups = [{**group, "params": [new[old] for old in group["params"]]} for group in tree["param_groups"]]
    return {**tree, "state": state, "param_groups": groups}
