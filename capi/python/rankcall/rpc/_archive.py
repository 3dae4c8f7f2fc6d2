"""Paddle's BinaryArchive."""

from __future__ import annotations

import sys
from typing import Any

from .. import _arguments
from .._errors import ArgumentError
from . import _codecs
from ._codecs import Reader


class BinaryArchive:
    """Values packed end to end, as in memory. Reading removes them, and a call that fails changes nothing.

    The bytes do not record the types, so each call names a type: "int32", "map<string, vector<float>>". The
    unread bytes are always `_data[_begin:_end]`.
    """

    __slots__ = ("_begin", "_data", "_end")

    def __init__(self, data: _arguments.Bytes = b"") -> None:
        self._data: bytes | bytearray = _codecs.bytes_of("an archive's data", data)
        self._begin, self._end = 0, len(self._data)

    def put(self, type: str, value: Any) -> BinaryArchive:
        """Appends a value, and returns the archive."""
        written = bytearray()
        _codecs.of(type).write(written, value)
        return self._append(written)

    def put_raw(self, data: Any) -> BinaryArchive:
        """Appends the bytes of a buffer, without a count."""
        return self._append(_codecs.bytes_of("raw data", data))

    def get(self, type: str) -> Any:
        """Takes a value from the front."""
        reader = self._reader()
        value = _codecs.of(type).read(reader)
        self._begin = reader.position
        return value

    def get_raw(self, size: int) -> bytes:
        reader = self._reader()
        data = reader.take(_arguments.integer("size", size, 0, sys.maxsize))
        self._begin = reader.position
        return data

    def get_back(self, type: str) -> Any:
        """Takes a value of a fixed size from the back."""
        codec = _codecs.of(type)
        if not codec.fixed:
            raise ArgumentError(f"{type} has no fixed size, so it cannot be read from the back")
        self._reader().need(codec.min_size)
        value = codec.read(Reader(self._data, self._end - codec.min_size, self._end))
        self._end -= codec.min_size
        return value

    def __len__(self) -> int:
        """The bytes that are left."""
        return self._end - self._begin

    def __bytes__(self) -> bytes:
        return bytes(self._view())

    def __eq__(self, other: object) -> bool:
        return self._view() == other._view() if isinstance(other, BinaryArchive) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return BinaryArchive, (bytes(self),)

    def __repr__(self) -> str:
        return f"<BinaryArchive of {len(self)} bytes>"

    def _view(self) -> memoryview:
        return memoryview(self._data)[self._begin : self._end]

    def _reader(self) -> Reader:
        return Reader(self._data, self._begin, self._end)

    def _append(self, data: bytes | bytearray) -> BinaryArchive:
        if isinstance(self._data, bytearray) and self._begin <= len(self):
            try:
                self._data[self._end :] = data
                self._end = len(self._data)
                return self
            except BufferError:  # The traceback of a failed send still has a view of it.
                pass
        self._data = bytearray().join((self._view(), data))  # This also drops what has been read.
        self._begin, self._end = 0, len(self._data)
        return self
