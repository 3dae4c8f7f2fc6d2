"""A machine's agent: the process that runs its keeper, and has the last snapshot written if no rank does."""

from __future__ import annotations

import logging
import time
from pathlib import Path

from .. import snapshot
from .._lifetime import stop_slicing
from ._directory import Directory
from ._helper_process import HelperProcess, announce, read_arguments
from ._incident_file import IncidentFile
from ._log import log

_POLL = 0.5
# Ranks that stay connected after their run has ended are writing the checkpoint, unless they hang. The agent
# leaves the writing to them for this long.
SURVIVOR_TIMEOUT = 15.0
RETRY_PAUSES = (5, 30, 120)


def watch(keeper: snapshot.Keeper, job: str, directory: Path, history: str, write_delay: float) -> None:
    """Returns when the keeper ends, or when its snapshots will never be needed.

    It has the newest snapshot written once the keeper has had no ranks for `write_delay` seconds.
    """
    busy_at = checked_at = time.monotonic()
    newest, pauses, retry_at = None, list(RETRY_PAUSES), 0.0
    while not keeper.wait(_POLL):
        status, now = keeper.status(), time.monotonic()
        if status["state"] not in ("idle", "ended"):
            busy_at = now
        if status["state"] == "idle" and now > checked_at + 1:
            checked_at = now
            place = Directory(directory, None, history)
            if not place.is_current() or _end_after_stop(keeper, place, status["step"]):
                return
        delay = write_delay if status["state"] == "idle" else SURVIVOR_TIMEOUT
        if status["step"] < 0 or now < busy_at + delay:
            continue
        if newest != (status["step"], status["committed"]):
            newest, pauses, retry_at = (status["step"], status["committed"]), list(RETRY_PAUSES), now
        if now >= retry_at:
            # The writer is a separate process, so that PyTorch uses memory only while it runs, and cannot
            # crash the keeper.
            failed = HelperProcess("writer", {"job": job, "directory": directory, "history": history}).wait()
            retry_at = time.monotonic() + pauses.pop(0) if failed and pauses else float("inf")


def _end_after_stop(keeper: snapshot.Keeper, place: Directory, step: int) -> bool:
    """Frees the memory of a job that its owner has stopped, once the state is on disk."""
    if not (IncidentFile(place.path).owners_stop() and (step < 0 or place.has_exact(step))):
        return False
    with place.unclaimed() as is_unclaimed:  # The next launch may have begun, and be counting on this keeper.
        if is_unclaimed:
            keeper.close()
    return is_unclaimed


def main() -> None:
    arguments = read_arguments()
    logging.basicConfig(format="%(asctime)s rankcall agent %(process)d: %(message)s")
    settings = arguments.pop("keeper")

    def start() -> tuple[snapshot.Keeper | None, str]:
        try:
            keeper = snapshot.Keeper(arguments["job"], **settings)
        # The previous attempt's keeper is running, and has taken over these settings.
        except snapshot.KeeperRunning:
            return None, snapshot.status(arguments["job"]).get("address", "")
        return keeper, keeper.address or ""

    if keeper := announce(start):
        stop_slicing()
        with keeper:
            try:
                watch(keeper, **arguments)
            except snapshot.KeeperStopped as error:
                log.info("%s", error)
