"""Where the parts of a DTensor are."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .. import ArgumentError


def is_a(value: object, kind: str) -> bool:
    """Tests for a class by its name, since importing it is slow and its module differs between versions."""
    return any(each.__name__ == kind for each in type(value).__mro__)


def is_dtensor(value: object) -> bool:
    return type(value).__name__ == "DTensor"


def local(tensor: Any) -> Any:
    return tensor.to_local() if is_dtensor(tensor) else tensor


class Place(NamedTuple):
    """This rank's part of the DTensors that have one mesh, placement and shape."""

    layout: str
    offset: tuple[int, ...]
    group: int
    holders: tuple[int, ...]


class Layouts:
    """The meshes and placements of the job's DTensors. They cannot be stored, so a stored part names them."""

    def __init__(self) -> None:
        self._places: dict[Any, Place] = {}
        self._examples: dict[str, tuple[Any, Any, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def __contains__(self, layout: str) -> bool:
        return layout in self._examples

    def place(self, tensor: Any) -> Place:
        key = tensor.device_mesh, tensor.placements, tensor.shape
        if (place := self._places.get(key)) is None:
            place = self._places[key] = _locate(tensor)
            self._examples[place.layout] = type(tensor), tensor.device_mesh, tensor.placements
        return place

    def wrap(self, part: Any, layout: str, whole: tuple[int, ...]) -> Any:
        kind, mesh, placements = self._examples[layout]
        stride = torch.empty(whole, device="meta").stride()
        return kind.from_local(
            part, mesh, placements, run_check=False, shape=torch.Size(whole), stride=stride
        )


def _locate(tensor: Any) -> Place:
    mesh, placements = tensor.device_mesh, tensor.placements
    if any(each.is_partial() for each in placements):
        raise ArgumentError("the state has a DTensor that is a partial sum: redistribute it first")
    layout = f"{placements} on {mesh.mesh.tolist()}"
    coordinate = mesh.get_coordinate()
    if coordinate is None:  # The rank is outside the mesh, and has no part.
        return Place(layout, (0,) * tensor.ndim, int(mesh.mesh.min()), (dist.get_rank(),))
    utilities = importlib.import_module(tensor.from_local.__module__.rpartition(".")[0] + "._utils")
    _, offset = utilities.compute_local_shape_and_global_offset(tensor.shape, mesh, placements)
    replicas = tuple(slice(None) if each.is_replicate() else at for each, at in zip(placements, coordinate))
    holders = tuple(sorted(mesh.mesh[replicas].reshape(-1).tolist()))
    return Place(layout, tuple(map(int, offset)), int(mesh.mesh.min()), holders)
