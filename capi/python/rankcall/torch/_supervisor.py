"""The process in a rank's place. It watches the rank, tells the relay, and does as the coordinator directs.

It starts no thread, and never loads the library, so that it can fork at any time.
"""

from __future__ import annotations

import io
import math
import select
import signal
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

from .._report import printable
from ._directory import Directory
from ._errors import EXIT_STATUS
from ._incident_file import IncidentFile
from ._incidents import Incident, log_incidents, signal_cause
from ._log import log
from ._messages import Entered, Entering, Finished, Guards, PreloadAgain, SharedPosition, Trouble
from ._preload import Preload
from ._rank_process import RankProcess, adopt_orphans, exit_with, signal_name
from ._relay_link import Directive, RelayLink
from ._signal_pipe import PASSED_ON, SignalPipe
from ._supervision import Supervised

_TERMINATING = signal.SIGTERM, signal.SIGINT
DEFAULT_HEARTBEAT_TIMEOUT = 5.0
# How long the processes that a finished script has left, such as a `tee`, have to end by themselves.
LEFTOVER_TIMEOUT = 1.0
# How long a relay has to answer a trouble, beyond the heartbeat timeout that a lost machine may cost.
RELAY_TIMEOUT = 10.0


class Supervisor:
    def __init__(self, preload: Preload) -> None:
        self._preload, self._position, self._signals = preload, SharedPosition(), SignalPipe()
        self._directive = Directive("run", 0)
        self._incidents: list[Incident] = []  # Only rank 0's supervisor keeps them, until they are logged.
        self._reached = 0  # The step at the last incident that struck after the rank had resumed.
        self._told: dict[str, Any] | None = None  # The state that the relay was last sent.

        # These come from the ranks' Guards, and hold for later attempts too.
        self._guards = Guards()
        self._relay: RelayLink | None = None
        self._reserved: dict[Path, Directory] = {}  # Only rank 0's supervisor has any.
        self._stop_signals: frozenset[int] = frozenset()
        self._longest_set_up = 0.0

    @property
    def _entry(self) -> Entering | None:
        return self._guards.last

    @property
    def _is_guarded(self) -> bool:
        """A rank that finishes just as it is to be killed is started again with the others."""
        return bool(self._guards.unfinished) or self._directive.order == "kill" or self._is_next_attempt_due()

    def fork_ranks(self) -> Supervised:
        """Returns in each rank that it forks, and never in the supervisor."""
        adopt_orphans()
        while True:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals.numbers)
            self._begin_attempt()
            rank_side = None if self._process.pid else self._become_rank()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if rank_side:
                return rank_side
            self._watch_attempt()
            if self._entry and not self._guards.unfinished:  # It had finished when it was killed.
                self._guards.unfinished.add(self._entry.directory)
            self._process.close()

    def _begin_attempt(self) -> None:
        self._attempt, self._forked_at = self._directive.attempt, time.monotonic()
        self._has_entered = False
        self._trouble: Trouble | None = None  # The first that this supervisor has reported.
        self._reported_at = math.inf
        self._terminated_by: set[int] = set()  # The signals of `_TERMINATING` that the rank was sent.
        self._ended_at: float | None = None
        self._position.set(0, 0)
        self._process = RankProcess()

    def _become_rank(self) -> Supervised:
        self._signals.restore()
        if self._relay:
            self._relay.close()
        for directory in self._reserved.values():  # To close the file later would drop the rank's own lock.
            directory.release()
        if isinstance(sys.stdout, io.TextIOWrapper):  # Buffered output would be lost if the rank were killed.
            sys.stdout.reconfigure(line_buffering=True)
        return Supervised(self._process.channel, self._position, self._attempt, self._guards, self._incidents)

    def _watch_attempt(self) -> None:
        """Returns when the next attempt is to begin."""
        self._apply_directive()  # Another rank may have failed before this one was forked.
        while True:
            # Messages are read after reaping, so that those of a rank that has just ended are not missed.
            signals = self._signals.take()
            self._process.reap()
            for message in self._process.messages():
                self._on_message(message)
            for number in signals:
                self._on_signal(number)
            self._notice_end()
            self._follow_relay()
            timeout = self._check_limits()
            self._tell_relay()
            if self._process.is_gone() and not (self._is_guarded and self._relay and self._relay.is_open):
                self._exit()
            if self._is_next_attempt_due():
                return
            self._sleep(timeout)

    def _is_next_attempt_due(self) -> bool:
        return self._directive.attempt > self._attempt and self._directive.order != "end"

    def _sleep(self, timeout: float) -> None:
        sources = select.poll()
        sources.register(self._signals.pipe, select.POLLIN)
        if self._process.is_listening:
            sources.register(self._process.channel, select.POLLIN)
        if self._relay and self._relay.is_open:
            sources.register(self._relay.socket, select.POLLIN)
        sources.poll(min(timeout, 3600) * 1000)

    # ---- What happens to the rank ----

    def _on_message(self, message: object) -> None:
        self._guards.apply(message)
        if isinstance(message, Entering):
            self._relay = self._relay or RelayLink(message.relay)
            self._relay.send(note=message.note)
            if message.rank == 0 and message.directory not in self._reserved:
                self._reserved[message.directory] = Directory(message.directory, None)
                self._reserved[message.directory].reserve()
        elif isinstance(message, Entered):
            if not self._has_entered:
                self._longest_set_up = max(self._longest_set_up, time.monotonic() - self._forked_at)
            self._has_entered, self._stop_signals = True, message.stop_signals
            del self._incidents[: message.incidents_logged]
        elif isinstance(message, Finished):
            if self._entry and (directory := self._reserved.pop(self._entry.directory, None)):
                directory.release()
        elif isinstance(message, Trouble):
            self._report(message)
        elif isinstance(message, PreloadAgain):
            self._process.kill()
            self._preload.execute_again(message.changes)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCONT and self._process.stopped_since:  # The whole job was suspended.
            self._process.stopped_since = time.monotonic()
        if number in PASSED_ON:
            self._process.send_signal(number)
            if number in _TERMINATING:
                self._terminated_by.add(number)
            # The rank may be killed before it can say so itself.
            if number in self._stop_signals or (number in _TERMINATING and not self._has_entered):
                self._report_signal(number)

    def _report_signal(self, number: int) -> None:
        if self._entry:
            self._report(Trouble("signalled", signal_cause(self._entry.rank, signal_name(number))))

    def _notice_end(self) -> None:
        if (status := self._process.status) is None or self._ended_at:
            return
        self._ended_at = time.monotonic()
        if status == 0:
            self._guards.unfinished.clear()
            return
        self._process.kill_group()
        if -status in self._terminated_by:
            self._report_signal(-status)
        elif self._entry and not self._process.was_killed:
            self._report(Trouble("died", f"rank {self._entry.rank} {self._process.describe_end()}"))

    def _check_limits(self) -> float:
        """Acts on the limits that have passed, and returns the seconds until the next."""
        now, deadlines = time.monotonic(), [math.inf]

        def has_passed(deadline: float) -> bool:
            if deadline > now:
                deadlines.append(deadline)
            return deadline <= now

        silence = (self._entry and self._entry.heartbeat_timeout) or DEFAULT_HEARTBEAT_TIMEOUT
        awaits_relay = self._directive == Directive("run", self._attempt)
        if self._relay and awaits_relay and has_passed(self._reported_at + silence + RELAY_TIMEOUT):
            self._relay.close()
            self._lose_relay()
        if self._ended_at:
            if has_passed(self._ended_at + LEFTOVER_TIMEOUT):
                self._process.kill_group()
        elif self._is_guarded and (entry := self._entry):
            if self._process.stopped_since and has_passed(self._process.stopped_since + silence):
                self._give_up_on_rank("silent", f"rank {entry.rank} was stopped for {silence:g} s")
            # No controller watches a rank before its Guard.
            if entry.stall_limit and self._attempt and not self._has_entered:
                limit = entry.stall_limit + 2 * self._longest_set_up
                if has_passed(self._forked_at + limit):
                    self._give_up_on_rank("stalled", f"the job was not back in its Guard after {limit:.0f} s")
        return min(deadlines) - now

    def _give_up_on_rank(self, kind: str, cause: str) -> None:
        self._report(Trouble(kind, cause))
        self._process.kill()

    # ---- The relay ----

    def _report(self, trouble: Trouble) -> None:
        if self._entry and self._relay and self._is_guarded:
            self._trouble = self._trouble or trouble
            self._reported_at = min(self._reported_at, time.monotonic())
            self._tell_relay(may_be_gone=False)
            loop, reached, _ = self._position.get()
            step = reached if trouble.step is None else trouble.step
            rank, attempt = self._entry.rank, self._attempt
            self._relay.report(trouble.kind, trouble.cause, rank=rank, attempt=attempt, loop=loop, step=step)

    def _tell_relay(self, *, may_be_gone: bool = True) -> None:
        if self._entry and self._relay:
            state = {"rank": self._entry.rank, "attempt": self._attempt, "guarded": self._is_guarded}
            state["gone"] = may_be_gone and self._process.is_gone()
            if state != self._told:
                self._told = state
                self._relay.send(state=state)

    def _follow_relay(self) -> None:
        if not (self._entry and self._relay) or (self._directive.order == "end" and not self._relay.is_open):
            return
        for directive in self._relay.directives():
            self._directive = directive
            self._apply_directive()
        if not self._relay.is_open and self._directive.order != "end":
            self._lose_relay()

    def _lose_relay(self) -> None:
        if self._is_guarded and self._entry and self._entry.network.starts_agent:
            log.warning("this machine's relay has gone, so only the launcher can restart the job now")
        self._directive = Directive("end", self._attempt, {"cause": "", "kind": ""}, EXIT_STATUS)
        self._apply_directive()

    def _apply_directive(self) -> None:
        directive = self._directive
        if not (self._entry and directive.trouble) or self._is_next_attempt_due():
            return
        self._record(self._entry, directive.trouble)
        cause, traceback = directive.trouble["cause"], self._trouble.traceback if self._trouble else ""
        if directive.order == "kill":
            self._process.kill()
            if self._entry.rank == 0:
                _, step, since = self._position.get()
                self._incidents.append(Incident(cause, step, since))
            if directive.trouble["rank"] == self._entry.rank:
                print(traceback, end="", file=sys.stderr, flush=True)
        elif self._is_guarded and not (self._has_entered or traceback):
            self._process.kill()  # It has nothing to save, and would wait for ranks that never come.
        else:
            self._process.let_stop(cause)

    def _is_reporter(self, entry: Entering, trouble: dict[str, Any]) -> bool:
        """Whether this supervisor logs and records a trouble. That is rank 0's, except that after the loss of
        a supervisor or a machine it is each machine's first, since rank 0's may be the one that is lost."""
        is_chosen = entry.network.starts_agent if trouble["kind"] == "abandoned" else entry.rank == 0
        return is_chosen and bool(trouble["cause"])

    def _record(self, entry: Entering, trouble: dict[str, Any]) -> None:
        if self._is_reporter(entry, trouble):
            loop, step, since = self._position.get()
            self._reached = step if loop else self._reached
            id = f"{entry.token}-{self._directive.attempt}-{self._directive.order}"
            for directory in self._guards.unfinished:
                IncidentFile(directory).add(
                    id, trouble["kind"], trouble["cause"], self._reached, time.monotonic() - since
                )

    def _exit(self) -> NoReturn:
        assert self._process.status is not None
        status, trouble = self._process.status, self._directive.trouble
        if self._is_guarded and self._entry and trouble:
            if self._incidents:
                log_incidents(self._incidents, "the restart was cut short")
            if self._is_reporter(self._entry, trouble):
                log.warning("the job stops: %s", printable(trouble["cause"]))
            if (
                self._process.was_killed
                or status == EXIT_STATUS
                or trouble["kind"] in ("signalled", "stopped")
            ):
                status = self._directive.status
        exit_with(status)
