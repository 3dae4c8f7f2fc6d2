"""The action engine, for a program that has its own transport."""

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
from ._lifetime import SLICE_SECONDS, Closable, InternalThread, OwnedLock
from ._report import Report

_DEFAULT_LIMIT_MS = 180_000
_SN_MASK = 0xFFFF
_EXIT_EVIDENCE = {"unknown": _abi.EXIT_UNKNOWN, "likely": _abi.EXIT_LIKELY, "certain": _abi.EXIT_CERTAIN}


class Message(NamedTuple):
    """A message for the transport to carry to one rank. The reply must quote `serial`."""

    rank: int
    serial: int
    name: str
    payload: bytes


class _Run:
    """One call of `Engine.call`, shared between the caller and the engine's thread.

    Only the engine's thread sets `outcome` and calls `finish`, and it does so once. `outcome` is final as
    soon as `running` is false.
    """

    def __init__(self, action: _abi.Action, name: str, payloads: list[bytes]) -> None:
        self.action, self.name = action, name
        self.payloads = payloads  # Indexed by the tag of a group.
        self.serial = 0
        self.running = True
        self.cancelled = False
        self.abandoned = False  # The caller was interrupted and no longer waits for the outcome.
        self.outcome: Report | Exception | None = None
        # Held until the run finishes. An Event or a Thread.join would not do: they are written in Python, and
        # Ctrl-C can leave them in a broken state.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self) -> None:
        self.running, self.payloads = False, []
        self._unfinished.release()

    def wait(self, seconds: float) -> None:
        if self.running and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()


class Engine(Closable):
    """Runs one action at a time through your `send`, and takes the replies from any thread.

    Invariants:

    - Every action, and so every call of `send`, runs on the engine's own thread.
    - A caller acquires `_action_lock`, and only the engine's thread releases it. So an interrupted caller
      cannot start a second action while the first is still ending.
    - `_run` is the latest run. Its serial only grows, and replies that quote another serial are dropped.
    """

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
        self._action_lock = OwnedLock()
        op = _abi.Op(name=b"action", limit_ms=_arguments.limit_ms("timeout", timeout) or _DEFAULT_LIMIT_MS)
        protocol = _abi.Protocol(ops=ctypes.pointer(op), op_count=1)
        super().__init__(
            _abi.EngineConfig(
                protocol=ctypes.pointer(protocol), policy=_arguments.policy(policy), **_logs.config_fields()
            )
        )
        self._callback = _abi.Send(self._offer)
        self._thread = InternalThread("engine", self._serve)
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
        self._checked_handle()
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
            self._action_lock.acquire(run)
            run.serial = self._run.serial + 1
            action.sn, self._run = run.serial & _SN_MASK, run
            self._runs.put(run)
            while run.running and self._serving:
                run.wait(SLICE_SECONDS)
        except BaseException:
            if self._action_lock.is_held_by(run):
                run.abandoned = True
                # The interruption may have come before the first put, and only the engine's thread releases
                # the lock. That thread skips a run that it has already finished.
                self._runs.put(run)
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
        """The engine's thread. On the main thread, ctypes would swallow a Ctrl-C that came during `send`."""
        try:
            while run := self._runs.get():
                if run.running:
                    run.outcome = None if run.abandoned else self._process(run)
                    self._action_lock.release()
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
        """The library's send callback. It returns true if any rank's message was refused."""
        offer, run, refused = pointer.contents, self._run, False
        for index in range(offer.count):
            # The library ignores a cancel that comes before the action begins, so repeat it.
            if run.cancelled:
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
        """Reports that a message has been sent or, if `sent` is false, that it never will be."""
        self._checked_handle()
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
        """Records a rank's reply, or returns False if it is late. A status or an error marks a failure."""
        handle, data, text = (
            self._checked_handle(),
            _arguments.data("data", data),
            _arguments.error_text("error", error),
        )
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
        """Marks a rank as lost. This action and later actions neither send to it nor wait for it."""
        invoke("engine_declare_lost", self._checked_handle(), _arguments.rank(rank, self.world_size))

    def declare_back(self, rank: int) -> None:
        """Undoes `declare_lost`, from the next action on."""
        invoke("engine_declare_back", self._checked_handle(), _arguments.rank(rank, self.world_size))

    def link_down(self, rank: int, exit: str = "unknown") -> None:
        """Reports that the connection to a rank has ended.

        `exit` says whether the rank's process has exited: "unknown", "likely" or "certain". The running
        action keeps offering the rank its message, and counts the rank as lost after a grace period.
        """
        if not isinstance(exit, str) or exit not in _EXIT_EVIDENCE:
            raise ArgumentError(f"exit must be 'unknown', 'likely' or 'certain', not {exit!r}")
        invoke(
            "engine_link_down",
            self._checked_handle(),
            _arguments.rank(rank, self.world_size),
            _EXIT_EVIDENCE[exit],
        )

    def link_up(self, rank: int) -> None:
        """Reports that a rank has reconnected. If it has not replied, it gets the running action again."""
        invoke("engine_link_up", self._checked_handle(), _arguments.rank(rank, self.world_size))

    def report(self) -> Report | None:
        """The report of the running action, or else of the last one."""
        report = ctypes.c_void_p()
        none_yet = invoke("engine_report", self._checked_handle(), report, allow=(Code.STATE,))
        return None if none_yet else _report_reader.take(report, name=self._run.name)

    def cancel(self) -> None:
        """Ends the running action, if there is one, as soon as `send` has returned."""
        self._checked_handle()
        self._stop(self._run)

    def _stop(self, run: _Run) -> None:
        run.cancelled = True
        invoke("engine_cancel", self._handle, allow=(Code.STATE, Code.HANDLE))
        if threading.current_thread() is not self._thread:
            run.wait(SLICE_SECONDS / 2)

    def _release(self) -> None:
        """Has the engine's thread destroy the handle, because destroying waits for a `send` that may hang."""
        self._runs.put(None)
        self._stop(self._run)
