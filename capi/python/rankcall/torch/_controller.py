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
import time
from array import array
from fcntl import ioctl
from typing import Any, NamedTuple

from .. import Controller, Event
from .._library import unchecked
from .._lifetime import stop_slicing
from .._report import printable
from ._blame import blame, collect_stacks
from ._ending import end_job, is_silence
from ._helper_process import announce, read_arguments
from ._log import log
from ._relay_link import Reporter
from ._stopped_ranks import Process

JOIN_TIMEOUT = 60.0
# How long it waits for the ranks of a finished job to leave.
DEPARTURE_TIMEOUT = 10.0
_POLL = 0.05


class Settings(NamedTuple):
    controller: dict[str, Any]  # The arguments of `rankcall.Controller`.
    neighbours: dict[int, Process]  # The ranks of this machine.
    reporter: Reporter | None  # Only a supervised job has one.


def await_failure(controller: Controller) -> Event | None:
    """Returns None if some rank never joins. A rank that leaves is trouble, so this always returns."""
    join_deadline = time.monotonic() + JOIN_TIMEOUT
    absent = set(range(controller.world_size))
    while True:
        is_abandoned = bool(absent) and _starter_is_gone()
        event = controller.next_event(_POLL if absent else None)
        if event is None:
            if is_abandoned:
                return None
            if time.monotonic() > join_deadline:
                log.error("%d of %d ranks never joined", len(absent), controller.world_size)
                return None
        elif event.kind == "joined":
            absent.discard(event.rank)
            if not absent:
                _mute_library()
        elif event.kind == "overdue" and not _job_has_finished():
            _log_overdue(controller, event)
        elif event.kind in ("lost", "fault", "stalled"):
            _mute_library()
            return event


def _mute_library() -> None:
    """It would complain of ranks that are meant to leave, and of every round."""
    logging.getLogger("rankcall").setLevel(logging.CRITICAL)


def _log_overdue(controller: Controller, event: Event) -> None:
    stacks = collect_stacks(controller)
    news = _sentence(f"a step is overdue, with {event.text} after step {event.step}", blame(stacks)[1])
    log.warning("%s. The job is not stopped. Where the ranks stand:\n%s", news, stacks)


def explain(controller: Controller, trouble: Event, reporter: Reporter | None) -> str:
    """Returns the cause. It logs a stall's stacks, and tells the relay of a stall or a silent rank."""
    if trouble.kind == "stalled":
        stacks = collect_stacks(controller)
        log.warning("where the ranks stood:\n%s", stacks)
        odd, clause = blame(stacks)
        cause = _sentence(f"training stalled after step {trouble.step}", printable(trouble.text), clause)
        if reporter:
            reporter.report("stalled", cause, odd[0] if odd else -1, trouble.step)
        return cause
    if trouble.kind == "lost":
        cause = f"rank {trouble.rank} was lost ({trouble.text})"
        if reporter and trouble.rank is not None and is_silence(trouble.text):
            # The silent rank's last heartbeat may be many steps old, and would hide the job's progress.
            step = max(rank["step"] for rank in controller.status()["ranks"])
            reporter.report("silent", cause, trouble.rank, step)
        return cause
    return trouble.text


def _sentence(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def await_departures(controller: Controller) -> None:
    """A worker that outlived its controller would complain of it."""
    deadline = time.monotonic() + DEPARTURE_TIMEOUT
    while time.monotonic() < deadline:
        if all(rank["state"] != "connected" for rank in controller.status()["ranks"]):
            return
        time.sleep(0.1)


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
        unchecked("controller_create")  # This loads the library while there is time.
        settings: Settings = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        return  # The rank has died, or its set-up has failed.
    logging.basicConfig(format="rankcall controller %(process)d: %(message)s")
    log.setLevel(logging.WARNING)
    # While ranks join, the library's warnings may say why one cannot. A death is for the launcher to report.
    logging.getLogger("rankcall").addFilter(lambda record: not record.getMessage().startswith("rank lost"))

    def start() -> tuple[Controller, str]:
        controller = Controller(**settings.controller)
        return controller, controller.address

    with announce(start) as controller:
        if trouble := await_failure(controller):
            if _job_has_finished():
                await_departures(controller)
            else:
                end_job(controller, explain(controller, trouble, settings.reporter), settings.neighbours)
    # The interpreter's own end takes CPU from the next attempt, and complains if the address was never read.
    os._exit(0)
