"""The base class of the bus, the RPC server and the parameter server, which all speak brpc."""

from __future__ import annotations

import ctypes
from typing import Callable

from . import _arguments
from ._future import Future, T
from ._lifetime import LoggingClosable


def no_result(_: bytes) -> None:
    """The `decode` function of work that has no result."""


class Endpoint(LoggingClosable):
    """Starts asynchronous work in the library, and waits for it.

    Each method calls rankcall_KIND_NAME with the handle, `arguments`, the timeout and a future.
    """

    def __init__(self, config: ctypes.Structure) -> None:
        # The (name, key) of each collective call that succeeded just as Ctrl-C interrupted its caller.
        self._unreported_successes: set[object] = set()
        super().__init__(config)

    def _begin(self, future: Future[T], name: str, *arguments: object, timeout: float | None) -> Future[T]:
        """Starts the work of a future that the caller has made."""
        return future._start(
            f"{self._kind}_{name}", self._checked_handle(), *arguments, _arguments.timeout_ms(timeout)
        )

    def _start(
        self, name: str, *arguments: object, timeout: float | None, decode: Callable[[bytes], T]
    ) -> Future[T]:
        """Starts the work, and returns a new future for it."""
        return self._begin(Future(self, decode), name, *arguments, timeout=timeout)

    def _run(self, name: str, *arguments: object, timeout: float | None, decode: Callable[[bytes], T]) -> T:
        """Starts the work and waits for its result. An interruption cancels the work."""
        future = Future(self, decode)
        try:
            self._begin(future, name, *arguments, timeout=timeout)._wait(None)
        except BaseException:
            future._cancel_and_wait()
            raise
        return future.result()

    def _run_collective(
        self, name: str, *arguments: object, timeout: float | None, key: object = None
    ) -> None:
        """As `_run`, for a call that every rank makes.

        After an interruption, the next call with the same `name` and `key` resumes it. If the interrupted
        call had succeeded, that next call returns at once, so this rank does not get one collective ahead of
        the others.
        """
        self._checked_handle()
        if (name, key) in self._unreported_successes:
            self._unreported_successes.remove((name, key))
            return
        future = Future(self, no_result, collective=True)
        try:
            self._begin(future, name, *arguments, timeout=timeout)._wait(None)
        except BaseException:
            if future._cancel_and_wait():
                self._unreported_successes.add((name, key))
            raise
        future.result()
