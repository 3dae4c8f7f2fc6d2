"""The controller, which runs actions on the workers of a job."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _abi, _arguments, _logs, _report, _report_reader, _stacks, _tls
from ._abi import Code
from ._caller import Caller
from ._errors import MissingRanks, StateError, Timeout
from ._library import fetch, invoke
from ._lifetime import UNFINISHED, LoggingClosable, slices
from ._report import Report

# The name of each kind of event, by its number: RANKCALL_EVENT_LOST is "lost".
EVENT_KINDS = {
    number: name.removeprefix("EVENT_").lower()
    for name, number in vars(_abi).items()
    if name.startswith("EVENT_")
}


class Event(NamedTuple):
    """A change in the world.

    joined, returned  `rank` joined for the first time, or again after it was lost.
    lost, fault       `rank` is dead or cut off, or says that it is in trouble. `text` says why.
    stalled           `ranks` are furthest behind, at `step` and in the phase `text`, and not moving. If a
                      phase's own limit has passed, `ranks` are in such phases and `text` names the limit too.
    overdue           `ranks` are furthest behind, at `step`, and far slower than usual. `text` says how long.
    straggler         The others have been waiting for `rank`, up to `step`. `text` has its host and slowdown.
    dropped           `count` older events were dropped, because nobody took them.
    superseded        A newer controller has taken command, as `rank` has shown.
    """

    kind: str
    rank: int | None
    text: str
    step: int
    ranks: tuple[int, ...]
    count: int  # type: ignore[assignment]


class Recent(NamedTuple):
    """An action with an id, and the ranks on which it succeeded, failed or still runs, as last heard."""

    id: str
    name: str
    ok: list[int]
    failed: list[int]
    running: list[int]


class Controller(LoggingClosable):
    """Listens for workers and runs actions on them, one at a time. Any thread may use it.

    All state about ranks and actions is in the library. A `call` made while another is running raises
    BusyError.
    """

    _kind = "controller"

    def __init__(
        self,
        world_size: int,
        listen: str,
        *,
        job: str | None = None,
        tls: _tls.TLS | str | None = None,
        insecure: bool = False,
        status_listen: str | None = None,
        policy: str | None = None,
        timeout: float | None = None,
        grace: float | None = None,
        heartbeat_timeout: float | None = None,
        progress_limit: float | None = None,
        overdue_after: float | None = None,
        max_reply_bytes: int | None = None,
    ) -> None:
        """`listen` is HOST:PORT; port 0 picks a free port. Beyond loopback, pass `tls` or `insecure`."""
        self.world_size = _arguments.integer("world_size", world_size, 1, _abi.MAX_WORLD)
        super().__init__(
            _abi.ControllerConfig(
                world_size=self.world_size,
                listen=_arguments.text("listen", listen),
                job=_arguments.optional_text("job", job),
                tls=_tls.pointer_to(tls),
                insecure=_arguments.flag("insecure", insecure),
                status_listen=_arguments.optional_text("status_listen", status_listen),
                timeout_ms=_arguments.limit_ms("timeout", timeout),
                grace_ms=_arguments.limit_ms("grace", grace),
                heartbeat_timeout_ms=_arguments.limit_ms("heartbeat_timeout", heartbeat_timeout),
                progress_limit_ms=_arguments.limit_ms("progress_limit", progress_limit),
                overdue_after_ms=_arguments.limit_ms("overdue_after", overdue_after),
                max_reply_bytes=(
                    0
                    if max_reply_bytes is None
                    else _arguments.integer("max_reply_bytes", max_reply_bytes, 1, 2**63 - 1)
                ),
                policy=_arguments.policy(policy),
                **_logs.config_fields(),
            )
        )
        self._caller = Caller(self._handle, self.world_size)
        self.address = fetch("controller_address", self._handle).decode()
        self.status_address = fetch("controller_status_address", self._handle).decode() or None

    def _end_waits(self) -> None:
        """A cancel would reach the handlers that are running, whose results the next controller may want."""
        invoke("controller_close", self._handle, allow=(Code.HANDLE,))

    def wait_for_world(self, timeout: float | None = None) -> None:
        """Returns once every rank has joined and none is lost, or raises MissingRanks."""
        missing, count = (ctypes.c_int32 * self.world_size)(), ctypes.c_size_t()
        for ms in slices(timeout):
            if not invoke(
                "controller_wait_for_world",
                self._checked_handle(),
                ms,
                missing,
                len(missing),
                count,
                allow=UNFINISHED,
            ):
                return
        ranks = missing[: count.value]
        raise MissingRanks(f"ranks {_report.fold(ranks)} are missing after {timeout} s", ranks)

    def wait_for_command(self, timeout: float | None = None) -> None:
        """For a standby: returns once more than half of the ranks have joined it, or raises Timeout."""
        for ms in slices(timeout):
            if not invoke("controller_wait_for_command", self._checked_handle(), ms, allow=UNFINISHED):
                return
        raise Timeout(f"this controller is not in command after {timeout} s")

    def recent(self) -> list[Recent]:
        """The actions with an id that the ranks remember, from earlier controllers too, the oldest first."""
        entries = json.loads(fetch("controller_recent_json", self._checked_handle()))
        return [Recent(*(entry[field] for field in Recent._fields)) for entry in entries]

    def call(
        self,
        name: str,
        payload: _arguments.Payload = b"",
        *,
        ranks: Iterable[int] | None = None,
        timeout: float | None = None,
        policy: str | None = None,
        id: str | None = None,
        min_ranks: int | None = None,
    ) -> Report:
        """Runs the handler `name` on `ranks`, or on all, and reports on each, whether or not it succeeded.

        `payload` may map each rank to bytes of its own. Ctrl-C cancels the action. With an `id` the call may
        be repeated, here or on a later controller, and no worker runs it twice.

        Where workers list several controllers, the call raises StateError unless more than half of the world
        is connected, or `min_ranks` if that is given.
        """
        self._checked_handle()
        try:
            return self._caller.call(name, payload, ranks, timeout, policy, id, min_ranks)
        except StateError:
            self._checked_handle()  # While it is being closed, the library refuses a call as Code.STATE.
            raise

    def stacks(self, *, ranks: Iterable[int] | None = None, timeout: float | None = 10) -> _stacks.Stacks:
        """Collects the stacks of Python workers' threads. The printed result shows the rarest stack first."""
        return _stacks.Stacks(self.call(_stacks.ACTION, ranks=ranks, timeout=timeout, policy="isolate"))

    def cancel(self) -> None:
        """Ends the running action, if there is one. Its `call` returns a report that says so."""
        invoke("controller_cancel", self._checked_handle())

    def report(self) -> Report | None:
        """The report of the running action, or else of the last one, without the ranks' data."""
        report = ctypes.c_void_p()
        none_yet = invoke("controller_report", self._checked_handle(), report, allow=(Code.STATE,))
        return None if none_yet else _report_reader.take(report)

    def next_event(self, timeout: float | None = None) -> Event | None:
        """Removes and returns the oldest event, or returns None if no event comes in time."""
        event, ranks = _abi.Event(), (ctypes.c_int32 * self.world_size)()
        for ms in slices(timeout):
            if not invoke(
                "controller_next_event",
                self._checked_handle(),
                ms,
                event,
                ranks,
                len(ranks),
                allow=UNFINISHED,
            ):
                kind = EVENT_KINDS.get(event.kind, "unknown")
                behind = tuple(ranks[: event.count]) if kind in ("stalled", "overdue") else ()
                rank = event.rank if event.rank >= 0 else None
                return Event(kind, rank, event.text.decode(errors="replace"), event.step, behind, event.count)
        return None

    def status(self) -> dict[str, Any]:
        """What is known of every rank, as the status server's /status gives it."""
        status: dict[str, Any] = json.loads(fetch("controller_status_json", self._checked_handle()))
        return status
