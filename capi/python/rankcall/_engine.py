"""The action engine, for a transport of one's own."""

from __future__ import annotations

import ctypes
import queue
import threading
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple

from . import _abi, _arguments, _logs, _report_reader
from ._abi import Code
from ._errors import ArgumentError, ClosedError
from ._library import invoke
from ._lifetime import SLICE_SECONDS, Closable, OwnThread, Turn
from ._report import Report

_DEFAULT_LIMIT_MS = 180_000
_SN_MASK = 0xFFFF
_EXIT_EVIDENCE = {"unknown": _abi.EXIT_UNKNOWN, "likely": _abi.EXIT_LIKELY, "certain": _abi.EXIT_CERTAIN}


class Message(NamedTuple):
    """What a transport is to carry to one rank. The reply must quote `serial`."""

    rank: int
    serial: int
    name: str
    payload: bytes


class _Run:
    def __init__(self, action: _abi.Action, name: str, payloads: list[bytes]) -> None:
        self.action, self.name = action, name
        self.payloads = payloads  # By group.
        self.serial = 0
        self.running = True
        self.cancelled = False
        self.abandoned = False  # Nobody waits for its outcome.
        self.outcome: Report | Exception | None = None
        # Not an Event or a join: those are written in Python, and Ctrl-C can leave them broken.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self) -> None:
        self.running, self.payloads = False, []
        self._unfinished.release()

    def wait(self, seconds: float) -> None:
        if self.running and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()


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
        link_grace: float | None = None,
    ) -> None:
        """`send` runs on a background thread, and refuses a message by raising an exception.

        A message counts as sent when `send` returns or, with `confirms`, when you call `confirm`.
        `link_grace` is the most seconds for which a rank whose link is down is awaited.
        """
        self.world_size = _arguments.integer("world_size", world_size, 1, _abi.MAX_WORLD)
        if not callable(send):
            raise _arguments.wrong_type("send", "a function", send)
        self._send = send
        self._confirms = _arguments.flag("confirms", confirms)
        self._link_grace_ms = _arguments.limit_ms("link_grace", link_grace)
        self._run = _Run(_abi.Action(), "", [])
        self._run.finish()
        self._runs: queue.SimpleQueue[_Run | None] = queue.SimpleQueue()
        self._serving = True
        self._turn = Turn()
        op = _abi.Op(name=b"action", limit_ms=_arguments.limit_ms("timeout", timeout) or _DEFAULT_LIMIT_MS)
        protocol = _abi.Protocol(ops=ctypes.pointer(op), op_count=1)
        super().__init__(
            _abi.EngineConfig(
                protocol=ctypes.pointer(protocol), policy=_arguments.policy(policy), **_logs.config_fields()
            )
        )
        self._callback = _abi.Send(self._offer)
        self._thread = OwnThread("engine", self._serve)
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
            link_grace_ms=self._link_grace_ms,
        )
        run = _Run(action, name, [group.payload for group in groups])
        try:
            self._turn.take(run)
            run.serial = self._run.serial + 1
            action.sn, self._run = run.serial & _SN_MASK, run
            self._runs.put(run)
            while run.running and self._serving:
                run.wait(SLICE_SECONDS)
        except BaseException:
            if self._turn.is_held_by(run):
                run.abandoned = True
                self._runs.put(run)  # In case it was not put yet: only the engine's thread ends a turn.
                self._stop(run)
            raise
        if isinstance(run.outcome, Exception):
            raise run.outcome
        if run.outcome is None:
            raise ClosedError("the engine is closed")
        return run.outcome

    def _group(self, index: int, group: _arguments.Group) -> _abi.Group:
        ranks = group.ranks or list(range(self.world_size))
        return _abi.Group(ranks=_arguments.array(ctypes.c_int32, ranks), rank_count=len(ranks), tag=index)

    def _serve(self) -> None:
        """The engine's thread. On the main one, ctypes would swallow a Ctrl-C that came during `send`."""
        try:
            while run := self._runs.get():
                if run.running:
                    run.outcome = None if run.abandoned else self._process(run)
                    self._turn.end()
                    run.finish()
            self._destroy()
        finally:
            self._serving = False

    def _process(self, run: _Run) -> Report | Exception:
        try:
            report = ctypes.c_void_p()
            invoke("engine_process", self._handle, run.action, report, allow=(Code.FAILED, Code.CANCELLED))
            return _report_reader.take(report, name=run.name)
        except Exception as cause:
            return cause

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

    def link_down(self, rank: int, exit: str = "unknown") -> None:
        """The connection to a rank has ended. That its process has exited is unknown, likely or certain.

        The running action keeps offering the rank its message, and counts it as lost after a grace.
        """
        if not isinstance(exit, str) or exit not in _EXIT_EVIDENCE:
            raise ArgumentError(f"exit must be 'unknown', 'likely' or 'certain', not {exit!r}")
        invoke("engine_link_down", self._live(), _arguments.rank(rank, self.world_size), _EXIT_EVIDENCE[exit])

    def link_up(self, rank: int) -> None:
        """A rank has a new connection. If it has not answered the running action, it is sent it again."""
        invoke("engine_link_up", self._live(), _arguments.rank(rank, self.world_size))

    def report(self) -> Report | None:
        """The report of the running action, or else of the last one."""
        report = ctypes.c_void_p()
        none_yet = invoke("engine_report", self._live(), report, allow=(Code.STATE,))
        return None if none_yet else _report_reader.take(report, name=self._run.name)

    def cancel(self) -> None:
        """Ends the running action, if there is one, as soon as `send` has returned."""
        self._live()
        self._stop(self._run)

    def _stop(self, run: _Run) -> None:
        run.cancelled = True
        invoke("engine_cancel", self._handle, allow=(Code.STATE, Code.HANDLE))
        if threading.current_thread() is not self._thread:
            run.wait(SLICE_SECONDS / 2)

    def _release(self) -> None:
        """Destroying would wait for a `send` that hangs, so the engine's thread is left to do it."""
        self._runs.put(None)
        self._stop(self._run)
