"""How a controller ends a job: it orders the ranks to stop, and kills those that hang."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

from .. import Controller
from .._report import fold
from .._stacks import name_ranks
from ._log import log
from ._progress import SAVED_PHASE
from ._stopped_ranks import Process, kill_stopped

STOP_ACTION = "torch.stop"
# A rank's worker answers it with SIGKILL, except while the rank writes a checkpoint.
KILL_ACTION = "torch.kill"

ROUND_TIMEOUT = 2.0
# How long a rank may leave the order unanswered while no other rank has saved. It may only be in a long
# call, and save after it. Once it is dead, the save is left to its machine's agent.
SILENCE_TIMEOUT = 10.0


def is_silence(cause: str) -> bool:
    """Whether a rank was lost for missing heartbeats and not for a broken link, so that it may be alive."""
    return cause.startswith("no heartbeat")


def end_job(
    controller: Controller,
    cause: str,
    neighbours: dict[int, Process],
    on_told: Callable[[list[int]], None] = lambda _: None,
) -> None:
    """Returns once no rank is connected. `neighbours` are the ranks of this machine.

    `on_told` gets the ranks that turned out to be lost, once the others have had the order.
    """
    heard_at = dict.fromkeys(range(controller.world_size), time.monotonic())
    order = _order(cause, [])
    report = controller.call(STOP_ACTION, order, timeout=ROUND_TIMEOUT)
    told, silent = report.ranks("ok"), report.ranks("silent")
    # A survivor's SIGTERM or broken collective is often reported before the death that caused it.
    if lost := report.ranks("lost"):
        order = _order(cause, lost)
        if told:
            controller.call(STOP_ACTION, order, ranks=told, timeout=ROUND_TIMEOUT)
    on_told(lost)

    while True:
        ranks = controller.status()["ranks"]
        # If all ranks are stopped, someone has paused the job, as Ctrl-Z does, and will want it back.
        if (told or any(map(_has_left, ranks))) and (killed := kill_stopped(neighbours)):
            log.warning("killed %s, which a signal had stopped", name_ranks(killed))
            neighbours = {rank: each for rank, each in neighbours.items() if rank not in killed}
        connected = {rank["rank"] for rank in ranks if rank["state"] == "connected"}
        if not connected:
            return
        silent = [rank for rank in silent if rank in connected]
        if not silent and _await_events(controller):
            continue
        is_saved = any(rank.get("phase") == SAVED_PHASE for rank in ranks)
        hung = [rank for rank in silent if is_saved or time.monotonic() > heard_at[rank] + SILENCE_TIMEOUT]
        if hung and _kill(controller, hung):
            continue
        # A rank that has not taken the order when its round ends never gets it, so it is sent again. The
        # others get it again too, because a rank may begin to hang after it has answered.
        report = controller.call(STOP_ACTION, order, ranks=sorted(connected), timeout=ROUND_TIMEOUT)
        silent = report.ranks("silent")
        told = told or report.ranks("ok")
        heard_at.update(dict.fromkeys(report.ranks("ok"), time.monotonic()))


def _order(cause: str, lost: list[int]) -> bytes:
    return json.dumps([cause, fold(lost)]).encode()


def _has_left(rank: dict[str, Any]) -> bool:
    return rank["state"] in ("reconnecting", "lost") and not is_silence(rank.get("cause", ""))


def _await_events(controller: Controller) -> bool:
    """Waits one round for an event, such as a rank's departure, and discards all that have come."""
    came = controller.next_event(ROUND_TIMEOUT) is not None
    while controller.next_event(0):
        pass
    return came


def _kill(controller: Controller, ranks: list[int]) -> bool:
    """Returns whether any of the ranks has died."""
    if dead := controller.call(KILL_ACTION, ranks=ranks, timeout=ROUND_TIMEOUT).ranks("lost"):
        log.warning("killed %s, which did not answer the order to stop", name_ranks(dead))
    return bool(dead)
