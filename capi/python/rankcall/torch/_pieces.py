"""A rank's state as the pieces of a generation, and reading it back.

    job       JSON that the agent needs, and can read without PyTorch
    items     which tensors there are, pickled and compressed
    trees     the rest of the state_dicts, pickled and compressed
    extras    pickled, and followed by the room that it did not need
    t/KEY     the bytes of a tensor

Only the job's user can write to a keeper, so its pickles are as trusted as the job's own memory.
"""

from __future__ import annotations

import ctypes
import pickle
import zlib
from typing import Any

from .. import snapshot
from .._memory import view_at
from ._job import JOB_PIECE, Job
from ._rank_state import RankState
from ._state import Capture

EXTRAS = "extras"
FIRST_TENSOR = 4


class Declarer:
    """Lists the pieces of each snapshot, and caches those that seldom change between steps."""

    def __init__(self, job: Job, world_size: int) -> None:
        self._job, self._world_size = job.encode(), world_size
        self._known: object = None
        self._items = b""
        self._tensors: list[snapshot.Piece] = []

    def declare(
        self, capture: Capture, trees: bytes, extras_room: int
    ) -> tuple[list[snapshot.Piece], list[bytes]]:
        """Returns the pieces, and the bytes of those before the extras."""
        if self._known != (known := (capture.items, capture.holders, capture.optimizers)):
            self._known, self._items = known, zlib.compress(pickle.dumps((capture.items, capture.optimizers)))
            self._tensors = self.tensor_pieces(
                capture, {key: each.nbytes for key, each in capture.tensors.items()}
            )
        data = {JOB_PIECE: self._job, "items": self._items, "trees": zlib.compress(trees, 1)}
        small = [snapshot.Piece(name, len(each)) for name, each in data.items()]
        return [*small, snapshot.Piece(EXTRAS, extras_room), *self._tensors], list(data.values())

    def tensor_pieces(self, capture: Capture, sizes: dict[str, int]) -> list[snapshot.Piece]:
        return [
            snapshot.Piece(f"t/{key}", size, self._holders(capture.holders.get(key, ())))
            for key, size in sizes.items()
        ]

    def _holders(self, ranks: tuple[int, ...]) -> Any:
        return snapshot.EVERYONE if len(ranks) == self._world_size else ranks


def write_bytes(span: snapshot.Span, data: bytes) -> None:
    ctypes.memmove(span.address, data, min(len(data), span.size))


class Snapshot:
    """A generation as a `Source`."""

    def __init__(self, generation: snapshot.Generation) -> None:
        self._generation = generation
        self.step, self.world_size = generation.step, generation.world_size

    def rank(self, rank: int) -> RankState:
        read = self._generation.read
        items, optimizers = pickle.loads(zlib.decompress(read("items", rank)))

        def tensor(key: str) -> Any:
            part = items[key].empty()
            self._generation.read_into(f"t/{key}", view_at(part.data_ptr(), part.nbytes, part), rank)
            return part

        trees = pickle.loads(zlib.decompress(read("trees", rank)))
        return RankState(trees, items, optimizers, pickle.loads(read(EXTRAS, rank)), tensor)
