"""One rank's end."""

from __future__ import annotations

import collections
import ctypes
import functools
import inspect
import threading
import time
import traceback
from typing import Any, Callable, NamedTuple, Optional, TypeVar

from . import _abi, _arguments, _environment, _logs, _stacks, _tls
from ._abi import Code
from ._errors import ArgumentError, StateError, Timeout
from ._handler_threads import HandlerThreads, Task
from ._library import invoke
from ._lifetime import OwnThread, Service, slices

Handler = Callable[[bytes], Optional[_arguments.Bytes]]
_Handler = TypeVar("_Handler", bound=Handler)

# How long closing waits for handlers. One that tells the program to stop races with the close that follows.
_FAREWELL_SECONDS = 1.0
_NO_REQUEST = (Code.CANCELLED, Code.HANDLE, Code.REFUSED, Code.ARGUMENT)


class _Registration(NamedTuple):
    handler: Handler
    at_poll: bool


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
        """`connect` is the controller's HOST:PORT. Beyond loopback it needs `tls` or `insecure`."""
        self.rank = _arguments.rank(rank)
        self._handlers: dict[str, _Registration] = {}
        self._due: collections.deque[Task] = collections.deque()  # For the next poll.
        self._running: list[threading.Thread] = []  # Those that are in a handler.
        self._threads: HandlerThreads | None = None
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
            self._handlers[name] = _Registration(handler, at_poll)
            invoke("worker_handle", self._live(), encoded)
            return handler

        return register

    def start(self) -> Worker:
        """Joins in the background."""
        invoke("worker_start", self._live())
        self._threads = HandlerThreads(self._take)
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
                task = self._due.popleft()
            except IndexError:  # Another thread polls too.
                break
            task()
            ran += 1
        return ran

    def set_progress(self, step: int, phase: str = "") -> None:
        """Says where the training loop is. The next heartbeat carries it."""
        step = _arguments.integer("step", step, 0, 2**63 - 1)
        invoke("worker_set_progress", self._live(), step, _arguments.text("phase", phase))

    def raise_fault(self, text: str) -> None:
        """Tells the controller that this rank is in trouble, now or as soon as it has joined."""
        invoke("worker_raise_fault", self._live(), _arguments.prose("the fault", text))

    def _take(self) -> Task | None:
        """The next task for a background thread. Those for `poll` are queued on the way."""
        request = _abi.Request()
        while not self._closed:
            code = invoke("worker_next_request", self._handle, -1, request, allow=_NO_REQUEST)
            if code == Code.CANCELLED:
                continue
            if code:
                break  # The library has logged why, and wait_joined raises it.
            name, payload = request.name.decode(), ctypes.string_at(request.payload, request.payload_size)
            if self._closed:
                break  # The request's memory may have gone while it was copied.
            handler, at_poll = self._handlers[name]
            task = functools.partial(self._run, request.id, name, handler, payload)
            if not at_poll:
                return task
            self._due.append(task)
        return None

    def _run(self, request: int, name: str, handler: Handler, payload: bytes) -> None:
        thread = threading.current_thread()
        self._running.append(thread)
        try:
            result = handler(payload)
            self._reply(request, 0, b"" if result is None else _arguments.data("a handler's result", result))
        except BaseException as cause:
            text = "".join(traceback.format_exception_only(type(cause), cause)).strip()
            self._reply(request, 1, _arguments.prose("the error", text))
            if not isinstance(thread, OwnThread) and not isinstance(cause, Exception):
                raise  # Ctrl-C and sys.exit are meant for the loop that polls.
            _logs.logger.exception("the handler of %r failed on rank %d", name, self.rank)
        finally:
            self._running.remove(thread)

    def _reply(self, request: int, status: int, data: bytes) -> None:
        invoke("worker_reply", self._handle, request, status, data, len(data), allow=_NO_REQUEST)

    def _holds_up_closing(self) -> bool:
        return threading.current_thread() in self._running or super()._holds_up_closing()

    def _wind_down(self) -> None:
        if self._threads:
            self._threads.end()
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while self._running and time.monotonic() < deadline:
            time.sleep(0.002)
        self._due.clear()
