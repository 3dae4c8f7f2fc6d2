"""The library's server, and the threads that pass on what comes to it."""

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
from .._lifetime import SLICE_SECONDS, UNFINISHED, OwnThread, Turn
from ._messages import Callback, Response
from ._pool import Pool

_LAST_CALLBACKS_SECONDS = 2.0
_ENDED = (Code.STATE, Code.HANDLE)

# A service as this module sees it: a function that turns a request into a task for the handler pool.
Accept = Callable[[_abi.RpcMessage], Callable[[], None]]


class _Pending(NamedTuple):
    callback: Callback
    response: Response


class Rank(Endpoint):
    """One thread takes all that comes. Handlers and callbacks have a pool each, so that neither starves."""

    _kind = "rpc"

    def __init__(self, config: _abi.RpcConfig, thread_limit: int) -> None:
        self._thread_limit = thread_limit
        self._collective = Turn("another thread is in a collective call")
        self._initialised = 0
        self._services: dict[int, Accept | None] = {}  # None for one that has been removed.
        self._newest: Accept | None = None  # Its requests can come before its handle is known here.
        self._newest_handle = ctypes.c_uint64()
        self._pending: dict[int, _Pending] = {}  # Whoever pops one sees to its callback.
        self._tags = itertools.count()
        self._taker: OwnThread | None = None
        self._callbacks: Pool | None = None
        super().__init__(config)

    @property
    def started(self) -> bool:
        return self._taker is not None

    def initialize(self, timeout: float | None) -> None:
        _arguments.patience(timeout)
        with self._alone():
            if self._taker is None:
                self._taker = OwnThread("rpc", self._take_all)
            self._run_together("initialize", timeout=timeout)
            self._initialised += 1

    def add_service(self, accept: Accept, timeout: float | None) -> int:
        """Returns the new service's handle."""
        with self._alone():
            self._newest = accept
            self._run_together("add_service", self._newest_handle, timeout=timeout)
            handle = self._newest_handle.value
            self._services[handle] = accept
        return handle

    def remove_service(self, handle: int, timeout: float | None) -> None:
        with self._alone():
            self._run_together("remove_service", handle, timeout=timeout, of=handle)
            self._services[handle] = None

    def finalize(self, timeout: float | None) -> None:
        _arguments.patience(timeout)
        with self._alone():
            try:
                self._run_together("finalize", timeout=timeout)
            finally:
                if self._initialised == 1:
                    self.close()
            self._initialised -= 1

    def send(self, request: _abi.RpcRequest, callback: Callback, timeout: float | None) -> None:
        request.tag = tag = next(self._tags)
        try:
            # It is listed before the look at whether the server is closed, so that closing cannot miss it.
            self._pending[tag] = _Pending(callback, Response(request.rank, request.consumer_id))
            invoke("rpc_send_request", self._live(), request, _arguments.work_ms(timeout))
        except BaseException as cause:
            if self._pending.pop(tag, None) or not isinstance(cause, StateError):
                raise

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        self._live()
        holder = object()
        try:
            self._collective.take(holder)
            yield
        finally:
            if self._collective.is_held_by(holder):
                self._collective.end()

    def _take_all(self) -> None:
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
                    self._take_request(message, handlers)
                else:
                    self._take_response(message, callbacks)
        finally:
            self._closed = True
            handlers.end(drop_waiting=True)
            for tag in list(self._pending):
                if pending := self._pending.pop(tag, None):
                    callbacks.add(functools.partial(pending.callback, pending.response))
            callbacks.end(drop_waiting=False)

    def _take_request(self, message: _abi.RpcMessage, handlers: Pool) -> None:
        newest = self._newest  # Read first: it moves on only after its service is listed.
        if accept := self._services.get(message.service, newest):
            handlers.add(accept(message))
        else:
            invoke("rpc_fail", self._handle, message.id, b"the service has been removed", allow=_ENDED)

    def _take_response(self, message: _abi.RpcMessage, callbacks: Pool) -> None:
        if pending := self._pending.pop(message.tag, None):
            pending.response._fill(message)
            callbacks.add(functools.partial(self._call_back, pending, message.id))
        else:  # Ctrl-C came as it was being sent.
            self._release_response(message.id)

    def _call_back(self, pending: _Pending, id: int) -> None:
        try:
            pending.callback(pending.response)
        finally:
            self._release_response(id)

    def _release_response(self, id: int) -> None:
        invoke("rpc_release_response", self._handle, id, allow=_ENDED)

    def _live(self) -> ctypes.c_void_p:
        if self._closed and not self._inherited:
            raise ClosedError("the RPC server is closed")
        return super()._live()

    def _wind_down(self) -> None:
        """Destroying frees the message that the taker may be copying."""
        while self._taker and self._taker.is_alive():
            invoke("rpc_cancel", self._handle)
            self._taker.join(SLICE_SECONDS)

    def _release(self) -> None:
        super()._release()
        threads = self._callbacks.threads if self._callbacks else []
        if not isinstance(threading.current_thread(), OwnThread):  # Ours might wait for themselves.
            deadline = time.monotonic() + _LAST_CALLBACKS_SECONDS
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))
