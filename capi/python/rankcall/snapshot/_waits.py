"""The base class of the objects that wait for a keeper, with two ways for a wait to answer Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Container
from typing import Callable, Generic, TypeVar

from .. import _arguments
from .._abi import Code
from .._errors import Cancelled, Error, NoMemory, Timeout
from .._library import EXCEPTIONS, Exceptions, invoke, unchecked
from .._lifetime import SLICE_SECONDS, Closable, InternalThread, slices
from .._memory import Finalizer

T = TypeVar("T")
# One C call of a wait, which is given its timeout in milliseconds.
Attempt = Callable[[int], T]

_EXCEPTIONS: Exceptions = {**EXCEPTIONS, Code.CANCELLED: Cancelled, Code.RESOURCE: NoMemory}


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._time = time.monotonic() + _arguments.timeout_seconds(timeout)

    def left(self) -> float:
        return max(self._time - time.monotonic(), 0)


class _WholeWait(Generic[T]):
    """A wait that is not cut into slices. On the main thread it runs on another, which Ctrl-C cancels."""

    def __init__(self, attempt: Attempt[T], deadline: Deadline) -> None:
        self._attempt, self._deadline = attempt, deadline
        self._interrupted = False
        self._running = threading.Lock()  # Held by the other thread while it may be in C.
        self._pending = threading.Lock()  # Held until there is a result or an error.
        self._results: list[T] = []
        self._errors: list[BaseException] = []

    def run_here(self) -> T:
        while True:
            try:
                return self._attempt(_arguments.timeout_ms(self._deadline.left()))
            except Cancelled:
                if self._interrupted:
                    raise

    def run_on_thread(self, cancel: Callable[[], object]) -> T:
        self._pending.acquire()
        try:
            try:
                InternalThread("snapshot", self._run_and_keep)
            except RuntimeError:  # Some versions of Python start no thread in an atexit function.
                self._run_and_keep()
            while not self._pending.acquire(timeout=SLICE_SECONDS):
                pass
        except BaseException:
            # The call may be writing to the caller's buffer, so it must have ended before this one does.
            self._interrupted = True
            while not self._running.acquire(timeout=0.002):
                cancel()
            self._running.release()
            self._errors.clear()
            raise
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def _run_and_keep(self) -> None:
        with self._running:
            try:
                if not self._interrupted:
                    self._results.append(self.run_here())
            except BaseException as cause:
                self._errors.append(cause)
        self._pending.release()


class Waiter(Closable):
    """A cancel ends every wait on the handle, so the waits that it was not meant for are made again."""

    def _call(self, name: str, *arguments: object, allow: Container[int] = ()) -> int:
        """Calls rankcall_KIND_NAME with the handle. A call that a close overtakes raises ClosedError."""
        handle = self._checked_handle()
        try:
            return invoke(f"{self._kind}_{name}", handle, *arguments, allow=allow, exceptions=_EXCEPTIONS)
        except Error:
            if not self._closed:
                raise
        self._checked_handle()
        raise AssertionError("a closed object has no handle")

    def _wait_in_slices(self, attempt: Attempt[T], timeout: float | None) -> T:
        """For a call that goes on where it left off. A timeout raises the error of the last slice."""
        deadline = Deadline(timeout)
        while True:
            try:
                return attempt(next(slices(deadline.left())))
            except Cancelled:
                pass
            except Timeout:
                if not deadline.left():
                    raise

    def _wait_whole(self, attempt: Attempt[T], timeout: float | None, *, quick: bool = True) -> T:
        """For a call that starts afresh each time. A `quick` call first gets one slice, to save a thread."""
        deadline = Deadline(timeout)
        if threading.current_thread() is not threading.main_thread():
            return _WholeWait(attempt, deadline).run_here()
        if quick and deadline.left() > 2 * SLICE_SECONDS:
            with contextlib.suppress(Cancelled, Timeout):
                return attempt(_arguments.timeout_ms(SLICE_SECONDS))
        return _WholeWait(attempt, deadline).run_on_thread(self._cancel)

    def _cancel(self) -> None:
        invoke(f"{self._kind}_cancel", self._handle, allow=(Code.HANDLE,))

    def _destroyer(self) -> Finalizer:
        """An object that destroys the handle when the last reference to it is dropped."""
        return Finalizer(functools.partial(unchecked(f"{self._kind}_destroy"), self._handle, None))
