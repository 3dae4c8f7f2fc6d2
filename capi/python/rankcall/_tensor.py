"""Converts between Python's tensor types and plain bytes with a shape and an element type."""

from __future__ import annotations

import array
import functools
import math
import re
import sys
from collections.abc import Iterable
from typing import Any

from . import _arguments, _memory
from ._errors import ArgumentError

Layout = tuple[memoryview, tuple[int, ...], str]  # Contiguous bytes, their shape and their type.

_TYPE = re.compile(r"(?:u?int|b?float|complex|code(?:[1-9]\d{0,2})_)([1-9]\d{0,2})")
_KINDS_OF_FORMATS = {
    order + letters: kind
    for kind, formats in {"int": "bhilqn", "uint": "BHILQNc", "float": "efd", "complex": ("Zf", "Zd")}.items()
    for letters in formats
    for order in ("", "@", "=", "<")
}
_NUMPY_TYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


def _element_size(dtype: str) -> int:
    if dtype == "bool":
        return 1
    if isinstance(dtype, str) and (match := _TYPE.fullmatch(dtype)) and int(match[1]) in range(8, 256, 8):
        return int(match[1]) // 8
    raise ArgumentError(f'dtype must be a name such as "int64" or "bfloat16", not {dtype!r}')


class Tensor:
    """Row-major bytes with a shape and a type, such as "float32" or "bfloat16".

    Tensors arrive in this form when NumPy is not installed, or cannot hold them. A type that has only a
    number in DLPack is written with that and its bits: "code5_64". `lod` holds the offsets of Paddle's levels
    of detail, which only the bus carries.
    """

    __slots__ = ("_data", "_dtype", "_lod", "_shape")

    def __init__(
        self, data: Any, shape: Iterable[int], dtype: str, lod: Iterable[Iterable[int]] = ()
    ) -> None:
        """`data` is any buffer of the right size. It is shared if it is contiguous."""
        self._dtype = dtype
        self._shape = tuple(_arguments.integer("a dimension", length, 0, 2**63 - 1) for length in shape)
        self._lod = tuple(
            tuple(_arguments.integer("an offset", offset, 0, 2**64 - 1) for offset in level) for level in lod
        )
        view = _memory.contiguous(memoryview(data))
        needed = math.prod(self._shape) * _element_size(dtype)
        if view.nbytes != needed:
            raise ArgumentError(f"{dtype} of shape {self._shape} takes {needed} bytes, not {view.nbytes}")
        self._data = view.cast("B") if needed else memoryview(bytearray())

    @property
    def data(self) -> memoryview:
        return self._data[:]  # A new view, so that the caller can release it without affecting ours.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def lod(self) -> tuple[tuple[int, ...], ...]:
        return self._lod

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in self.__slots__)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (bytearray(self._data), self._shape, self._dtype, self._lod)

    def __repr__(self) -> str:
        return f"<Tensor {self._dtype} {list(self._shape)}>"


def is_instance(value: object, module: str, name: str) -> bool:
    """As `isinstance`, without importing the module. If it is not imported, no instance can exist."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: object) -> bool:
    """Whether a value travels as a tensor. `bytes` does not, because it has no element type."""
    return (
        isinstance(value, (Tensor, memoryview, bytearray, array.array))
        or is_instance(value, "numpy", "ndarray")
        or is_instance(value, "torch", "Tensor")
    )


def outgoing(value: Any) -> Layout:
    """Describes a value that is to be sent. The caller checks that its protocol has the element type."""
    try:
        view = memoryview(value)
    except (TypeError, ValueError):
        return _without_buffer(value)
    if kind := _KINDS_OF_FORMATS.get(view.format):
        dtype = f"{kind}{view.itemsize * 8}"
    elif view.format in ("?", "@?", "=?", "<?"):
        dtype = "bool"
    elif view.format.startswith((">", "!")):
        raise ArgumentError("a tensor must be little-endian; convert its byte order first")
    else:
        raise ArgumentError(f"there is no type for elements of {getattr(value, 'dtype', view.format)}")
    return _memory.contiguous(view), view.shape or (), dtype


def _without_buffer(value: Any) -> Layout:
    if isinstance(value, Tensor):
        return value.data, value.shape, value.dtype
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value)
    if not is_instance(value, "numpy", "ndarray"):
        raise _arguments.wrong_type("a tensor", "an array, a buffer or a Tensor", value)
    if value.dtype.name != "bfloat16":  # Other packages add it to NumPy.
        raise ArgumentError(f"there is no type for elements of {value.dtype}")
    return _memory.contiguous(memoryview(value.view("uint16"))), value.shape, "bfloat16"


def _from_torch(value: Any) -> Layout:
    if value.device.type != "cpu" or str(value.layout) != "torch.strided" or value.is_nested:
        raise ArgumentError("a PyTorch tensor must be dense and on the CPU")
    value = value.detach().resolve_conj().resolve_neg().contiguous()
    start, size = value.data_ptr(), value.numel() * value.element_size()
    if size and not start:
        raise ArgumentError("the PyTorch tensor has no memory of its own")
    return _memory.view_at(start, size, value), tuple(value.shape), str(value.dtype).removeprefix("torch.")


@functools.cache
def _numpy() -> tuple[Any, dict[str, Any]]:
    """NumPy's array type and its element types by name, or None and an empty dict without NumPy."""
    try:
        import numpy
    except ImportError:
        return None, {}
    return numpy.ndarray, {name: numpy.dtype(name) for name in _NUMPY_TYPES}


def incoming(view: memoryview, shape: list[int], dtype: str) -> Any:
    """Wraps received bytes in a NumPy array if possible, and otherwise in a Tensor."""
    ndarray, dtypes = _numpy()
    if dtype in dtypes:
        try:
            return ndarray(shape, dtypes[dtype], view)
        except ValueError:  # NumPy limits the dimensions, even of an empty array.
            pass
    return Tensor(view, shape, dtype)
