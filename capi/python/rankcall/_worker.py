"""The worker, which runs the controller's actions on one rank."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import inspect
import math
import threading
import time
import traceback
from ctypes import c_size_t, c_uint64
from typing import Any, Callable, Optional, TypeVar

from . import _abi, _arguments, _environment, _logs, _stacks, _tls
from ._abi import Code
from ._errors import ArgumentError, StateError, Timeout
from ._handler_threads import HandlerThreads
from ._library import invoke, unchecked
from ._lifetime import InternalThread, LoggingClosable, slices
from ._request import Request

Handler = Callable[[bytes], Optional[_arguments.Bytes]]
_Handler = TypeVar("_Handler", bound=Handler)
# A request that has been taken: its serial, name, call's id, handler and payload.
_Taken = tuple[int, bytes, bytes, Handler, bytes]

# The phase with which a loop marks the time in which it waits for other ranks.
WAIT_PHASE: str = _abi.WAIT_PHASE

# How long closing waits for running handlers. A handler that tells the program to stop must still get its
# reply out, although the program closes the worker at once.
_HANDLER_TIMEOUT_SECONDS = 1.0

# A call of this type keeps the GIL. Otherwise another thread could take it after the library has let a
# handler begin, and hold it until long after the action has ended.
_BeginRequest = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, c_uint64, ctypes.c_void_p)


class Worker(LoggingClosable):
    """Stays joined to a controller, and runs each action once. Any thread may use it.

    The library does the heartbeats, reconnects and decides when a handler may begin, all without the GIL.
    This class only runs handlers. Until the worker is closed, every request gets exactly one reply, also if
    its handler raises or may not begin. A name is in `_handlers` before the library is told of it, so every
    request finds a handler.
    """

    _kind = "worker"

    def __init__(
        self,
        rank: int,
        connect: str,
        *,
        job: str | None = None,
        tls: _tls.TLS | str | None = None,
        insecure: bool = False,
    ) -> None:
        """`connect` is the controller's HOST:PORT, and after commas those of its standbys.

        Beyond loopback it needs `tls` or `insecure`.
        """
        self.rank = _arguments.rank(rank)
        self._handlers: dict[bytes, tuple[Handler, bool]] = {}  # By name: the handler, and its `at_poll`.
        self._poll_queue: collections.deque[_Taken] = collections.deque()  # What waits for `poll`.
        self._threads_in_handlers: list[threading.Thread] = []
        self._threads: HandlerThreads | None = None
        self._running: dict[threading.Thread, _Taken] = {}  # The request whose handler each thread is in.
        self._begin = ctypes.cast(unchecked("worker_begin_request"), _BeginRequest)  # type: ignore[arg-type]
        self._reply = unchecked("worker_reply")
        super().__init__(
            _abi.WorkerConfig(
                rank=self.rank,
                connect=_arguments.text("connect", connect),
                job=_arguments.optional_text("job", job),
                tls=_tls.pointer_to(tls),
                insecure=_arguments.flag("insecure", insecure),
                defer_begin=1,
                **_logs.config_fields(),
            )
        )
        self.on(_stacks.ACTION)(lambda _: _stacks.dump(self._threads_in_handlers))

    @classmethod
    def from_env(cls, connect: str | None = None, **options: Any) -> Worker:
        """A worker with the rank that the innermost launcher gave this process.

        Without `connect` it takes RANKCALL_CONNECT, or else port 29600 at MASTER_ADDR's host.
        """
        return cls(_environment.rank(), _environment.controller() if connect is None else connect, **options)

    def on(self, name: str, *, at_poll: bool = False) -> Callable[[_Handler], _Handler]:
        """A decorator that makes a function the handler of `name`, in place of any other.

        It is given the payload, and returns bytes for the report, or None. An exception fails this rank. It
        runs on a background thread or, with `at_poll`, inside `poll`. It does not begin once its action has
        ended, nor while an earlier run of the same name is going on.
        """
        encoded = _arguments.text('the name in @worker.on("name")', name)
        _arguments.flag("at_poll", at_poll)
        if name.startswith("mindio."):
            raise ArgumentError(f"{name!r} stands for one of MindIO's ops, which only Go and C can handle")

        def register(handler: _Handler) -> _Handler:
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise TypeError(f"a handler must be a plain function, not {handler!r}")
            self._handlers[encoded] = (handler, at_poll)
            invoke("worker_handle", self._checked_handle(), encoded)
            return handler

        return register

    def handle_with_signal(self, name: str, signal: int, *, output: int | None = None) -> None:
        """Has the library answer `name` by sending a signal to the main thread, in place of any handler.

        That works while another thread holds the GIL. `output` is the reading end of a pipe. The reply is
        then what the signal's handler writes to the pipe, as one of `faulthandler.register` does.
        """
        invoke(
            "worker_handle_with_signal",
            self._checked_handle(),
            _arguments.text("name", name),
            _arguments.integer("signal", signal, 1, 64),
            -1 if output is None else _arguments.integer("output", output, 0, 2**31 - 1),
        )

    def start(self) -> Worker:
        """Begins to join the controller in the background, and returns this worker."""
        invoke("worker_start", self._checked_handle())
        self._threads = HandlerThreads(self._serve)
        return self

    def wait_joined(self, timeout: float | None = None) -> None:
        """Returns once the controller has accepted this worker, or raises Timeout or RefusedError."""
        self._checked_handle()
        if self._threads is None:
            raise StateError("the worker has not been started")
        why = Timeout("not joined")
        for ms in slices(timeout):
            try:
                if not invoke("worker_wait_joined", self._checked_handle(), ms, allow=(Code.CANCELLED,)):
                    return
            except Timeout as cause:
                why = cause
        raise why

    def poll(self) -> int:
        """Runs the `at_poll` handlers that are due, and returns how many. Cheap enough for every step."""
        if self._closed or self._inherited:
            self._checked_handle()
        ran = 0
        while self._poll_queue:
            try:
                request = self._poll_queue.popleft()
            except IndexError:  # Another thread polls too.
                break
            ran += self._run(threading.current_thread(), request)
        return ran

    def current_request(self) -> Request:
        """For a handler: the action that it is running, with the call's id and whether it is cancelled."""
        taken = self._running.get(threading.current_thread())
        if taken is None:
            raise StateError("this thread is not running one of this worker's handlers")
        serial, name, call_id, _, _ = taken
        return Request(self._handle, serial, name.decode(), call_id.decode(errors="replace") or None)

    def set_progress(self, step: int, phase: str = "", *, limit: float | None = None) -> None:
        """Records where the training loop is. The next heartbeat carries it to the controller.

        `limit`, which may be `math.inf`, is how long the loop may stand still from now on. Until the next
        call it takes the place of the controller's `progress_limit`, also for the ranks that wait.

        A loop that marks its waits for other ranks with the phase `WAIT_PHASE` has its stragglers named.
        """
        step = _arguments.integer("step", step, 0, 2**63 - 1)
        place = (self._checked_handle(), step, _arguments.text("phase", phase))
        if limit is None:
            invoke("worker_set_progress", *place)
        else:
            limit_ms = -1 if limit == math.inf else _arguments.limit_ms("limit", limit)
            invoke("worker_set_progress_with_limit", *place, limit_ms)

    def raise_fault(self, text: str) -> None:
        """Tells the controller that this rank is in trouble, now or as soon as it has joined.

        It waits up to a second for the fault to be sent, so the process may exit straight afterwards.
        """
        invoke("worker_raise_fault", self._checked_handle(), _arguments.error_text("the fault", text))

    def _serve(self, threads: HandlerThreads) -> None:
        """Receives requests, and runs each or queues it for `poll`, until another thread takes over."""
        thread, request = threading.current_thread(), _abi.Request()
        take = unchecked("worker_next_request")
        arguments = (self._handle, ctypes.c_int64(-1), ctypes.byref(request), None)
        while not self._closed:
            if code := take(*arguments):
                if code == Code.CANCELLED:
                    continue
                return  # The library has logged why, and wait_joined raises it.
            serial, name, payload = request.id, request.name, request.payload[: request.payload_size]
            call_id = request.call_id
            if self._closed:
                return  # Closing may have freed the request's memory while it was being copied.
            handler, at_poll = self._handlers[name]
            if at_poll:
                self._discard_poll_queue()
                self._poll_queue.append((serial, name, call_id, handler, payload))
            else:
                threads.begin_handler(serial)
                self._run(thread, (serial, name, call_id, handler, payload))
                if not threads.end_handler(serial, False):
                    return
            del payload  # Do not hold a large payload during the next wait.

    def _discard_poll_queue(self) -> None:
        """Frees the requests that a hung loop has left. A newer request shows that none of them may begin."""
        with contextlib.suppress(IndexError):
            while True:
                self._discard(self._poll_queue.popleft()[0])

    def _discard(self, serial: int) -> None:
        self._reply(self._handle, c_uint64(serial), 1, None, c_size_t(0), None)

    def _run(self, thread: threading.Thread, request: _Taken) -> bool:
        """Runs a request's handler unless its action has ended, and returns whether it ran."""
        serial, name, _, handler, payload = request
        outer = self._running.get(thread)  # A handler may call `poll`.
        self._threads_in_handlers.append(thread)
        try:
            if self._begin(self._handle, serial, None):
                self._discard(serial)
                return False
            self._running[thread] = request
            result = handler(payload)
            if type(result) is not bytes or len(result) > _abi.MAX_PAYLOAD:
                result = b"" if result is None else _arguments.data("a handler's result", result)
            # The result is ignored: a reply fails only once the worker is closed.
            self._reply(self._handle, c_uint64(serial), 0, result, c_size_t(len(result)), None)
        except BaseException as cause:
            text = "".join(traceback.format_exception_only(type(cause), cause)).strip()
            error = _arguments.error_text("the error", text)
            self._reply(self._handle, c_uint64(serial), 1, error, c_size_t(len(error)), None)
            if not isinstance(thread, InternalThread) and not isinstance(cause, Exception):
                raise  # Ctrl-C and sys.exit are meant for the loop that polls.
            _logs.logger.exception("the handler of %r failed on rank %d", name.decode(), self.rank)
        finally:
            self._running.pop(thread, None)
            if outer:
                self._running[thread] = outer
            self._threads_in_handlers.remove(thread)
        return True

    def _close_would_deadlock(self) -> bool:
        return threading.current_thread() in self._threads_in_handlers or super()._close_would_deadlock()

    def _before_destroy(self) -> None:
        if self._threads:
            self._threads.end()
        deadline = time.monotonic() + _HANDLER_TIMEOUT_SECONDS
        while self._threads_in_handlers and time.monotonic() < deadline:
            time.sleep(0.002)
        self._poll_queue.clear()
