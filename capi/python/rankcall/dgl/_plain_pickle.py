"""Reads a pickle of plain data: None, bools, numbers, strings, bytes, lists, tuples and dicts.

`pickle` is not safe for a peer's bytes even with its globals shut off: a few bytes can make it allocate
gigabytes, overflow the C stack, or hash for ever.
"""

from __future__ import annotations

import pickle
import struct
from collections import Counter
from typing import Any

from ._errors import PayloadError

MAX_ITEMS = 1 << 18
MAX_DEPTH = 32
MAX_DICT_ENTRIES = 1024
# Keys can be chosen to collide, which makes a dict's cost quadratic.
_MAX_STORES_PER_HASH = 8
_MAX_KEY_PARTS, _MAX_KEY_LENGTH = 8, 1024
# How much a value may outgrow its pickle by naming the same strings again.
_MAX_REPEATED_BYTES = 64 << 20

_U8, _U16, _I32, _U32, _U64, _F64 = map(struct.Struct, ("B", "<H", "<i", "<I", "<Q", ">d"))
_CONSTANTS = {pickle.NONE: None, pickle.NEWTRUE: True, pickle.NEWFALSE: False, pickle.EMPTY_TUPLE: ()}
_NUMBERS = {pickle.BININT1: _U8, pickle.BININT2: _U16, pickle.BININT: _I32, pickle.BINFLOAT: _F64}
_TEXTS = {pickle.SHORT_BINUNICODE: _U8, pickle.BINUNICODE: _U32, pickle.BINUNICODE8: _U64}
_BYTES = {pickle.SHORT_BINBYTES: _U8, pickle.BINBYTES: _U32, pickle.BINBYTES8: _U64}
_TUPLES = {pickle.TUPLE1: 1, pickle.TUPLE2: 2, pickle.TUPLE3: 3}
_PUTS = {pickle.BINPUT: _U8, pickle.LONG_BINPUT: _U32}
_GETS = {pickle.BINGET: _U8, pickle.LONG_BINGET: _U32}
_IGNORED = {pickle.PROTO: _U8, pickle.FRAME: _U64}


def loads(data: bytes) -> Any:
    try:
        value = _Reader(data).run()
    except (LookupError, struct.error, UnicodeDecodeError):
        raise PayloadError("the pickle is malformed") from None
    _check_expanded_size(value, len(data) + _MAX_REPEATED_BYTES)
    return value


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0
        self._stack: list[Any] = []
        self._marked: list[list[Any]] = []  # The stacks that marks have set aside.
        self._memo: dict[int, Any] = {}
        self._stores: Counter[tuple[int, int]] = Counter()  # By the dict's id and the key's hash.

    def run(self) -> Any:
        for _ in range(3 * MAX_ITEMS):
            if (opcode := self._take(1)) == pickle.STOP:
                return self._stack.pop()
            self._execute(opcode)
        raise PayloadError(f"the pickle has more than {MAX_ITEMS} items")

    def _take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise PayloadError("the pickle is cut short")
        return self._data[start : self._position]

    def _number(self, layout: struct.Struct) -> Any:
        return layout.unpack(self._take(layout.size))[0]

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._marked.pop()
        return items

    def _last(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _execute(self, opcode: bytes) -> None:
        if opcode == pickle.MEMOIZE:
            self._memo[len(self._memo)] = self._stack[-1]
        elif opcode in _PUTS:
            self._memo[self._number(_PUTS[opcode])] = self._stack[-1]
        elif opcode in _IGNORED:
            self._number(_IGNORED[opcode])
        elif opcode == pickle.MARK:
            self._marked.append(self._stack)
            self._stack = []
        elif opcode in (pickle.APPEND, pickle.APPENDS):
            items = self._last(1) if opcode == pickle.APPEND else self._since_mark()
            self._top(list).extend(items)
        elif opcode in (pickle.SETITEM, pickle.SETITEMS):
            items = self._last(2) if opcode == pickle.SETITEM else self._since_mark()
            _set_items(self._top(dict), items, self._stores)
        else:
            value = self._value(opcode)  # This may change which stack is current.
            self._stack.append(value)

    def _top(self, kind: type) -> Any:
        if type(self._stack[-1]) is not kind:
            raise PayloadError("the pickle is malformed")
        return self._stack[-1]

    def _value(self, opcode: bytes) -> Any:
        if opcode in _NUMBERS:
            return self._number(_NUMBERS[opcode])
        if opcode in _TEXTS:
            return self._take(self._number(_TEXTS[opcode])).decode(errors="surrogatepass")
        if opcode in _BYTES:
            return self._take(self._number(_BYTES[opcode]))
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode in _TUPLES:
            return tuple(self._last(_TUPLES[opcode]))
        if opcode in _GETS:
            return self._memo[self._number(_GETS[opcode])]
        if opcode == pickle.TUPLE:
            return tuple(self._since_mark())
        if opcode == pickle.EMPTY_LIST:
            return []
        if opcode == pickle.EMPTY_DICT:
            return {}
        if opcode == pickle.LONG1:
            return int.from_bytes(self._take(self._number(_U8)), "little", signed=True)
        raise PayloadError(
            f"the pickle holds more than plain data: opcode {opcode!r} at {self._position - 1}"
        )


def _set_items(target: dict[Any, Any], items: list[Any], stores: Counter[tuple[int, int]]) -> None:
    for index in range(0, len(items), 2):
        key = items[index]
        for part in key if type(key) is tuple and len(key) <= _MAX_KEY_PARTS else (key,):
            if type(part) in (tuple, list, dict) or (
                type(part) in (str, bytes) and len(part) > _MAX_KEY_LENGTH
            ):
                raise PayloadError("the pickle has a key that is nested or too long")
        place = id(target), hash(key)
        stores[place] += 1
        if stores[place] > _MAX_STORES_PER_HASH:
            raise PayloadError("the pickle has a dict whose keys repeat or collide")
        target[key] = items[index + 1]
        if len(target) > MAX_DICT_ENTRIES:
            raise PayloadError(f"the pickle has a dict of more than {MAX_DICT_ENTRIES} entries")


def _check_expanded_size(value: Any, text_left: int) -> None:
    """Limits the size as printing or comparing would see it, with a shared part counted at each use."""
    level, items_left = [value], MAX_ITEMS
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if type(item) in (str, bytes):
                text_left -= len(item)
            elif type(item) in (list, tuple, dict):
                below += item
                if type(item) is dict:
                    below += item.values()
                if len(below) > items_left:
                    raise PayloadError(f"the pickle has more than {MAX_ITEMS} items")
        if text_left < 0:
            raise PayloadError(f"the pickle repeats more than {_MAX_REPEATED_BYTES} bytes of strings")
        if not below:
            return
        level, items_left = below, items_left - len(below)
    raise PayloadError(f"the pickle is nested more than {MAX_DEPTH} deep")
