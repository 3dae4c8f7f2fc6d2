"""From Python's buffers to addresses and back, without copying."""

from __future__ import annotations

import ctypes
import operator
import sys
from ctypes import addressof, c_char, c_void_p
from typing import Any, Callable

from . import _arguments

_PyBuffer = c_void_p * 11  # The address comes first.
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _PyBuffer, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _PyBuffer)(("PyBuffer_Release", ctypes.pythonapi))

# Call this on an object whose finalizer frees memory that views point into. The garbage collector runs the
# finalizers of a dead cycle in any order, so a user's __del__ could read a tensor that was already freed, and
# crash. An untracked object is finalized only when its reference count reaches zero. A weakref callback would
# not do, because the collector runs those before any __del__.
hide_from_collector = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


class Finalizer:
    """Runs its action when the last reference to it goes.

    Ctrl-C is swallowed if it comes while a finalizer runs Python, so give it a `partial` of a C function.
    """

    __slots__ = ("_action",)
    __del__ = property(operator.attrgetter("_action"))

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        hide_from_collector(self)

    def dismiss(self) -> None:
        self._action = tuple


def contiguous(view: memoryview) -> memoryview:
    """The view itself, or else a row-major copy of its bytes."""
    return view if view.c_contiguous else memoryview(bytearray(view))


def address(view: memoryview) -> int:
    """Where a contiguous view begins. It holds for as long as the view lives."""
    if not view.nbytes:
        return 0
    if not view.readonly:
        return addressof(c_char.from_buffer(view))
    buffer = _PyBuffer()  # ctypes has no way of its own into read-only memory.
    try:
        _get_buffer(view, buffer, 0)
        return buffer[0] or 0
    finally:
        _release_buffer(buffer)


def borrow(what: str, data: Any, kept: list[object]) -> tuple[int, int]:
    """The address and size of a buffer's bytes, which hold for as long as `kept` lives."""
    try:
        view = contiguous(memoryview(data))
    except TypeError:
        raise _arguments.wrong_type(what, "bytes", data) from None
    kept.append(view)
    return address(view), view.nbytes


class _Borrowed(ctypes.Array[c_char]):
    """One type for every size, since making a type takes longer than receiving a tensor."""

    _type_, _length_ = c_char, sys.maxsize
    owner: object


def view_at(start: int, size: int, owner: object) -> memoryview:
    """A writable view of memory that is good while `owner` lives, which the view sees to."""
    if not size:
        return memoryview(bytearray())
    memory = _Borrowed.from_address(start)
    memory.owner = owner
    return memoryview(memory)[:size].cast("B")
