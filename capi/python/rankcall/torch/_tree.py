"""A state_dict as a tree whose tensors can be taken out and put back, and comparing such trees by value."""

from __future__ import annotations

import copy
import ctypes
import hashlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

_MARK = "rankcall.tensor"
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_ROW = 4096  # Bytes that a summary adds up into one number.


def mark(key: str) -> tuple[str, str]:
    """Stands for a tensor. It is plain data, so that `weights_only` loads it."""
    return _MARK, key


def is_mark(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and type(value[0]) is str and value[0] == _MARK


def rebuild(tree: Any, key: str, replace: Callable[[str, Any], Any]) -> Any:
    """Copies the containers. `replace` gets all that is neither container nor atom, with its dotted key."""
    if isinstance(tree, dict):
        # The slower way keeps the class, and a module's `_metadata`.
        copied = tree.copy() if type(tree) is dict else copy.copy(tree)
        for name, item in tree.items():
            if type(item) not in _ATOMS:
                copied[name] = rebuild(item, f"{key}.{name}", replace)
        return copied
    if type(tree) in (list, tuple) and not is_mark(tree):
        return type(tree)(
            item if type(item) in _ATOMS else rebuild(item, f"{key}.{index}", replace)
            for index, item in enumerate(tree)
        )
    return replace(key, tree)


def fill(tree: Any, tensor: Callable[[str], Any]) -> Any:
    """Puts a tensor in the place of each mark."""
    return rebuild(tree, "", lambda _, value: tensor(value[1]) if is_mark(value) else value)


def marks(tree: Any) -> list[str]:
    keys: list[str] = []
    fill(tree, keys.append)
    return keys


def tensors_in(tree: Any) -> Iterator[Any]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, (dict, list, tuple)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from tensors_in(item)


def as_bytes(tensor: Any) -> Any:
    """A flat view of a tensor's bytes in row-major order, or a copy if they are not in that order."""
    plain = tensor.resolve_conj().resolve_neg().contiguous()
    return plain.as_strided((plain.numel(),), (1,)).view(torch.uint8)


def is_plain(tensor: Any) -> bool:
    """Whether its memory has its values as they are, in row-major order."""
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def summary(flat: Sequence[Any]) -> Any:
    """A checksum of some flat byte tensors of one device, about a five-hundredth of their size.

    It has the sums of the bytes' rows and columns. The rows' alone would miss values that swap places, as
    a sampler's indices do. It is computed on that device, and does not wait for it.
    """
    parts, columns = [], []
    for data in flat:
        whole = len(data) // _ROW * _ROW
        if whole:
            aligned = data[:whole] if data.storage_offset() % 8 == 0 else data[:whole].clone()
            rows = aligned.view(torch.int64).view(-1, _ROW // 8)
            parts.append(rows.sum(1).view(torch.uint8))
            columns.append(rows.sum(0))
        parts.append(data[whole:])
    if columns:
        parts.append(torch.stack(columns).sum(0).view(torch.uint8))
    return torch.cat(parts)


def fingerprint(tree: Any, tensors: Sequence[Any]) -> str:
    """A hash of a tree and some tensors, which is the same in every process for the same values."""
    hashed = hashlib.blake2b(digest_size=16)
    for part in _canonical_bytes(tree):
        hashed.update(part)
    for device in dict.fromkeys(tensor.device for tensor in tensors):
        short = summary([as_bytes(tensor) for tensor in tensors if tensor.device == device]).cpu()
        hashed.update(ctypes.string_at(short.data_ptr(), len(short)))
    return hashed.hexdigest()


def _canonical_bytes(tree: Any) -> Iterator[bytes]:
    """Encodes a tree by value. Unlike a pickle, the result does not depend on which objects are shared."""
    if type(tree) in _ATOMS:
        yield f"{tree!r},".encode()
    elif isinstance(tree, (set, frozenset)):
        yield from sorted(b"".join(_canonical_bytes(item)) for item in tree)
    elif isinstance(tree, (dict, list, tuple)):
        yield b"["
        for item in tree.items() if isinstance(tree, dict) else tree:
            yield from _canonical_bytes(item)
        yield b"]"
    elif isinstance(tree, torch.Tensor):  # Its pickle would have an address in it.
        yield fingerprint(tuple(tree.shape), [tree.detach().to_dense()]).encode()
    else:
        yield pickle.dumps(tree)


def same_tree(a: Any, b: Any) -> bool:
    return b"".join(_canonical_bytes(a)) == b"".join(_canonical_bytes(b))


def same_tensor(a: Any, b: Any) -> bool:
    """Whether two tensors are equal bit for bit."""
    return bool(a.dtype == b.dtype and a.shape == b.shape and torch.equal(as_bytes(a), as_bytes(b)))
