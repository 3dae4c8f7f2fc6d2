"""The causes of a job's incidents, and the line that is logged for each in a supervised job."""

from __future__ import annotations

import re
import time
from typing import NamedTuple

from .._report import printable
from ._log import log

# The cause after `rankcall stop`. Ranks that stop for it exit with 0.
OWNER_STOP = "the job's owner has stopped it"


def signal_cause(rank: int, name: str) -> str:
    return f"rank {rank} got {name}"


def kind_of_fault(cause: str) -> str:
    """Derives an incident's kind from a fault's text, which is all that a controller gets."""
    if cause == OWNER_STOP:
        return "stopped"
    return "signalled" if re.fullmatch(r"rank \d+ got SIG\S+", cause) else "raised"


class Incident(NamedTuple):
    cause: str
    step: int  # How many steps were complete.
    since: float  # When the job last made progress, on the monotonic clock.


def log_incidents(incidents: list[Incident], outcome: str, step: int | None = None) -> None:
    """Logs a line for each incident. `step` is the one that the job goes on from, if it does.

    There are several if a restart failed before the job was training again.
    """
    ends = [*(each.since for each in incidents[1:]), time.monotonic()]
    for incident, end in zip(incidents, ends):
        is_last = incident is incidents[-1]
        lost = f"{end - incident.since:.2f} s"
        if is_last and step is not None and (repeated := incidents[0].step - step) > 0:
            lost += f" and {repeated} step{'s' * (repeated > 1)}"
        result = outcome if is_last else "the restart failed too"
        log.warning("%s; %s; lost %s", printable(incident.cause), result, lost)
