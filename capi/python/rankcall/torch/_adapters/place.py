"""The place in the data. A resume returns to it by drawing the epoch's batches again, from the same random
states. That works for any loader, and also puts its workers' random states where they were."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import _random
from .._errors import CheckpointError
from .._tree import as_bytes
from . import loaders

# accelerate and Lightning read one batch ahead, so a resume must repeat the last two draws exactly.
_DRAWS_KEPT = 2
_CHECKED_ELEMENTS = 4096  # Of each tensor in a batch.


class Place:
    """How far the job has got in its data. Every attribute is saved and restored."""

    def __init__(self) -> None:
        self.epoch = 0
        self.drawn = 0  # Batches of this epoch. At a snapshot, the last of them is not yet trained on.
        self.random: dict[str, Any] | None = None  # As the epoch began.
        self.loaders: dict[str, Any] = {}  # As the epoch began.
        # The last draws that used the random states, each with its index and the states before it.
        self.recent: list[tuple[int, dict[str, Any]]] = []
        self.checksum: Any = None  # Of the last batch at a snapshot.
        # If the job has ended inside an epoch, the states before it drew a batch that it did not need.
        self.random_at_end: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)

    def begin(self, epoch: int, devices: list[Any]) -> None:
        self.epoch, self.drawn, self.recent = epoch, 0, []
        self.random = _random.capture(devices)

    def note_loaders(self, all_loaders: list[Any]) -> None:
        self.loaders = loaders.capture(all_loaders)

    def draw(self, batches: Iterator[Any]) -> Any:
        before = _random.capture([])
        batch = next(batches)
        if before != _random.capture([]):
            self.recent = [*self.recent, (self.drawn, before)][-_DRAWS_KEPT:]
        self.drawn += 1
        return batch

    def draw_again(self, batches: Iterator[Any], training: list[Any]) -> Any:
        """Returns the last batch that was drawn, from the loaders' iterator at the epoch's beginning."""
        first_loaded = 0
        if all(map(loaders.loads_independently, training)):
            first_loaded = max(self.drawn - _DRAWS_KEPT, 0)
            with loaders.samplers_only():
                self._repeat(batches, range(first_loaded))
        return self._repeat(batches, range(first_loaded, self.drawn))

    def _repeat(self, batches: Iterator[Any], draws: range) -> Any:
        batch, recent = None, dict(self.recent)
        for index in draws:
            if index in recent:
                _random.restore(recent[index], [])
            try:
                batch = next(batches)
            except StopIteration:
                raise CheckpointError(
                    f"the job stopped at batch {self.drawn - 1} of epoch {self.epoch}, which now has only "
                    f"{index} batches"
                ) from None
        return batch

    def note_batch(self, batch: Any) -> None:
        self.checksum = _checksum(batch)

    def is_noted(self, batch: Any) -> bool:
        return int(_checksum(batch)) == int(self.checksum)


def _checksum(batch: Any) -> Any:
    """Returns a batch's checksum as a tensor, so that the host need not wait for a device."""
    total, of_texts = torch.zeros((), dtype=torch.int64, device="cpu"), 0
    for leaf in _leaves(batch):
        if isinstance(leaf, str):
            of_texts = zlib.crc32(leaf.encode(errors="replace"), of_texts)
            continue
        flat = leaf.detach().reshape(-1)
        sample = as_bytes(flat[:: len(flat) // _CHECKED_ELEMENTS | 1])
        total = total + (sample * torch.arange(1, len(sample) + 1, device=sample.device)).sum()
    return total + of_texts


def _leaves(batch: Any) -> Iterator[Any]:
    """The tensors and texts of a batch."""
    if isinstance(batch, torch.Tensor):
        if batch.layout is torch.strided and not batch.is_nested:
            yield batch.as_subclass(torch.Tensor)
    elif isinstance(batch, str):
        yield batch
    elif isinstance(batch, (Mapping, list, tuple)):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _leaves(item)
    elif dataclasses.is_dataclass(batch):
        yield from _leaves([getattr(batch, each.name, None) for each in dataclasses.fields(batch)])
