"""One rank's end."""

from __future__ import annotations

import collections
import ctypes
import inspect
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
from ._lifetime import OwnThread, Service, slices

Handler = Callable[[bytes], Optional[_arguments.Bytes]]
_Handler = TypeVar("_Handler", bound=Handler)

# How long closing waits for handlers. One that tells the program to stop races with the close that follows.
_FAREWELL_SECONDS = 1.0


class Worker(Service):
    """Stays joined to a controller, and runs each action once. Any thread may use it.

    Heartbeats and reconnection need no GIL.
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
        self._handlers: dict[bytes, tuple[Handler, bool]] = {}  # With whether it waits for `poll`.
        self._due: collections.deque[tuple[int, bytes, Handler, bytes]] = collections.deque()  # For `poll`.
        self._running: list[threading.Thread] = []  # Those that are in a handler.
        self._threads: HandlerThreads | None = None
        self._reply = unchecked("worker_reply")
        super().__init__(
            _abi.WorkerConfig(
                rank=self.rank,
                connect=_arguments.text("connect", connect),
                job=_arguments.optional_text("job", job),
                tls=_tls.pointer_to(tls),
                insecure=_arguments.flag("insecure", insecure),
                **_logs.config_fields(),
            )
        )
        self.on(_stacks.ACTION)(lambda _: _stacks.dump(self._running))

    @classmethod
    def from_env(cls, connect: str | None = None, **options: Any) -> Worker:
        """A worker with the rank that torchrun or Slurm gave this process.

        Without `connect` it takes RANKCALL_CONNECT, or else port 29600 at MASTER_ADDR.
        """
        return cls(_environment.rank(), _environment.controller() if connect is None else connect, **options)

    def on(self, name: str, *, at_poll: bool = False) -> Callable[[_Handler], _Handler]:
        """A decorator that makes a function the handler of `name`, in place of any other.

        It is given the payload, and returns bytes for the report, or None. An exception fails this rank. It
        runs on a background thread or, with `at_poll`, inside `poll`.
        """
        encoded = _arguments.text('the name in @worker.on("name")', name)
        _arguments.flag("at_poll", at_poll)
        if name.startswith("mindio."):
            raise ArgumentError(f"{name!r} stands for one of MindIO's ops, which only Go and C can handle")

        def register(handler: _Handler) -> _Handler:
            if not callable(handler) or inspect.iscoroutinefunction(handler):
                raise TypeError(f"a handler must be a plain function, not {handler!r}")
            self._handlers[encoded] = (handler, at_poll)
            invoke("worker_handle", self._live(), encoded)
            return handler

        return register

    def start(self) -> Worker:
        """Joins in the background."""
        invoke("worker_start", self._live())
        self._threads = HandlerThreads(self._serve)
        return self

    def wait_joined(self, timeout: float | None = None) -> None:
        """Returns once the controller has accepted this worker, or raises Timeout or RefusedError."""
        if self._live() and self._threads is None:
            raise StateError("the worker has not been started")
        why = Timeout("not joined")
        for ms in slices(timeout):
            try:
                if not invoke("worker_wait_joined", self._live(), ms, allow=(Code.CANCELLED,)):
                    return
            except Timeout as cause:
                why = cause
        raise why

    def poll(self) -> int:
        """Runs the `at_poll` handlers that are due, and returns how many. Cheap enough for every step."""
        if self._closed or self._inherited:
            self._live()
        ran = 0
        while self._due:
            try:
                request = self._due.popleft()
            except IndexError:  # Another thread polls too.
                break
            self._run(threading.current_thread(), *request)
            ran += 1
        return ran

    def set_progress(self, step: int, phase: str = "") -> None:
        """Says where the training loop is. The next heartbeat carries it."""
        step = _arguments.integer("step", step, 0, 2**63 - 1)
        invoke("worker_set_progress", self._live(), step, _arguments.text("phase", phase))

    def raise_fault(self, text: str) -> None:
        """Tells the controller that this rank is in trouble, now or as soon as it has joined."""
        invoke("worker_raise_fault", self._live(), _arguments.prose("the fault", text))

    def _serve(self, threads: HandlerThreads) -> None:
        """Takes requests, and runs them or queues them for `poll`."""
        thread, request = threading.current_thread(), _abi.Request()
        take = unchecked("worker_next_request")
        arguments = (self._handle, ctypes.c_int64(-1), ctypes.byref(request), None)
        while not self._closed:
            if code := take(*arguments):
                if code == Code.CANCELLED:
                    continue
                return  # The library has logged why, and wait_joined raises it.
            serial, name, payload = request.id, request.name, request.payload[: request.payload_size]
            if self._closed:
                return  # The request's memory may have gone while it was copied.
            handler, at_poll = self._handlers[name]
            if at_poll:
                self._due.append((serial, name, handler, payload))
            else:
                threads.step_away(serial)
                self._run(thread, serial, name, handler, payload)
                if not threads.come_back(serial, False):
                    return
            del payload  # It may be large, and the next wait long.

    def _run(
        self, thread: threading.Thread, serial: int, name: bytes, handler: Handler, payload: bytes
    ) -> None:
        self._running.append(thread)
        try:
            result = handler(payload)
            if type(result) is not bytes or len(result) > _abi.MAX_PAYLOAD:
                result = b"" if result is None else _arguments.data("a handler's result", result)
            # This fails only once the worker is closed, and then nobody is left to tell.
            self._reply(self._handle, c_uint64(serial), 0, result, c_size_t(len(result)), None)
        except BaseException as cause:
            text = "".join(traceback.format_exception_only(type(cause), cause)).strip()
            error = _arguments.prose("the error", text)
            self._reply(self._handle, c_uint64(serial), 1, error, c_size_t(len(error)), None)
            if not isinstance(thread, OwnThread) and not isinstance(cause, Exception):
                raise  # Ctrl-C and sys.exit are meant for the loop that polls.
            _logs.logger.exception("the handler of %r failed on rank %d", name.decode(), self.rank)
        finally:
            self._running.remove(thread)

    def _holds_up_closing(self) -> bool:
        return threading.current_thread() in self._running or super()._holds_up_closing()

    def _wind_down(self) -> None:
        if self._threads:
            self._threads.end()
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while self._running and time.monotonic() < deadline:
            time.sleep(0.002)
        self._due.clear()
