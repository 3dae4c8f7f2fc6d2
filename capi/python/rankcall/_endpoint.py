"""What the ends of the systems that speak brpc share: starting work, and waiting for it."""

from __future__ import annotations

import ctypes
from typing import Callable

from . import _arguments
from ._future import Future, T
from ._lifetime import Service


def nothing(_: bytes) -> None:
    """Decodes the outcome of work that has no result."""


class Endpoint(Service):
    """Each method calls rankcall_KIND_NAME with the handle, the arguments, the timeout and a future."""

    def __init__(self, config: ctypes.Structure) -> None:
        self._passed_unseen: set[object] = set()  # Collective calls that succeeded as Ctrl-C came.
        super().__init__(config)

    def _begin(self, future: Future[T], name: str, *arguments: object, timeout: float | None) -> Future[T]:
        return future._start(f"{self._kind}_{name}", self._live(), *arguments, _arguments.work_ms(timeout))

    def _start(
        self, name: str, *arguments: object, timeout: float | None, decode: Callable[[bytes], T]
    ) -> Future[T]:
        return self._begin(Future(self, decode), name, *arguments, timeout=timeout)

    def _run(self, name: str, *arguments: object, timeout: float | None, decode: Callable[[bytes], T]) -> T:
        """Waits for the end. An interruption cancels the work."""
        future = Future(self, decode)
        try:
            self._begin(future, name, *arguments, timeout=timeout)._wait(None)
        except BaseException:
            future._abandon()
            raise
        return future.result()

    def _run_together(self, name: str, *arguments: object, timeout: float | None, of: object = None) -> None:
        """A collective call. After an interruption, one with the same `name` and `of` takes it up again."""
        self._live()
        if (name, of) in self._passed_unseen:
            self._passed_unseen.remove((name, of))
            return
        future = Future(self, nothing, collective=True)
        try:
            self._begin(future, name, *arguments, timeout=timeout)._wait(None)
        except BaseException:
            if future._abandon():
                self._passed_unseen.add((name, of))
            raise
        future.result()
