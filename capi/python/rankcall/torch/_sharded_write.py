"""Writes the checkpoint of a sharded job: a folder that is a torch.distributed.checkpoint.

    __R_0.distcp   rank R's part: what `torch.save` makes of each of its chunks, then of its index, and then
                   the length of that in 8 bytes
    .metadata      PyTorch's list of all chunks
    rankcall.pt    the same list as plain data, for loading without trusting a pickle

Any process that can read a rank's state may write its part, and any may finish the folder. So no process
group is needed, and writers share the work and take over from each other by locks alone.
"""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from . import _archive
from ._directory import Directory, remove, sync
from ._rank_state import Item, RankState
from ._tree import is_mark, marks, same_tensor

MANIFEST = "rankcall.pt"


def part_name(rank: int) -> str:
    return f"__{rank}_0.distcp"


def stored_name(key: str, group: int) -> str:
    """The name of a group's tensor if a lower group has another under the same key."""
    return f"ranks.{group}.{key}"


def write_part(
    directory: Directory, step: int, folder: Path, rank: int, state: RankState, first: RankState | None
) -> None:
    """`first` is rank 0's state, if it is at hand. What equals that is not written again."""
    path = directory.scratch(step)
    try:
        with path.open("wb") as file:
            chunks = {
                key: _append(file, _compact(tensor)) for key, tensor in _tensors_to_write(rank, state, first)
            }
            leaves = {key: _append(file, value) for key, value in _leaves(state.trees)} if rank == 0 else {}
            items = {key: tuple(item) for key, item in state.items.items()}
            rest = _append(file, [state.trees, items, state.optimizers, state.extras])
            index = {"items": items, "chunks": chunks, "leaves": leaves, "rest": rest}
            file.write(_append(file, index)[1].to_bytes(8, "little"))
        sync(path)
        path.replace(folder / part_name(rank))
    finally:
        remove(path)


def _tensors_to_write(rank: int, state: RankState, first: RankState | None) -> Iterator[tuple[str, Any]]:
    for key, item in state.items.items():
        if item.writer != rank:
            continue
        tensor, other = state.tensor(key), first and first.items.get(key)
        comparable = first and other and rank != 0 and item.shape == item.whole == other.shape == other.whole
        if not (first and comparable and same_tensor(tensor, first.tensor(key))):
            yield key, tensor


def _compact(tensor: Any) -> Any:
    """Of a view, `torch.save` would write the whole storage."""
    return tensor if tensor.untyped_storage().nbytes() == tensor.nbytes else tensor.clone()


def _append(file: IO[bytes], value: Any) -> tuple[int, int]:
    start = file.tell()
    torch.save(value, file)
    return start, file.tell() - start


def _leaves(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """All but the tensors, under the keys that `dcp.load` asks for. It enters a list only if that has
    more in it than plain values."""
    for name, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(value, dict) or (type(value) is list and _has_structure(value)):
            yield from _leaves(value, f"{prefix}{name}.")
        elif not is_mark(value) and not marks(value):
            yield f"{prefix}{name}", value


def _has_structure(values: list[Any]) -> bool:
    return any(
        is_mark(each) or isinstance(each, dict) or (type(each) is list and _has_structure(each))
        for each in values
    )


def finish(directory: Directory, step: int, folder: Path, world_size: int) -> None:
    """Lists the chunks of all the parts, and gives the folder its name."""
    indexes = [_read_index(folder / part_name(rank)) for rank in range(world_size)]
    tensors: dict[str, dict[str, Any]] = {}
    first_group: dict[str, int] = {}
    for rank, index in enumerate(indexes):
        for key, (start, length) in index["chunks"].items():
            item = Item(*index["items"][key])
            name = (
                key if first_group.setdefault(key, item.group) == item.group else stored_name(key, item.group)
            )
            tensor = tensors.setdefault(
                name, {"dtype": item.dtype, "shape": item.whole, "rank": rank, "chunks": []}
            )
            if len(item.shape) == len(item.whole) and (all(item.shape) or item.shape == item.whole):
                tensor["chunks"].append((item.offset, item.shape, rank, start, length))
    manifest = {
        **_archive.header(step, world_size),
        "tensors": tensors,
        "ranks": [each["rest"] for each in indexes],
    }
    contents = io.BytesIO()
    torch.save(manifest, contents)
    metadata = pickle.dumps(_metadata(tensors, indexes[0]["leaves"]))
    for name, data in (MANIFEST, contents.getvalue()), (".metadata", metadata):
        path = directory.scratch(step)
        path.write_bytes(data)
        sync(path)
        path.replace(folder / name)
    sync(folder)
    directory.publish(folder, step)


def _read_index(path: Path) -> Any:
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(8), "little")
        file.seek(-8 - length, os.SEEK_END)
        return _archive.load(io.BytesIO(file.read(length)), path)


def _metadata(tensors: dict[str, dict[str, Any]], leaves: dict[str, tuple[int, int]]) -> Any:
    # The import takes a while, and only one writer needs it. The private class is part of the format.
    from torch.distributed.checkpoint import metadata as dcp
    from torch.distributed.checkpoint.filesystem import _StorageInfo

    entries = {key: dcp.BytesStorageMetadata() for key in leaves}
    places = {dcp.MetadataIndex(key): _StorageInfo(part_name(0), *place) for key, place in leaves.items()}
    for name, tensor in tensors.items():
        chunks = []
        for offset, shape, rank, start, length in tensor["chunks"]:
            chunks.append(dcp.ChunkStorageMetadata(torch.Size(offset), torch.Size(shape)))
            places[dcp.MetadataIndex(name, offset)] = _StorageInfo(part_name(rank), start, length)
        properties = dcp.TensorProperties(getattr(torch, tensor["dtype"]))
        entries[name] = dcp.TensorStorageMetadata(properties, torch.Size(tensor["shape"]), chunks)
    return dcp.Metadata(entries, storage_data=places)
