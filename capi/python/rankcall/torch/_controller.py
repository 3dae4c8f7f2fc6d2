"""A controller's process. It watches one attempt at a job, rescues it at most once, and ends.

It reads the arguments of `rankcall.Controller`, pickled, from its input, and answers with one line of JSON:
{"address": ...} or {"error": ...}. Any further input says that the job has finished.
"""

from __future__ import annotations

import json
import logging
import pickle
import signal
import sys
import termios
import time
from array import array
from fcntl import ioctl

from .. import Controller, Error, Event
from ._log import log
from ._rescue import ACTION, ROUND_TIMEOUT, SILENCE_TIMEOUT, RankStatus, Rescue

JOIN_TIMEOUT = 60.0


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


def rescue(controller: Controller, trouble: Event) -> None:
    plan = Rescue(_describe(trouble), list(range(controller.world_size)), time.monotonic())
    while not (order := plan.decide(time.monotonic())).outcome:
        for answer in controller.call(ACTION, order.encode(), timeout=ROUND_TIMEOUT):
            if answer.state == "ok":
                plan.record(answer.rank, RankStatus.decode(answer.data), time.monotonic())
            elif answer.state == "lost":
                plan.mark_lost(answer.rank)
    if trouble.kind == "stalled":
        log.warning("where the ranks stood:\n%s", controller.stacks(timeout=ROUND_TIMEOUT))
    # A rank that has not taken the last order when its round ends never gets it, so it is sent again.
    untold, deadline = list(range(controller.world_size)), time.monotonic() + SILENCE_TIMEOUT
    while untold and time.monotonic() < deadline:
        untold = controller.call(ACTION, order.encode(), ranks=untold, timeout=ROUND_TIMEOUT).ranks("silent")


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
    # A scheduler may signal every process of the job, and that is when this one is needed.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="rankcall controller %(process)d: %(message)s")
    log.setLevel(logging.WARNING)
    try:
        controller = Controller(**pickle.load(sys.stdin.buffer))
    except (Error, TypeError) as error:
        print(json.dumps({"error": str(error)}))
        return
    with controller:
        print(json.dumps({"address": controller.address}), flush=True)
        if trouble := await_failure(controller):
            if not _job_has_finished():
                rescue(controller, trouble)
            await_departures(controller)


if __name__ == "__main__":
    main()
