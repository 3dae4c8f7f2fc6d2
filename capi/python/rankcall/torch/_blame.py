"""Collects the stacks of a job that does not move, and finds the ranks that the others wait for."""

from __future__ import annotations

import os
import re

from .. import Controller, StackGroup, Stacks
from .._report import printable
from .._stacks import SIGNAL_ACTION, name_ranks

# How long a rank has to give its stacks, before a signal asks for that of its main thread.
STACKS_TIMEOUT = 0.5
SIGNAL_TIMEOUT = 1.5

# A thread whose innermost frame is in one of these files is probably waiting for other ranks.
_WAITING = re.compile(
    r"/(torch/(distributed|autograd|nn/parallel)|rankcall/(torch|snapshot))/|/rankcall/_\w+\.py$"
)
# The Guard's own threads that only wait while the job runs, and so say nothing about a hang.
_IDLE_THREADS = frozenset({"rankcall-guard", "rankcall-signals", "rankcall-reaper"})


def collect_stacks(controller: Controller) -> Stacks:
    """Returns the ranks' stacks, with those of the likely culprits first."""
    stacks = controller.stacks(timeout=STACKS_TIMEOUT)
    if silent := stacks.report.ranks("silent"):
        stacks.add_signalled(controller.call(SIGNAL_ACTION, ranks=silent, timeout=SIGNAL_TIMEOUT))
    odd = _odd_groups(stacks)
    shown = [group for group in stacks.groups if group.thread not in _IDLE_THREADS]
    stacks.groups = sorted(shown, key=lambda group: group not in odd)
    return stacks


def blame(stacks: Stacks) -> tuple[list[int], str]:
    """Returns the likely culprits and a clause that names them, or nothing if the stacks do not tell."""
    if stacks.missing and stacks.groups:
        ranks, place = sorted(stacks.missing), "with no stack to show"
    elif groups := _odd_groups(stacks):
        ranks = sorted(rank for group in groups for rank in group.ranks)
        places = {group.frames[-1] for group in groups}
        file, line, function = groups[0].frames[-1]
        place = f"in {function} ({os.path.basename(file)}:{line})" + (
            " and elsewhere" if len(places) > 1 else ""
        )
    else:
        return [], ""
    return ranks, printable(
        f"{name_ranks(ranks)} {'are the odd ones' if ranks[1:] else 'is the odd one'}, {place}"
    )


def _odd_groups(stacks: Stacks) -> list[StackGroup]:
    """Returns the groups of main threads that most likely cause the hang, or none if all look alike.

    It prefers ranks that answered only to a signal, or else the smallest groups. Among those it prefers the
    ones that are not waiting for other ranks.
    """
    everyone = [group for group in stacks.groups if group.main and group.frames]
    odd = [group for group in everyone if group.ranks[0] in stacks.signalled] or everyone
    if len(odd) == len(everyone):
        odd = [group for group in odd if len(group.ranks) == min(len(each.ranks) for each in everyone)]
    odd = [group for group in odd if not _WAITING.search(group.frames[-1].file)] or odd
    return odd if len(odd) < len(everyone) else []
