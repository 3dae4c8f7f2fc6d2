"""The action engine, for a transport of one's own."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from . import _abi, _arguments, _logs, _report
from ._abi import Code
from ._errors import BusyError
from ._library import invoke
from ._lifetime import SLICE_SECONDS, Closable, OwnThread
from ._report import Report

_DEFAULT_LIMIT_MS = 180_000
_SN_MASK = 0xFFFF


class Message(NamedTuple):
    """What a transport is to carry to one rank. The reply must quote `serial`."""

    rank: int
    serial: int
    name: str
    payload: bytes


@dataclass
class _Run:
    serial: int
    name: str
    payloads: list[bytes]  # By group.
    cancelled: bool = False
    running: bool = False  # Changes under the engine's lock.
    thread: threading.Thread | None = None
    outcome: Report | Exception | None = None
    # Not Thread.join: before Python 3.13, Ctrl-C in that marks a running thread as ended.
    ended: threading.Event = field(default_factory=threading.Event)


class Engine(Closable):
    """Runs one action at a time through your `send`, and takes the replies from any thread."""

    _kind = "engine"

    def __init__(
        self,
        world_size: int,
        send: Callable[[Message], object],
        *,
        policy: str | None = None,
        timeout: float | None = None,
        confirms: bool = False,
    ) -> None:
        """`send` runs on a background thread, and refuses a message by raising an exception.

        A message counts as sent when `send` returns or, with `confirms`, when you call `confirm`.
        """
        self.world_size = _arguments.integer("world_size", world_size, 1, _abi.MAX_WORLD)
        if not callable(send):
            raise _arguments.wrong_type("send", "a function", send)
        self._send = send
        self._confirms = _arguments.flag("confirms", confirms)
        self._run = _Run(0, "", [])
        self._lock = threading.RLock()  # A signal handler may close the engine inside `call`.
        op = _abi.Op(name=b"action", limit_ms=_arguments.limit_ms("timeout", timeout) or _DEFAULT_LIMIT_MS)
        protocol = _abi.Protocol(ops=ctypes.pointer(op), op_count=1)
        super().__init__(
            _abi.EngineConfig(
                protocol=ctypes.pointer(protocol), policy=_arguments.policy(policy), **_logs.config_fields()
            )
        )
        self._callback = _abi.Send(self._offer)
        invoke("engine_initialize", self._handle, self._callback, None, self.world_size)

    def call(
        self,
        name: str,
        payload: _arguments.Payload = b"",
        *,
        ranks: Iterable[int] | None = None,
        timeout: float | None = None,
        policy: str | None = None,
        retries: int = 0,
        reply: bool = True,
    ) -> Report:
        """As `Controller.call`. Silent ranks get `retries` more rounds. Without `reply`, sent is ok."""
        self._live()
        _arguments.text("the action's name", name)
        groups = _arguments.groups(payload, ranks, self.world_size)
        action = _abi.Action(
            groups=_arguments.array(_abi.Group, [self._group(*each) for each in enumerate(groups)]),
            group_count=len(groups),
            limit_ms=_arguments.limit_ms("timeout", timeout),
            policy=_arguments.policy(policy),
            retries=_arguments.integer("retries", retries, 0, 2**32 - 1),
            no_reply=not _arguments.flag("reply", reply),
        )
        run = _Run(0, name, [group.payload for group in groups])
        try:
            with self._lock:
                if self._run.running:
                    raise BusyError("an action is running")
                run.serial = self._run.serial + 1
                action.sn, self._run = run.serial & _SN_MASK, run
                OwnThread("engine", lambda: self._process(action, run))
                run.running = True
            while not run.ended.wait(SLICE_SECONDS):
                pass
        except BaseException:
            if self._run is run:
                self._stop(run)
            raise
        if isinstance(run.outcome, Exception):
            raise run.outcome
        assert run.outcome is not None
        return run.outcome

    def _group(self, index: int, group: _arguments.Group) -> _abi.Group:
        ranks = group.ranks or list(range(self.world_size))
        return _abi.Group(ranks=_arguments.array(ctypes.c_int32, ranks), rank_count=len(ranks), tag=index)

    def _process(self, action: _abi.Action, run: _Run) -> None:
        with self._lock:
            if not run.running:  # Ctrl-C came while this thread was being started.
                return
            run.thread = threading.current_thread()
        try:
            report = ctypes.c_void_p()
            invoke("engine_process", self._handle, action, report, allow=(Code.FAILED, Code.CANCELLED))
            run.outcome = _report.take(report, name=run.name)
        except Exception as cause:
            run.outcome = cause
        with self._lock:
            run.running, run.payloads = False, []
        if self._closed:
            self._destroy()
        run.ended.set()

    def _offer(self, _user: int, pointer: Any) -> int:
        offer, run, refused = pointer.contents, self._run, False
        for index in range(offer.count):
            if run.cancelled:  # The cancel may have come before the action had begun.
                invoke("engine_cancel", self._handle, allow=(Code.STATE, Code.HANDLE))
                return True
            if (rank := offer.ranks[index]) == _abi.TAKEN:
                continue
            try:
                self._send(Message(rank, run.serial, run.name, run.payloads[offer.tag or 0]))
            except BaseException as cause:
                _logs.logger.warning("cannot send %r to rank %d: %r", run.name, rank, cause)
                refused = True
                continue
            offer.ranks[index] = _abi.TAKEN
            if not self._confirms:
                self._confirm(rank, run.serial, _abi.SENT)
        return refused

    def confirm(self, rank: int, serial: int, sent: bool = True) -> None:
        """Says that a message has left, or never will."""
        self._live()
        result = _abi.SENT if _arguments.flag("sent", sent) else _abi.LINK_BROKEN
        rank = _arguments.rank(rank, self.world_size)
        if self._is_current(serial):
            self._confirm(rank, serial, result)

    def _confirm(self, rank: int, serial: int, result: int) -> None:
        context = _abi.Context(rank, serial & _SN_MASK)
        size = ctypes.sizeof(context)
        invoke(
            "engine_handle_callback", self._handle, result, ctypes.byref(context), size, allow=(Code.STALE,)
        )

    def reply(
        self, rank: int, serial: int, data: _arguments.Bytes = b"", *, status: int = 0, error: str = ""
    ) -> bool:
        """Hands over a rank's answer, which a status or an error makes a failure. False if it is late."""
        handle, data, text = self._live(), _arguments.data("data", data), _arguments.prose("error", error)
        answer = _abi.Reply(
            rank=_arguments.rank(rank, self.world_size),
            status=_arguments.integer("status", status, 0, 2**31 - 1) or bool(text),
            data=data,
            data_size=len(data),
            error_text=text,
            error_text_size=len(text),
        )
        if not self._is_current(serial):
            return False
        answer.sn = serial & _SN_MASK
        return not invoke("engine_record_reply", handle, answer, allow=(Code.STALE,))

    def _is_current(self, serial: int) -> bool:
        run = self._run
        return _arguments.integer("serial", serial, 0, 2**64 - 1) == run.serial and run.running

    def declare_lost(self, rank: int) -> None:
        """This action and later ones neither send to the rank nor wait for it."""
        invoke("engine_declare_lost", self._live(), _arguments.rank(rank, self.world_size))

    def declare_back(self, rank: int) -> None:
        """Takes a lost rank back, from the next action on."""
        invoke("engine_declare_back", self._live(), _arguments.rank(rank, self.world_size))

    def report(self) -> Report | None:
        """The report of the running action, or else of the last one."""
        report = ctypes.c_void_p()
        none_yet = invoke("engine_report", self._live(), report, allow=(Code.STATE,))
        return None if none_yet else _report.take(report, name=self._run.name)

    def cancel(self) -> None:
        """Ends the running action, if there is one, as soon as `send` has returned."""
        self._live()
        self._stop(self._run)

    def _stop(self, run: _Run) -> None:
        run.cancelled = True
        invoke("engine_cancel", self._handle, allow=(Code.STATE, Code.HANDLE))
        if run.running and run.thread is not threading.current_thread():
            run.ended.wait(SLICE_SECONDS / 2)

    def _release(self) -> None:
        """Destroying would wait for a `send` that hangs, so a running action's thread is left to do it."""
        self._stop(self._run)
        with self._lock:
            if not self._run.running:
                self._destroy()
