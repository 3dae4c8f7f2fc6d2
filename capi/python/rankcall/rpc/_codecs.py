"""The encoding of each type in a BinaryArchive. Types are spelt as in C++: "map<string, vector<int64>>"."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _arguments
from .._errors import ArgumentError, Error

_LETTERS = dict(
    bool="?", int8="b", uint8="B", int16="h", uint16="H", int32="i", uint32="I", int64="q", uint64="Q"
) | dict(float="f", double="d")


class ArchiveError(Error, ValueError):
    """The archive does not hold what was asked for."""


class Reader:
    def __init__(self, data: bytes | bytearray, begin: int, end: int) -> None:
        self.data, self.position, self._end = data, begin, end

    def need(self, size: int) -> None:
        if size > (left := self._end - self.position):
            raise ArchiveError(
                f"reading past the archive's end: {size} bytes are needed, and {left} are left"
            )

    def skip(self, size: int) -> int:
        """Returns where the bytes begin."""
        self.need(size)
        self.position += size
        return self.position - size

    def take(self, size: int) -> bytes:
        return bytes(self.data[self.skip(size) : self.position])


class Codec:
    # The size of the smallest encoded value. It is never 0, so the bytes that are left bound any count that a
    # peer claims.
    min_size: int
    fixed = False  # Whether every value takes exactly `min_size` bytes.

    def write(self, out: bytearray, value: Any) -> None:
        raise NotImplementedError

    def read(self, reader: Reader) -> Any:
        raise NotImplementedError

    def write_many(self, out: bytearray, values: Collection[Any]) -> None:
        for value in values:
            self.write(out, value)

    def read_many(self, reader: Reader, count: int) -> Sequence[Any]:
        reader.need(count * self.min_size)
        return [self.read(reader) for _ in range(count)]


class _Scalar(Codec):
    fixed = True

    def __init__(self, name: str) -> None:
        self._name, self._letter = name, _LETTERS[name]
        self.min_size = struct.calcsize("=" + self._letter)

    def write(self, out: bytearray, value: Any) -> None:
        self.write_many(out, (value,))

    def read(self, reader: Reader) -> Any:
        return self.read_many(reader, 1)[0]

    def write_many(self, out: bytearray, values: Collection[Any]) -> None:
        if self._name == "bool" and any(value not in (False, True) for value in values):
            raise ArgumentError("a value does not fit bool")
        try:
            out += struct.pack(f"={len(values)}{self._letter}", *values)
        except (struct.error, OverflowError) as cause:
            raise ArgumentError(f"a value does not fit {self._name}: {cause}") from None

    def read_many(self, reader: Reader, count: int) -> Sequence[Any]:
        start = reader.skip(count * self.min_size)
        return struct.unpack_from(f"={count}{self._letter}", reader.data, start)


_COUNT = _Scalar("uint64")


class _Bytes(Codec):
    min_size = _COUNT.min_size

    def write(self, out: bytearray, value: Any) -> None:
        data = bytes_of("a value of bytes", value)
        _COUNT.write(out, len(data))
        out += data

    def read(self, reader: Reader) -> Any:
        return reader.take(_COUNT.read(reader))


class _String(_Bytes):
    def write(self, out: bytearray, value: Any) -> None:
        if not isinstance(value, str):
            raise _arguments.wrong_type("a string", "a str", value)
        try:
            super().write(out, value.encode())
        except UnicodeEncodeError as cause:
            raise ArgumentError(f"a string is not valid text: {cause}") from None

    def read(self, reader: Reader) -> Any:
        try:
            return super().read(reader).decode()
        except UnicodeDecodeError as cause:
            raise ArchiveError(f'a string is not UTF-8, so read it as "bytes": {cause}') from None


class _Container(Codec):
    """A count, and that many elements."""

    min_size = _COUNT.min_size

    def __init__(self, element: Codec, collect: type) -> None:
        self._element, self._collect = element, collect

    def write(self, out: bytearray, value: Any) -> None:
        if self._collect is dict:
            if not isinstance(value, Mapping):
                raise _arguments.wrong_type("a map", "a dict", value)
            value = value.items()
        elif self._collect in (set, frozenset):
            value = sorted(set(_collection(value)))  # Equal sets then give equal bytes.
        _COUNT.write(out, len(_collection(value)))
        self._element.write_many(out, value)

    def read(self, reader: Reader) -> Any:
        return self._collect(self._element.read_many(reader, _COUNT.read(reader)))


class _Array(Codec):
    def __init__(self, element: Codec, length: int, collect: type) -> None:
        self._element, self._length, self._collect = element, length, collect
        self.min_size, self.fixed = element.min_size * length, element.fixed

    def write(self, out: bytearray, value: Any) -> None:
        self._element.write_many(out, _collection(value, self._length))

    def read(self, reader: Reader) -> Any:
        return self._collect(self._element.read_many(reader, self._length))


class _Tuple(Codec):
    def __init__(self, members: list[Codec]) -> None:
        self._members = members
        self.min_size, self.fixed = (
            sum(each.min_size for each in members),
            all(each.fixed for each in members),
        )

    def write(self, out: bytearray, value: Any) -> None:
        for member, part in zip(self._members, _collection(value, len(self._members))):
            member.write(out, part)

    def read(self, reader: Reader) -> Any:
        return tuple(member.read(reader) for member in self._members)


def bytes_of(what: str, value: Any) -> bytes:
    try:
        return value if type(value) is bytes else memoryview(value).tobytes()
    except TypeError:
        raise _arguments.wrong_type(what, "bytes or another buffer", value) from None


def _collection(value: Any, length: int | None = None) -> Collection[Any]:
    if isinstance(value, (str, Mapping)) or not isinstance(value, Collection):
        raise _arguments.wrong_type("a value with members", "a list, a tuple or the like", value)
    if length is not None and len(value) != length:
        raise ArgumentError(f"the type has {length} members, and the value has {len(value)}")
    return value


def _split(parameters: str) -> list[str]:
    """Splits template parameters at the commas that are outside all brackets."""
    parts: list[str] = []
    for piece in parameters.split(","):
        if parts and parts[-1].count("<") > parts[-1].count(">"):
            parts[-1] += "," + piece
        else:
            parts.append(piece)
    return parts


def _parse(name: str, as_key: bool) -> Codec:
    """With `as_key` the codec reads hashable values, as a map's keys and a set's elements must be."""
    name, sequence = name.strip(), tuple if as_key else list
    if name in _LETTERS:
        return _Scalar(name)
    if name in ("string", "bytes"):
        return _String() if name == "string" else _Bytes()
    if match := re.fullmatch(r"(\w+)\s*<(.*)>", name, re.DOTALL):
        template, parts = match[1], _split(match[2])
        form = template, len(parts)
        if form == ("vector", 1):
            return _Container(_parse(parts[0], as_key), sequence)
        if form == ("set", 1):
            return _Container(_parse(parts[0], True), frozenset if as_key else set)
        if form == ("map", 2):
            if as_key:
                raise ArgumentError("a map cannot be a key, or be in a set")
            return _Container(_Tuple([_parse(parts[0], True), _parse(parts[1], False)]), dict)
        if form == ("pair", 2) or template == "tuple":
            return _Tuple([_parse(part, as_key) for part in parts])
        if form == ("array", 2) and re.fullmatch(r"[1-9][0-9]*", parts[1].strip()):
            return _Array(_parse(parts[0], as_key), int(parts[1]), sequence)
    raise ArgumentError(f'{name!r} is not a type such as "int32", "string" or "map<uint64, vector<float>>"')


@functools.lru_cache(maxsize=1024)
def of(name: str) -> Codec:
    if not isinstance(name, str):
        raise _arguments.wrong_type("a type", 'a str such as "int32"', name)
    return _parse(name, as_key=False)
