"""Owns the library's RPC server, and dispatches the requests and responses that it receives."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import threading
import time
from collections.abc import Iterator
from typing import Callable, NamedTuple

from .. import _abi, _arguments
from .._abi import Code
from .._endpoint import Endpoint
from .._errors import ClosedError, StateError
from .._library import invoke
from .._lifetime import SLICE_SECONDS, UNFINISHED, InternalThread, OwnedLock
from ._messages import Callback, Response
from ._pool import Pool

_CALLBACK_TIMEOUT_SECONDS = 2.0
_ENDED = (Code.STATE, Code.HANDLE)

# A service as this module sees it: a function that turns a request into a task for the handler pool.
Accept = Callable[[_abi.RpcMessage], Callable[[], None]]


class _Pending(NamedTuple):
    callback: Callback
    response: Response


class Rank(Endpoint):
    """One thread receives every message. Handlers and callbacks have a pool each, so that neither starves.

    Invariants:

    - Collective calls run one at a time, under `_collective_lock`.
    - Whoever pops an entry of `_pending` runs its callback or raises to the sender. So a callback runs
      exactly once unless `send` raised, even if the server closes meanwhile.
    - The receiving thread has ended before the handle is destroyed.
    """

    _kind = "rpc"

    def __init__(self, config: _abi.RpcConfig, thread_limit: int) -> None:
        self._thread_limit = thread_limit
        self._collective_lock = OwnedLock("another thread is in a collective call")
        self._initialised = 0
        self._services: dict[int, Accept | None] = {}  # By handle. None marks a removed service.
        # The service added last. Its requests can arrive before `_services` has its handle.
        self._newest: Accept | None = None
        self._newest_handle = ctypes.c_uint64()
        self._pending: dict[int, _Pending] = {}  # The calls that await a response, by tag.
        self._tags = itertools.count()
        self._receive_thread: InternalThread | None = None
        self._callbacks: Pool | None = None
        super().__init__(config)

    @property
    def started(self) -> bool:
        return self._receive_thread is not None

    def initialize(self, timeout: float | None) -> None:
        _arguments.timeout_seconds(timeout)
        with self._exclusive_collective():
            if self._receive_thread is None:
                self._receive_thread = InternalThread("rpc", self._receive_loop)
            self._run_collective("initialize", timeout=timeout)
            self._initialised += 1

    def add_service(self, accept: Accept, timeout: float | None) -> int:
        """Returns the new service's handle."""
        with self._exclusive_collective():
            self._newest = accept
            self._run_collective("add_service", self._newest_handle, timeout=timeout)
            handle = self._newest_handle.value
            self._services[handle] = accept
        return handle

    def remove_service(self, handle: int, timeout: float | None) -> None:
        with self._exclusive_collective():
            self._run_collective("remove_service", handle, timeout=timeout, key=handle)
            self._services[handle] = None

    def finalize(self, timeout: float | None) -> None:
        _arguments.timeout_seconds(timeout)
        with self._exclusive_collective():
            try:
                self._run_collective("finalize", timeout=timeout)
            finally:
                if self._initialised == 1:
                    self.close()
            self._initialised -= 1

    def send(self, request: _abi.RpcRequest, callback: Callback, timeout: float | None) -> None:
        request.tag = tag = next(self._tags)
        try:
            # Add the entry before checking that the server is open, so that closing cannot miss it.
            self._pending[tag] = _Pending(callback, Response(request.rank, request.consumer_id))
            invoke("rpc_send_request", self._checked_handle(), request, _arguments.timeout_ms(timeout))
        except BaseException as cause:
            if self._pending.pop(tag, None) or not isinstance(cause, StateError):
                raise

    @contextlib.contextmanager
    def _exclusive_collective(self) -> Iterator[None]:
        self._checked_handle()
        owner = object()
        try:
            self._collective_lock.acquire(owner)
            yield
        finally:
            if self._collective_lock.is_held_by(owner):
                self._collective_lock.release()

    def _receive_loop(self) -> None:
        handlers, callbacks = Pool("handler", self._thread_limit), Pool("callback", self._thread_limit)
        self._callbacks = callbacks
        message = _abi.RpcMessage()
        try:
            while not self._closed:
                code = invoke("rpc_next", self._handle, 1000, message, allow=(*UNFINISHED, *_ENDED))
                if code in _ENDED:
                    break
                if code:
                    continue
                if message.type == _abi.RPC_REQUEST:
                    self._dispatch_request(message, handlers)
                else:
                    self._dispatch_response(message, callbacks)
        finally:
            self._closed = True
            handlers.end(drop_waiting=True)
            for tag in list(self._pending):
                if pending := self._pending.pop(tag, None):
                    callbacks.add(functools.partial(pending.callback, pending.response))
            callbacks.end(drop_waiting=False)

    def _dispatch_request(self, message: _abi.RpcMessage, handlers: Pool) -> None:
        # Read this before `_services`: it changes only after the service that it names is in that dict.
        newest = self._newest
        if accept := self._services.get(message.service, newest):
            task = accept(message)
            if handlers.is_full:
                task = functools.partial(self._serve_unless_withdrawn, message.id, task)
            handlers.add(task)
        else:
            invoke("rpc_fail", self._handle, message.id, b"the service has been removed", allow=_ENDED)

    def _serve_unless_withdrawn(self, id: int, serve: Callable[[], None]) -> None:
        """Runs a request that has waited for a thread, during which its call may have ended."""
        if self.is_withdrawn(id):
            invoke("rpc_fail", self._handle, id, b"the call was withdrawn", allow=_ENDED)
        else:
            serve()

    def is_withdrawn(self, id: int) -> bool:
        """Whether the call of a request has timed out or been cancelled. It is False after the answer."""
        withdrawn = ctypes.c_int32()
        invoke("rpc_is_withdrawn", self._handle, id, withdrawn, allow=_ENDED)
        return bool(withdrawn.value)

    def _dispatch_response(self, message: _abi.RpcMessage, callbacks: Pool) -> None:
        if pending := self._pending.pop(message.tag, None):
            pending.response._fill(message)
            callbacks.add(functools.partial(self._call_back, pending, message.id))
        else:  # Ctrl-C interrupted `send`, which removed the entry.
            self._release_response(message.id)

    def _call_back(self, pending: _Pending, id: int) -> None:
        try:
            pending.callback(pending.response)
        finally:
            self._release_response(id)

    def _release_response(self, id: int) -> None:
        invoke("rpc_release_response", self._handle, id, allow=_ENDED)

    def _checked_handle(self) -> ctypes.c_void_p:
        if self._closed and not self._inherited:
            raise ClosedError("the RPC server is closed")
        return super()._checked_handle()

    def _before_destroy(self) -> None:
        """Ends the receiving thread, because destroying frees the message that it may be copying."""
        while self._receive_thread and self._receive_thread.is_alive():
            invoke("rpc_cancel", self._handle)
            self._receive_thread.join(SLICE_SECONDS)

    def _release(self) -> None:
        super()._release()
        threads = self._callbacks.threads if self._callbacks else []
        # An internal thread could end up waiting for itself.
        if not isinstance(threading.current_thread(), InternalThread):
            deadline = time.monotonic() + _CALLBACK_TIMEOUT_SECONDS
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))
