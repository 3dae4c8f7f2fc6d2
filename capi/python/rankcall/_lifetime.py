"""The lifetime of the library's objects: waiting, closing, exit and fork.

Python raises KeyboardInterrupt only on the main thread, and only while that thread runs Python code. ctypes
swallows an exception that is raised in a callback. So the main thread splits a long wait into short C calls,
called slices, and callbacks run on other threads.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from typing import Callable, ClassVar, TypeVar

from . import _arguments
from ._abi import Code
from ._errors import BusyError, ClosedError, ForkedError
from ._library import FORKED, invoke

SLICE_SECONDS = 0.05
# Closing waits for the log to be drained. The wait is bounded, because a signal handler that closes an object
# may have interrupted the holder of `logging`'s lock.
_CLOSE_TIMEOUT_SECONDS = 10.0
# The codes after which a wait that is cut into slices goes on with its next slice.
UNFINISHED = (Code.TIMEOUT, Code.CANCELLED)

_Self = TypeVar("_Self", bound="Closable")
_open: set[Closable] = set()
_answers_signals = True


class InternalThread(threading.Thread):
    """A daemon thread of this package, which starts as soon as it is made."""

    def __init__(self, role: str, run: Callable[[], object]) -> None:
        super().__init__(name=f"rankcall-{role}", target=run, daemon=True)
        self.start()


def stop_slicing() -> None:
    """For a process that answers no signal. Each slice costs a wake-up, which adds up in a long wait."""
    global _answers_signals
    _answers_signals = False


def slices(timeout: float | None) -> Iterator[int]:
    """Yields the timeout, in milliseconds, of each C call that makes up a wait. It yields at least once."""
    left = _arguments.timeout_seconds(timeout)
    deadline = time.monotonic() + left
    is_sliced = _answers_signals and threading.current_thread() is threading.main_thread()
    longest = SLICE_SECONDS if is_sliced else 3600
    while left >= 0:
        yield math.ceil(min(left, longest) * 1000)
        left = deadline - time.monotonic()


class OwnedLock:
    """A lock that never blocks and records its owner. `acquire` raises BusyError if it is held.

    Ctrl-C can come just before or just after an acquire, so cleanup code must be able to ask whether it holds
    the lock. A threading.Lock cannot tell, and Python 3.9 may even leave it held when Ctrl-C comes at the end
    of a `with` block. Here acquiring and releasing are each one atomic operation on a dict.
    """

    def __init__(self, busy_message: str = "an action is running") -> None:
        self._busy_message = busy_message
        self._owners: dict[None, object] = {}
        self.release = self._owners.clear

    def acquire(self, owner: object) -> None:
        if self._owners.setdefault(None, owner) is not owner:
            raise BusyError(self._busy_message)

    def is_held_by(self, owner: object) -> bool:
        return self._owners.get(None) is owner


class Closable:
    """Owns a handle of the library. It stays open, referenced or not, until it is closed or Python exits.

    Invariants:

    - The object is in `_open` from its creation until its handle is destroyed, or left to a finalizer.
    - `_closed` and `_inherited` never go back to false, and once either is true `_checked_handle` raises.
    - A call that races with `close` is safe, because the library answers a destroyed handle with Code.HANDLE.
    """

    _kind: ClassVar[str]

    def __init__(self, *settings: object) -> None:
        self._handle = ctypes.c_void_p()
        self._closed = False
        self._inherited = False
        invoke(f"{self._kind}_create", *settings, self._handle)
        _open.add(self)

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        """Any thread may call it, more than once. In a forked child it does nothing."""
        if not self._inherited:
            self._closed = True
            self._release()

    def __enter__(self: _Self) -> _Self:
        self._checked_handle()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be pickled or copied; make one in each process")

    def _checked_handle(self) -> ctypes.c_void_p:
        """Returns the handle, or raises if the object is closed or was inherited through a fork."""
        if self._inherited:
            raise ForkedError(FORKED)
        if self._closed:
            raise ClosedError(f"the {self._kind.replace('_', ' ')} is closed")
        return self._handle

    def _end_at_exit(self) -> None:
        """Runs when Python exits, before any object is closed. It may finish work that needs the others."""

    def _release(self) -> None:
        """Destroys the handle, or has another thread do so. It runs on every call of `close`."""
        raise NotImplementedError

    def _destroy(self) -> None:
        invoke(f"{self._kind}_destroy", self._handle, allow=(Code.HANDLE,))
        self._forget()

    def _forget(self) -> None:
        """Leaves the object out of what is closed at exit."""
        _open.discard(self)

    def _mark_inherited(self) -> None:
        """Runs in a forked child, where the library's threads do not exist."""
        self._inherited = True


class LoggingClosable(Closable):
    """A Closable with a thread that drains the library's log into `logging`.

    Only that thread destroys the handle: it does so once `_closed` is true, after `_before_destroy`. `close`
    cancels the waits in progress and then waits for that thread, unless doing so would deadlock.
    """

    def __init__(self, config: ctypes.Structure) -> None:
        super().__init__(config)
        self._destroyed = threading.Event()
        self._drain_log(0)  # After the first wait_log call, no other wait runs the log sink.
        self._log_thread = InternalThread("log", self._drain_log_until_closed)

    def _drain_log(self, timeout_ms: int) -> None:
        invoke(f"{self._kind}_wait_log", self._handle, timeout_ms, allow=UNFINISHED)

    def _drain_log_until_closed(self) -> None:
        try:
            while not self._closed:
                self._drain_log(1000)
            self._before_destroy()
            self._destroy()
        finally:
            self._destroyed.set()

    def _before_destroy(self) -> None:
        """A hook that runs on the log thread, just before the handle is destroyed."""

    def _close_would_deadlock(self) -> bool:
        """Whether the calling thread is one that destroying the handle waits for."""
        return threading.current_thread() is self._log_thread

    def _wait_for_end(self, timeout: float | None) -> bool:
        """Waits until the object has ended by itself or is closed. False if the timeout passes."""
        for ms in slices(timeout):
            if self._closed:
                break
            if (
                invoke(f"{self._kind}_wait", self._handle, ms, allow=(*UNFINISHED, Code.HANDLE))
                not in UNFINISHED
            ):
                return True
        return self._closed

    def _end_waits(self) -> None:
        invoke(f"{self._kind}_cancel", self._handle, allow=(Code.HANDLE,))

    def _release(self) -> None:
        deadline = time.monotonic() + _CLOSE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:  # A cancel ends only the waits that have begun, so repeat it.
            self._end_waits()
            if self._close_would_deadlock() or self._destroyed.wait(SLICE_SECONDS):
                return


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as steps:  # It runs them from the last, and goes on if one raises.
        for each in list(_open):
            steps.callback(each.close)
        for each in list(_open):
            steps.callback(each._end_at_exit)


def _mark_all_inherited() -> None:
    while _open:
        _open.pop()._mark_inherited()


os.register_at_fork(after_in_child=_mark_all_inherited)
