"""Turns the event that ends an attempt into an incident's kind and cause."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from .. import WAIT_PHASE, Controller, Error, Event, snapshot
from .._report import printable
from ._blame import blame, collect_stacks
from ._ending import is_silence
from ._incidents import OWNER_STOP, kind_of_fault
from ._log import log
from ._relay_link import Reporter

KEEPER_TIMEOUT = 0.5


class Reached(NamedTuple):
    step: int
    idle: float  # The seconds since the job got there.


def explain(controller: Controller, trouble: Event, reporter: Reporter | None) -> tuple[str, str]:
    """Returns the kind and the cause. It logs a stall's stacks, and tells the relay what ranks cannot."""
    if trouble.kind == "stalled":
        stacks = collect_stacks(controller)
        log.warning("where the ranks stood:\n%s", stacks)
        odd, clause = blame(stacks)
        phase = "" if trouble.text == WAIT_PHASE else printable(trouble.text)
        cause = sentence(f"training stalled after step {trouble.step}", phase, clause)
        if reporter:
            reporter.report("stalled", cause, odd[0] if odd else -1, trouble.step)
        return "stalled", cause
    if trouble.kind == "lost":
        cause = f"rank {trouble.rank} was lost ({trouble.text})"
        if trouble.rank is None or not is_silence(trouble.text):
            return "died", cause
        if reporter:
            reporter.report("silent", cause, trouble.rank, reached(controller).step)
        return "silent", cause
    if reporter and trouble.text == OWNER_STOP:
        reporter.report("stopped", OWNER_STOP, -1, reached(controller).step)
    return kind_of_fault(trouble.text), trouble.text


def reached(controller: Controller, keeper: str | None = None) -> Reached:
    """How far the job has got. A rank's last heartbeat may be many steps old, so the furthest counts."""
    known = [Reached(rank["step"], rank["still_ms"] / 1000) for rank in controller.status()["ranks"]]
    if keeper:
        with suppress(Error):
            status = snapshot.status(keeper, timeout=KEEPER_TIMEOUT)
            known.append(Reached(status["step"], status["age_ms"] / 1000))
    return max(known)


def sentence(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))
