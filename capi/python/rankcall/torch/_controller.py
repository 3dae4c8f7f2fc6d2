"""A controller's process. It watches one attempt at a job, rescues it at most once, and ends.

It reads the arguments of `rankcall.Controller`, pickled, from its input, and answers with one line of JSON:
{"address": ...} or {"error": ...}.
"""

from __future__ import annotations

import json
import logging
import pickle
import signal
import sys
import time

from .. import Controller, Error
from ._rescue import ACTION, ROUND, Rescue, Standing

JOIN_TIMEOUT = 60.0

_log = logging.getLogger("rankcall.torch")


def watch(controller: Controller) -> None:
    """Waits for trouble and deals with it. The death of all ranks is trouble too, so this always returns."""
    join_deadline = time.monotonic() + JOIN_TIMEOUT
    absent = set(range(controller.world_size))
    while event := controller.next_event(max(join_deadline - time.monotonic(), 0) if absent else None):
        if event.kind == "joined":
            absent.discard(event.rank)
        elif event.kind == "lost":
            return rescue(controller, f"rank {event.rank} was lost ({event.text})")
        elif event.kind == "fault":
            return rescue(controller, event.text)
        elif event.kind == "stalled":
            return rescue(controller, f"training stalled after step {event.step}", show_stacks=True)
    _log.error("%d of %d ranks never joined", len(absent), controller.world_size)


def rescue(controller: Controller, cause: str, *, show_stacks: bool = False) -> None:
    plan = Rescue(cause, list(range(controller.world_size)), time.monotonic())
    while not (order := plan.decide(time.monotonic())).outcome:
        for answer in controller.call(ACTION, order.encode(), timeout=ROUND):
            if answer.state == "ok":
                plan.hear(answer.rank, Standing.decode(answer.data), time.monotonic())
            elif answer.state == "lost":
                plan.lose(answer.rank)
    if show_stacks:
        _log.warning("where the ranks stood:\n%s", controller.stacks(timeout=ROUND))
    controller.call(ACTION, order.encode(), timeout=ROUND)


def main() -> None:
    # A scheduler may signal every process of the job, and that is when this one is needed.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="rankcall controller %(process)d: %(message)s")
    try:
        controller = Controller(**pickle.load(sys.stdin.buffer))
    except (Error, TypeError) as error:
        print(json.dumps({"error": str(error)}))
        return
    with controller:
        print(json.dumps({"address": controller.address}), flush=True)
        watch(controller)


if __name__ == "__main__":
    main()
