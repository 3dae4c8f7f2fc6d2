"""Futures for the asynchronous work that the library does with peers."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, Callable, Generic, NamedTuple, TypeVar

from . import _abi, _library
from ._abi import Code
from ._errors import Cancelled, ClosedError, Error, HandlerError, MissingRanks, PeerError, Timeout
from ._library import invoke, unchecked
from ._lifetime import Closable, slices
from ._memory import Finalizer

T = TypeVar("T")

_EXCEPTIONS: dict[int, type[Error]] = {
    Code.FAILED: HandlerError,
    Code.CANCELLED: Cancelled,
    Code.PEER: PeerError,
}


def failure(
    code: int, message: bytes, ranks: Sequence[int], brpc_code: int, collective: bool = False
) -> Error:
    """Makes the exception for work that has failed."""
    text = message.decode(errors="replace")
    if collective and code == Code.TIMEOUT:
        error: Error = MissingRanks(text)
    else:
        error = (_EXCEPTIONS.get(code) or _library.EXCEPTIONS.get(code, Error))(text)
    error.ranks, error.brpc_code = list(ranks), brpc_code
    return error


class _Result(NamedTuple):
    value: Any
    error: Exception | None


class _Handle(NamedTuple):
    """The library's future. It is freed with its last reference, so never while a thread is reading it."""

    pointer: ctypes.c_void_p
    finalizer: Finalizer


class Future(Generic[T]):
    """Work that has been started. Any thread may use it. Dropping it cancels only a pull.

    `_handle` becomes None only after a result has been added to `_results`. Threads that wait at the same
    time may each add a result, and `result` reports the first.
    """

    def __init__(
        self, owner: Closable, decode: Callable[[bytes], T], collective: bool = False, output: object = None
    ) -> None:
        """Only the package makes futures. `decode` turns the bytes of a success into the result.

        `output` owns the memory that the work writes to, if any. Such work ends when its future is dropped.
        """
        self._owner, self._decode, self._collective = owner, decode, collective
        self._results: list[_Result] = []  # Only the first entry counts.
        pointer = ctypes.c_void_p()
        free = functools.partial(unchecked("future_free"), pointer, None)
        if output is not None:
            # The library may write to the output until future_free returns. Attaching the output to `free`
            # keeps it alive until then.
            vars(free)["output"] = output
        self._handle: _Handle | None = _Handle(pointer, Finalizer(free))

    def result(self, timeout: float | None = None) -> T:
        """Returns the result, or raises the failure. If `timeout` passes first, the work goes on."""
        if not self._wait(timeout):
            raise Timeout("the work has not ended yet")
        result = self._results[0]
        if result.error is not None:
            raise result.error.with_traceback(None)
        value: T = result.value
        return value

    def done(self) -> bool:
        return self._poll(0)

    def cancel(self) -> None:
        """Ends the work soon with Cancelled, unless it ends first.

        A bus's message is then withdrawn. Any other request that has been sent may still run.
        """
        if handle := self._handle:
            invoke("future_cancel", handle.pointer)

    def __reduce__(self) -> str:
        raise TypeError("a Future cannot be pickled or copied")

    def _start(self, name: str, *arguments: object) -> Future[T]:
        """Calls the function that starts the work, passing this future after `arguments`."""
        assert self._handle
        invoke(name, *arguments, self._handle.pointer)
        return self

    def _cancel_and_wait(self) -> bool:
        """Cancels the work, if it was started, and returns whether it succeeded nevertheless."""
        if self._handle and not self._handle.pointer:
            return False
        self.cancel()
        return self._wait(None) and self._results[0].error is None

    def _wait(self, timeout: float | None) -> bool:
        return any(map(self._poll, slices(timeout)))

    def _poll(self, timeout_ms: int) -> bool:
        """Waits once in the library, and returns whether the work has ended and its result is stored."""
        handle = self._handle
        if handle is None:
            return True
        outcome, error = _abi.Outcome(), _abi.Error()
        code = unchecked("future_wait")(
            handle.pointer, ctypes.c_int64(timeout_ms), ctypes.byref(outcome), ctypes.byref(error)
        )
        if code == Code.PENDING:
            return False
        if code == Code.FORKED:
            raise _library.exception(error)
        if code:
            self._results.append(_Result(None, self._failure(error, outcome)))
        else:
            data = ctypes.string_at(outcome.data or 0, outcome.size)
            try:
                self._results.append(_Result(self._decode(data), None))
            except Exception as cause:
                self._results.append(_Result(None, cause))
        self._handle = None
        del handle  # A stored traceback may keep this frame alive, and must not keep the handle.
        return True

    def _failure(self, error: _abi.Error, outcome: _abi.Outcome) -> Error:
        if error.code == Code.STATE and self._owner.closed and not outcome.peer_count:
            return ClosedError(error.message.decode(errors="replace"))
        ranks = outcome.peers[: outcome.peer_count]
        return failure(error.code, error.message, ranks, outcome.brpc_code, self._collective)


class TrackedFuture(Future[None]):
    """The future of work whose failure the library reports elsewhere, unless `result` has reported it."""

    def done(self) -> bool:
        """It leaves the result in the library, which would otherwise count it as reported."""
        handle = self._handle
        return handle is None or invoke("future_poll", handle.pointer, allow=(Code.PENDING,)) != Code.PENDING
