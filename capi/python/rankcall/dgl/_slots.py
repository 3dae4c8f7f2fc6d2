"""Slots: the reusable output arguments of the library's receive calls.

A slot owns a message from the moment that the library fills the slot, so Ctrl-C cannot leak the message.
"""

from __future__ import annotations

import functools
import operator
from ctypes import POINTER, addressof, byref, c_char, c_int32, c_int64, c_void_p
from typing import Any, Callable

from .. import _abi, _memory, _tensor
from .._abi import Code
from .._library import unchecked, unchecked_holding_gil
from . import _types
from ._errors import exception
from ._message import MESSAGE_LAYOUT, TENSOR_LAYOUT, RPCMessage

NO_SENDER = -1
_DATA, _DATA_SIZE = _abi.DglMessage.data.offset, _abi.DglMessage.data_size.offset
_read_message, _read_tensor = MESSAGE_LAYOUT.unpack_from, TENSOR_LAYOUT.unpack
_Characters, _Lengths = POINTER(c_char), POINTER(c_int64)
_new_tuple = tuple.__new__  # RPCMessage's own constructor is written in Python.
_EMPTY_MESSAGE = bytes(_abi.DglMessage())


class Slot:
    """Holds nothing, or a message, or the error that reports a dead sender.

    `sender` is NO_SENDER while the slot is empty. Once tensors point into the message, `reusable` is false,
    and the message is released only when the last of those tensors is dropped.
    """

    # Python swallows a KeyboardInterrupt that is raised in a finalizer. So `__del__` is `release` itself,
    # which runs no Python code. Until __init__ sets `release`, `int` serves as a call with no effect.
    __del__ = property(operator.attrgetter("release"))
    release: Callable[[], object] = int

    # The library's call, and its arguments after the timeout.
    receive: Callable[..., int]
    outputs: tuple[object, ...]
    reusable = True

    def __init__(self) -> None:
        self.sender, self.error = c_int32(NO_SENDER), _abi.Error()
        self._message = _abi.DglMessage.from_buffer_copy(_EMPTY_MESSAGE)
        self._data = _Characters.from_address(addressof(self._message) + _DATA)
        self.release = functools.partial(unchecked_holding_gil("dgl_message_release"), byref(self._message))

    def read(self) -> tuple[Any, int]:
        """Returns the message and its sender, and leaves the slot unchanged."""
        raise NotImplementedError

    def is_full(self) -> bool:
        """Whether the last receive filled the slot, for a caller that Ctrl-C kept from seeing the code."""
        return self.sender.value != NO_SENDER and self.error.code in (Code.OK, Code.PEER)

    def clear_error(self) -> None:
        self.sender.value = NO_SENDER
        self.error.code = 0

    def read_or_error(self) -> tuple[Any, int]:
        """As `read`, for a slot that may hold an error."""
        if self.error.code == Code.PEER:
            return exception(self.error, self.sender.value), self.sender.value
        return self.read()


class BytesSlot(Slot):
    """Keeps its frame as the data of a message, so that one function releases both kinds of slot."""

    def __init__(self) -> None:
        super().__init__()
        self.receive = unchecked("dgl_receiver_recv")
        data, size = byref(self._message, _DATA), byref(self._message, _DATA_SIZE)
        self.outputs = (data, size, byref(self.sender), byref(self.error))

    def read(self) -> tuple[Any, int]:
        return self._data[: self._message.data_size], self.sender.value


class MessageSlot(Slot):
    def __init__(self) -> None:
        super().__init__()
        self.receive = unchecked("dgl_receiver_recv_message")
        self.outputs = (byref(self._message), byref(self.sender), byref(self.error))

    def read(self) -> tuple[Any, int]:
        _, serial, service, client, server, group, _, size, table, count = _read_message(self._message)
        tensors = self._tensors(table, count) if count else ()
        fields = (service, serial, client, server, self._data[:size], tensors, group)
        return _new_tuple(RPCMessage, fields), self.sender.value

    def _tensors(self, row: int, count: int) -> tuple[Any, ...]:
        self.reusable = False  # The slot lives on as the owner of the tensors' memory.
        _memory.gc_untrack(self)
        cursor = c_void_p()
        characters: Any = _Characters.from_address(addressof(cursor))
        lengths = _Lengths.from_address(addressof(cursor))
        tensors = []
        for _ in range(count):
            cursor.value = row
            row_size, start, size, cursor.value, ndim, code, bits, _ = _read_tensor(
                characters[: TENSOR_LAYOUT.size]
            )
            view = _memory.view_at(start, size, self)
            tensors.append(_tensor.incoming(view, lengths[:ndim], _types.name_of(code, bits)))
            row += row_size
        return tuple(tensors)
