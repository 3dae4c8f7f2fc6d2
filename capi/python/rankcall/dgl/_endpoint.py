"""What a sender and a receiver share: their settings, waiting, cancelling and closing."""

from __future__ import annotations

import ctypes
import math
from typing import Callable

from .. import _abi, _arguments
from .._abi import Code
from .._errors import Cancelled
from .._library import invoke, unchecked
from .._lifetime import SLICE_SECONDS, Closable, slices
from ._errors import QueueClosed, exception

DEFAULT_QUEUE_SIZE = 20 << 30
DEFAULT_SLOT_TIMEOUT_SECONDS = 600.0
MAX_ID = 2**31 - 1
FULL_SLICE = ctypes.c_int64(round(SLICE_SECONDS * 1000))
# A cancel that comes just before a slice begins is seen only when the slice ends.
_LONGEST_SLICE_MS = 250
_UNFINISHED = (Code.TIMEOUT, Code.DGL_FULL, Code.DGL_EMPTY)


def first_slice(timeout: float) -> ctypes.c_int64:
    """The timeout of a wait's first C call. Most waits need no second call."""
    if (type(timeout) is float or type(timeout) is int) and timeout >= SLICE_SECONDS:
        return FULL_SLICE
    return ctypes.c_int64(math.ceil(min(_arguments.timeout_seconds(timeout), SLICE_SECONDS) * 1000))


def after_first_slice(timeout: float | None) -> float | None:
    return None if timeout is None else max(timeout - SLICE_SECONDS, 0)


class Endpoint(Closable):
    """The base class of Sender and Receiver.

    The library's cancel ends only a C call that is in progress, and so would miss a wait that is between two
    slices. Therefore `_cancels` counts the cancels, and a wait raises Cancelled if the count has changed
    since the wait began.
    """

    net_type = "socket"

    def __init__(self, queue_size: int, max_thread_count: int, slot_timeout_ms: int = 0) -> None:
        self._cancels = 0  # How often `cancel` has been called.
        super().__init__(
            _abi.DglConfig(
                queue_size=_arguments.integer("queue_size", queue_size, 1, 1 << 50),
                max_thread_count=_arguments.integer("max_thread_count", max_thread_count, 0, MAX_ID),
                slot_timeout_ms=slot_timeout_ms,
            )
        )

    def cancel(self) -> None:
        """Makes the waits that are in progress raise Cancelled. Later ones are not affected."""
        self._cancels += 1
        invoke(f"{self._kind}_cancel", self._handle, allow=(Code.HANDLE,))

    def _checked_handle(self) -> ctypes.c_void_p:
        if self._closed and not self._inherited:
            raise QueueClosed(f"the {self._kind.removeprefix('dgl_')} is closed")
        return super()._checked_handle()

    def _wait(self, attempt: Callable[[ctypes.c_int64], int], timeout: float | None, cancels: int) -> int:
        """Repeats a call slice by slice, and returns its last code. `cancels` is the count at the start."""
        code = 0
        for ms in slices(timeout):
            self._checked_handle()
            if self._cancels != cancels:
                raise Cancelled("the wait was cancelled")
            code = attempt(ctypes.c_int64(min(ms, _LONGEST_SLICE_MS)))
            if code not in _UNFINISHED:
                break
        return code

    def _call(
        self,
        name: str,
        *arguments: object,
        timeout: float | None,
        cancels: int | None = None,
        peer: int | None = None,
    ) -> None:
        """Calls a function whose timeout comes after `arguments`, and raises an exception if it fails."""
        function, error = unchecked(f"{self._kind}_{name}"), _abi.Error()
        if self._wait(
            lambda ms: function(self._handle, *arguments, ms, ctypes.byref(error)),
            timeout,
            self._cancels if cancels is None else cancels,
        ):
            self._checked_handle()
            raise exception(error, peer)

    def _finalize(self, timeout: float | None) -> None:
        _arguments.timeout_seconds(timeout)
        try:
            self._call("finalize", timeout=timeout)
        finally:
            self._closed = True
            self._destroy()
