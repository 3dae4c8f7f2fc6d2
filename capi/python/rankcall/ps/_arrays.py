"""From NumPy's arrays to what C takes. Inputs are converted, and outputs never are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _abi, _arguments
from .._errors import ArgumentError


def _array(what: str, value: object) -> NDArray[Any]:
    try:
        return np.asarray(value)
    except ValueError as cause:
        raise ArgumentError(f"{what} cannot be made an array: {cause}") from None


def _as_c_array(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):  # The library refuses what becomes infinite, and says where it is.
        return array.astype(dtype, order="C")


def keys(value: ArrayLike) -> NDArray[np.uint64]:
    """A negative key stands for its two's complement in 64 bits."""
    array = _array("the keys", value)
    if array.dtype.kind in "iu":
        return _as_c_array(array, np.uint64)
    if array.dtype.kind == "O" or isinstance(value, (list, tuple, range)):
        # NumPy makes floats of an empty list, and of one that has both small and very large integers.
        items = np.asarray(value, object).flat
        exact = [_arguments.integer("a key", item, -(2**63), 2**64 - 1) % 2**64 for item in items]
        return np.array(exact, np.uint64).reshape(array.shape)
    raise TypeError(f"the keys must be integers, not {array.dtype}")


def floats(what: str, value: object) -> NDArray[np.float32]:
    array = _array(what, value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{what} must be real numbers, not {array.dtype}")
    return _as_c_array(array, np.float32)


def pieces(what: str, value: ArrayLike | Sequence[ArrayLike]) -> list[NDArray[np.float32]]:
    """Splits a dense table's value into pieces: one for each array of a list, or else a single piece."""
    if isinstance(value, (list, tuple)) and any(getattr(item, "ndim", 0) for item in value):
        return [floats(what, item) for item in value]
    return [floats(what, value)]


def fillable(out: object) -> NDArray[np.float32]:
    """Checks that the library can write float32 values straight into `out`."""
    if not isinstance(out, np.ndarray):
        raise _arguments.wrong_type("out", "a NumPy array", out)
    if out.dtype != np.float32:
        raise TypeError(f"out must be of float32, not {out.dtype}")
    if not (out.flags.c_contiguous and out.flags.aligned):
        raise ArgumentError("out must be C-contiguous and aligned")
    if not out.flags.writeable:
        raise ArgumentError("out must be writable")
    return out


def regions(arrays: list[NDArray[np.float32]]) -> tuple[Any, int]:
    """Returns a C array of regions and its length. The caller must keep the arrays alive."""
    structs = [_abi.PsRegion(array.ctypes.data, array.size) for array in arrays]
    return _arguments.array(_abi.PsRegion, structs), len(structs)


def rows(keys: NDArray[np.uint64], what: str, values: NDArray[np.float32], width: int) -> _abi.PsRows:
    """The caller must keep the arrays alive. A table without rows has width 0; the library refuses it."""
    wanted = (*keys.shape, width)
    if width and values.shape not in (wanted, (keys.size, width), (keys.size * width,)):
        raise ArgumentError(f"{what} must have the shape {wanted}, not {values.shape}")
    return _abi.PsRows(keys.ctypes.data, keys.size, values.ctypes.data, values.size)
