"""Converts between Python's buffers and raw addresses, without copying."""

from __future__ import annotations

import ctypes
import operator
import sys
from ctypes import addressof, c_char, c_void_p
from typing import Any, Callable

from . import _arguments

_PyBuffer = c_void_p * 11  # Room for a Py_buffer, whose first field is the address.
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _PyBuffer, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _PyBuffer)(("PyBuffer_Release", ctypes.pythonapi))

# Call this on an object whose finalizer frees memory that views point into. The garbage collector runs the
# finalizers of a dead cycle in any order, so a user's __del__ could read a tensor that was already freed, and
# crash. An untracked object is finalized only when its reference count reaches zero. A weakref callback would
# not do, because the collector runs those before any __del__.
gc_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Finalizer:
    """Runs its action when the last reference to it is dropped.

    Python swallows a KeyboardInterrupt that is raised inside a finalizer. So `__del__` is the action itself
    and not a Python method, and the action must be a `partial` of a C function.
    """

    __slots__ = ("_action",)
    __del__ = property(operator.attrgetter("_action"))

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        gc_untrack(self)

    def detach(self) -> None:
        """Replaces the action with a C function that has no effect."""
        self._action = tuple


def contiguous(view: memoryview) -> memoryview:
    """Returns the view if it is contiguous, and otherwise a row-major copy of its bytes."""
    return view if view.c_contiguous else memoryview(bytearray(view))


def address(view: memoryview) -> int:
    """The address of a contiguous view. It is valid for as long as the view lives."""
    if not view.nbytes:
        return 0
    if not view.readonly:
        return addressof(c_char.from_buffer(view))
    buffer = _PyBuffer()  # ctypes cannot take the address of read-only memory, so ask CPython.
    try:
        _get_buffer(view, buffer, 0)
        return buffer[0] or 0
    finally:
        _release_buffer(buffer)


def borrow(what: str, data: Any, keepalive: list[object]) -> tuple[int, int]:
    """The address and size of a buffer's bytes, which are valid for as long as `keepalive` lives."""
    try:
        view = contiguous(memoryview(data))
    except TypeError:
        raise _arguments.wrong_type(what, "bytes", data) from None
    keepalive.append(view)
    return address(view), view.nbytes


class _Borrowed(ctypes.Array[c_char]):
    """One array type for every size, because making a type takes longer than receiving a tensor."""

    _type_, _length_ = c_char, sys.maxsize
    owner: object


def view_at(start: int, size: int, owner: object) -> memoryview:
    """Makes a writable view of memory that `owner` owns. The view keeps `owner` alive."""
    if not size:
        return memoryview(bytearray())
    memory = _Borrowed.from_address(start)
    memory.owner = owner
    return memoryview(memory)[:size].cast("B")
