"""A controller's process. It watches one attempt at a job, and stops all its ranks at the first trouble.

Any input after its arguments, which are those of `rankcall.Controller`, says that the job has finished.
"""

from __future__ import annotations

import json
import logging
import sys
import termios
import time
from array import array
from fcntl import ioctl

from .. import Controller, Event
from .._report import fold
from ._helper_process import announce, read_arguments
from ._log import log

STOP_ACTION = "torch.stop"
JOIN_TIMEOUT = 60.0
ROUND_TIMEOUT = 2.0
# How long it keeps trying to stop a silent rank, and waits for ranks to leave.
SILENCE_TIMEOUT = 10.0


def await_failure(controller: Controller) -> Event | None:
    """Returns None if some rank never joins. A rank that leaves is trouble, so this always returns."""
    join_deadline = time.monotonic() + JOIN_TIMEOUT
    absent = set(range(controller.world_size))
    while event := controller.next_event(max(join_deadline - time.monotonic(), 0) if absent else None):
        if event.kind == "joined":
            absent.discard(event.rank)
            if not absent:  # The library would complain of ranks that are meant to leave, and of every round.
                logging.getLogger("rankcall").setLevel(logging.CRITICAL)
        elif event.kind in ("lost", "fault", "stalled"):
            return event
    log.error("%d of %d ranks never joined", len(absent), controller.world_size)
    return None


def stop_ranks(controller: Controller, trouble: Event) -> None:
    if trouble.kind == "stalled":
        log.warning("where the ranks stood:\n%s", controller.stacks(timeout=ROUND_TIMEOUT))
    # A rank that has not taken the order when its round ends never gets it, so it is sent again.
    untold, deadline = list(range(controller.world_size)), time.monotonic() + SILENCE_TIMEOUT
    lost: list[int] = []
    while untold and time.monotonic() < deadline:
        order = json.dumps([_describe(trouble), fold(lost)]).encode()
        report = controller.call(STOP_ACTION, order, ranks=untold, timeout=ROUND_TIMEOUT)
        untold = report.ranks("silent")
        # A survivor's SIGTERM or broken collective is often known sooner than the death behind it.
        if not lost and (lost := report.ranks("lost")):
            untold += report.ranks("ok")


def await_departures(controller: Controller) -> None:
    """A worker that outlived its controller would complain of it."""
    deadline = time.monotonic() + SILENCE_TIMEOUT
    while time.monotonic() < deadline:
        if all(rank["state"] != "connected" for rank in controller.status()["ranks"]):
            return
        time.sleep(0.1)


def _describe(trouble: Event) -> str:
    if trouble.kind == "lost":
        return f"rank {trouble.rank} was lost ({trouble.text})"
    if trouble.kind == "stalled":
        return f"training stalled after step {trouble.step}"
    return trouble.text


def _job_has_finished() -> bool:
    unread = array("i", [0])
    ioctl(sys.stdin, termios.FIONREAD, unread)
    return unread[0] > 0


def main() -> None:
    arguments = read_arguments()
    logging.basicConfig(format="rankcall controller %(process)d: %(message)s")
    log.setLevel(logging.WARNING)

    def start() -> tuple[Controller, str]:
        controller = Controller(**arguments)
        return controller, controller.address

    with announce(start) as controller:
        if trouble := await_failure(controller):
            if not _job_has_finished():
                stop_ranks(controller, trouble)
            await_departures(controller)
