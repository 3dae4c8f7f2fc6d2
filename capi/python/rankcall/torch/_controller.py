"""A controller's process. It watches one attempt at a job, and stops all its ranks at the first trouble.

It is started early, and with no arguments, so that its start overlaps the rest of the Guard's set-up. Its
`Settings` follow on its input. Any input after those says that the job has finished.
"""

from __future__ import annotations

import logging
import os
import pickle
import select
import sys
import termios
import threading
import time
from array import array
from fcntl import ioctl
from typing import Any, NamedTuple

from .. import Controller, Event
from .._library import unchecked
from .._lifetime import stop_slicing
from .._report import printable
from .._stacks import name_ranks
from ._blame import blame, collect_stacks
from ._commands import Commands, ConsoleSettings
from ._ending import end_job
from ._explain import explain, reached, sentence
from ._helper_process import announce, read_arguments
from ._incident_file import IncidentFile
from ._incidents import OWNER_STOP
from ._log import log
from ._relay_link import Reporter
from ._stopped_ranks import Process

JOIN_TIMEOUT = 60.0
# How long it waits for the ranks of a finished job to leave.
DEPARTURE_TIMEOUT = 10.0
_POLL = 0.05
_STOP_POLL = 0.25


class Settings(NamedTuple):
    controller: dict[str, Any]  # The arguments of `rankcall.Controller`.
    neighbours: dict[int, Process]  # The ranks of this machine.
    reporter: Reporter | None  # Only a supervised job has one.
    console: ConsoleSettings
    is_first: bool  # Only rank 0's controller opens the console.


class Watch:
    def __init__(self, controller: Controller, settings: Settings) -> None:
        self._controller, self._settings = controller, settings
        self._commands = Commands(controller, settings.console)
        if settings.is_first:
            self._commands.open_console(settings.controller["listen"])
            threading.Thread(target=self._close_console_at_finish, daemon=True).start()

    def run(self) -> None:
        trouble = self._await_failure()
        self._commands.end()
        if trouble and _job_has_finished():
            self._await_departures()
        elif trouble:
            self._end_job(trouble)

    def _close_console_at_finish(self) -> None:
        """Rank 0 waits for the console to close, so that the directory does not change after its block."""
        news = select.poll()
        news.register(sys.stdin, select.POLLIN)
        news.poll()
        if _job_has_finished():
            self._commands.close_console()

    def _await_failure(self) -> Event | None:
        """Returns the event that ends the attempt, or None if some rank never joins.

        A rank that leaves counts as such an event, so this also returns when the job finishes.
        """
        controller, join_deadline = self._controller, time.monotonic() + JOIN_TIMEOUT
        absent = set(range(controller.world_size))
        while True:
            is_abandoned = bool(absent) and _starter_is_gone()
            event = controller.next_event(_POLL if absent else _STOP_POLL)
            if self._commands.is_stop_due:
                return Event("fault", None, OWNER_STOP, 0, (), 0)
            if event is None:
                if is_abandoned:
                    return None
                if absent and time.monotonic() > join_deadline:
                    log.error("%d of %d ranks never joined", len(absent), controller.world_size)
                    return None
            elif event.kind == "joined":
                absent.discard(event.rank)
                if not absent:
                    _silence_library_log()
                    self._commands.begin()
            elif event.kind == "overdue" and not _job_has_finished():
                self._log_overdue(event)
            elif event.kind == "straggler" and self._settings.is_first:
                log.warning("%s", printable(event.text))
            elif event.kind in ("lost", "fault", "stalled"):
                _silence_library_log()
                return event

    def _log_overdue(self, event: Event) -> None:
        with self._commands.turn():
            stacks = collect_stacks(self._controller)
        news = sentence(f"a step is overdue, with {event.text} after step {event.step}", blame(stacks)[1])
        log.warning("%s. The job is not stopped. Where the ranks stand:\n%s", news, stacks)

    def _end_job(self, trouble: Event) -> None:
        kind, cause = explain(self._controller, trouble, self._settings.reporter)

        if kind == "stopped":  # The ranks exit soon, and the command then looks for this.
            self._record(kind, cause)

        def record(lost: list[int]) -> None:
            # A survivor's SIGTERM or broken collective is often reported before the death that caused it.
            if trouble.kind == "fault" and (dead := sorted({*lost} - {trouble.rank})):
                self._record("died", f"{name_ranks(dead)} {'were' if dead[1:] else 'was'} lost")
            else:
                self._record(kind, cause)

        end_job(self._controller, cause, self._settings.neighbours, record)

    def _record(self, kind: str, cause: str) -> None:
        """Records an incident, unless the job has supervisors, which know the cause better and record it."""
        if not self._settings.reporter:
            job = self._settings.console
            IncidentFile(job.directory).add(
                job.claim.owner, kind, cause, *reached(self._controller, job.keeper)
            )

    def _await_departures(self) -> None:
        """Waits for the ranks to disconnect, since a worker logs a warning if its controller goes first."""
        deadline = time.monotonic() + DEPARTURE_TIMEOUT
        while time.monotonic() < deadline:
            if all(rank["state"] != "connected" for rank in self._controller.status()["ranks"]):
                return
            time.sleep(0.1)


def _silence_library_log() -> None:
    """Drops the library's warnings, which would be about expected departures and about every round."""
    logging.getLogger("rankcall").addFilter(_is_about_console)


def _is_about_console(record: logging.LogRecord) -> bool:
    return record.getMessage().startswith("console:")


def _starter_is_gone() -> bool:
    hang_up = select.poll()
    hang_up.register(sys.stdin, select.POLLHUP)
    return bool(hang_up.poll(0))


def _job_has_finished() -> bool:
    unread = array("i", [0])
    ioctl(sys.stdin, termios.FIONREAD, unread)
    return unread[0] > 0


def main() -> None:
    try:
        read_arguments()
        stop_slicing()
        unchecked("controller_create")  # Load the library now, while the rank is still setting up.
        settings: Settings = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        return  # The rank has died, or its set-up has failed.
    logging.basicConfig(format="rankcall controller %(process)d: %(message)s")
    log.setLevel(logging.WARNING)
    # While ranks join, the library's warnings may say why one cannot. A death is for the launcher to report.
    logging.getLogger("rankcall").addFilter(lambda record: not record.getMessage().startswith("rank lost"))

    def start() -> tuple[tuple[Controller, Watch], str]:
        controller = Controller(**settings.controller)
        return (controller, Watch(controller, settings)), controller.address

    controller, watch = announce(start)
    with controller:
        watch.run()
    # Skip the interpreter's shutdown. It would take CPU from the next attempt, and print an error if the
    # address was never read.
    os._exit(0)
