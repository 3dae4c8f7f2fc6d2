"""Reads the checkpoint of a sharded job, whose layout `_sharded_write` describes."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

from . import _archive
from ._errors import CheckpointError, Damaged
from ._rank_state import Item, RankState
from ._sharded_write import MANIFEST, part_name, stored_name


class Folder:
    """A `Source`."""

    def __init__(self, path: Path, step: int) -> None:
        self.path, self.step = path, step
        if not path.is_dir():
            raise CheckpointError(f"{path} is not here: all ranks must share the directory")
        manifest = self._load(MANIFEST, 0, -1)
        _archive.check_header(manifest, step, path)
        self.world_size: int = manifest["world_size"]
        self.tensors: dict[str, dict[str, Any]] = manifest["tensors"]
        self._ranks = manifest["ranks"]

    def rank(self, rank: int) -> RankState:
        trees, fields, optimizers, extras = self._load(part_name(rank), *self._ranks[rank])
        items = {key: Item(*each) for key, each in fields.items()}

        def tensor(key: str) -> Any:
            own = stored_name(key, items[key].group)
            return self.read(own if own in self.tensors else key, items[key])

        return RankState(trees, items, optimizers, extras, tensor)

    def read(self, name: str, item: Item) -> Any:
        """Returns the part of a stored tensor that an item describes, from all the chunks that overlap it."""
        part, filled = item.empty(), 0
        if not part.numel():
            return part
        for offset, shape, rank, start, length in self.tensors[name]["chunks"]:
            begins = list(map(max, offset, item.offset))
            ends = [min(a + b, c + d) for a, b, c, d in zip(offset, shape, item.offset, item.shape)]
            if all(begin < end for begin, end in zip(begins, ends)):
                chunk = self._load(part_name(rank), start, length)
                part[_slices(begins, ends, item.offset)] = chunk[_slices(begins, ends, offset)]
                filled += math.prod(end - begin for begin, end in zip(begins, ends))
        if filled != part.numel():
            raise CheckpointError(
                f"{self.path} has {filled} of the {part.numel()} numbers that {name} needs here"
            )
        return part

    def _load(self, name: str, start: int, length: int) -> Any:
        try:
            with (self.path / name).open("rb") as file:
                file.seek(start)
                return _archive.load(io.BytesIO(file.read(length)), self.path / name)
        except FileNotFoundError as error:
            raise Damaged(f"{self.path} lacks {name}") from error


def _slices(begins: list[int], ends: list[int], origin: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(begin - zero, end - zero) for begin, end, zero in zip(begins, ends, origin))
