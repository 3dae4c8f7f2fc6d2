"""A message's variables, on their way to the library and back."""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

from .. import _abi, _arguments, _memory, _tensor
from .._errors import ArgumentError

# Paddle's number for each element type.
TYPES = {
    "bool": _abi.BUS_BOOL,
    "int16": _abi.BUS_INT16,
    "int32": _abi.BUS_INT32,
    "int64": _abi.BUS_INT64,
    "float16": _abi.BUS_FLOAT16,
    "float32": _abi.BUS_FLOAT32,
    "float64": _abi.BUS_FLOAT64,
    "uint8": _abi.BUS_UINT8,
    "int8": _abi.BUS_INT8,
    "bfloat16": _abi.BUS_BFLOAT16,
    "complex64": _abi.BUS_COMPLEX64,
    "complex128": _abi.BUS_COMPLEX128,
}
_NAMES = {number: name for name, number in TYPES.items()}


def outgoing(name: str, value: Any, keepalive: list[object]) -> _abi.BusVar:
    """The struct points into objects that are added to `keepalive`, and is valid while that list lives."""
    view, shape, dtype = _tensor.outgoing(value)
    if dtype not in TYPES:
        raise ArgumentError(f"Paddle has no type for elements of {dtype}; it has {', '.join(TYPES)}")
    keepalive.append(view)
    levels = value.lod if isinstance(value, _tensor.Tensor) else ()
    lod = [number for level in levels for number in (len(level), *level)]
    return _abi.BusVar(
        name=_arguments.text("a variable's name", name),
        data=_memory.address(view),
        size=view.nbytes,
        shape=_arguments.array(ctypes.c_int64, list(shape)),
        ndim=len(shape),
        lod=_arguments.array(ctypes.c_uint64, lod),
        lod_length=len(lod),
        type=TYPES[dtype],
    )


def incoming(var: _abi.BusVar, owner: object) -> Any:
    """Makes a tensor over the library's memory, without copying. The tensor keeps `owner` alive."""
    view, shape, dtype = _memory.view_at(var.data, var.size, owner), var.shape[: var.ndim], _NAMES[var.type]
    if not var.lod_length:
        return _tensor.incoming(view, shape, dtype)
    numbers = iter(var.lod[: var.lod_length])
    return _tensor.Tensor(view, shape, dtype, [list(itertools.islice(numbers, count)) for count in numbers])
