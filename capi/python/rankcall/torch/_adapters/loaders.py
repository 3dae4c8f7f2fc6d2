"""What a loader carries from one epoch to the next, and what it takes to draw its batches again."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data._utils.fetch import _MapDatasetFetcher

_LINKS = "base_dataloader", "batch_sampler", "sampler", "dataset", "collate_fn"
_NUMBERS = "epoch", "iteration", "initial_seed"


def _parts(owner: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A loader, its samplers and its dataset, through any wrappers."""
    yield path, owner
    for name in _LINKS:
        part = getattr(owner, "__dict__", {}).get(name)
        if part is not None and part is not owner:
            yield from _parts(part, f"{path}.{name}")


def _attributes(loaders: Iterable[Any]) -> Iterator[tuple[str, Any, str, Any]]:
    for index, loader in enumerate(loaders):
        for path, owner in _parts(loader, str(index)):
            for name, value in getattr(owner, "__dict__", {}).items():
                yield f"{path}.{name}", owner, name, value


def _is_numpy_generator(value: Any) -> bool:
    return hasattr(type(value), "bit_generator")


def capture(loaders: Iterable[Any]) -> dict[str, Any]:
    saved = {}
    for key, _, name, value in _attributes(loaders):
        if isinstance(value, torch.Generator):
            saved[key] = value.get_state()
        elif type(value) is random.Random:
            saved[key] = value.getstate()
        elif _is_numpy_generator(value):
            saved[key] = value.bit_generator.state
        elif name in _NUMBERS and type(value) is int:
            saved[key] = value
    return saved


def restore(loaders: Iterable[Any], saved: dict[str, Any]) -> None:
    for key, owner, name, value in list(_attributes(loaders)):
        if key not in saved:
            continue
        if isinstance(value, torch.Generator):
            value.set_state(saved[key])
        elif type(value) is random.Random:
            value.setstate(saved[key])
        elif _is_numpy_generator(value):
            value.bit_generator.state = saved[key]
        elif name in _NUMBERS:
            setattr(owner, name, saved[key])


def unrepeatable(loaders: Iterable[Any]) -> str | None:
    """Names a setting with which an epoch's batches do not follow from the state at its beginning."""
    for _, _, name, value in _attributes(loaders):
        if name == "persistent_workers" and value:
            return "persistent_workers=True"
        if name == "in_order" and not value:
            return "in_order=False"
    return None


def loads_independently(loader: Any) -> bool:
    """Whether loading a batch has no effect on later batches, except through the global random states."""
    plain = getattr(loader, "base_dataloader", loader)
    return (
        isinstance(plain, torch.utils.data.DataLoader)
        and plain.num_workers == 0
        and not isinstance(plain.dataset, torch.utils.data.IterableDataset)
        and all(type(each) is int for each in capture([plain.dataset, plain.collate_fn]).values())
    )


@contextmanager
def samplers_only() -> Iterator[None]:
    """Skips loading: each loader repeats its first batch, while its sampler and its wrappers advance."""
    fetch, batches = _MapDatasetFetcher.fetch, {}

    def fetch_once(fetcher: Any, indexes: Any) -> Any:
        if fetcher not in batches:
            batches[fetcher] = fetch(fetcher, indexes)
        return batches[fetcher]

    _MapDatasetFetcher.fetch = fetch_once
    try:
        yield
    finally:
        _MapDatasetFetcher.fetch = fetch
