"""The process with a machine's relay. When the job has ended, it saves what the ranks could not, and frees
the keepers' memory."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from pathlib import Path

from .. import StateError, snapshot
from .._lifetime import stop_slicing
from .._relay import Relay
from ._directory import Directory, pauses
from ._errors import describe
from ._helper_process import announce, read_arguments
from ._log import log
from ._writer import write_newest

# How long a keeper's readers, such as its agent's writer, have to finish.
READER_TIMEOUT = 15.0


def save_and_free(job: str, directory: str, history: str) -> None:
    """Saves the keeper's snapshot and stops the keeper. If the save fails, it keeps the only copy."""
    place = Directory(Path(directory), None, history)

    def is_safe() -> bool:
        step = snapshot.status(job)["step"]
        # If the user has removed the newest checkpoint, the snapshot would never be used.
        return bool(step < 0 or not place.is_current() or place.has_exact(step))

    if not is_safe():
        write_newest(job, place.path, history)
    if not is_safe():
        log.warning("only the job itself can write its last snapshot, which stays in memory for 10 minutes")
        return
    for _ in pauses(READER_TIMEOUT):
        # The next launch may have begun, and be counting on this keeper.
        with place.unclaimed() as is_unclaimed, suppress(StateError):
            if is_unclaimed:
                snapshot.stop(job)
                return


def main() -> None:
    arguments = read_arguments()
    logging.basicConfig(format="rankcall relay %(process)d: %(message)s", level=logging.WARNING)

    def start() -> tuple[Relay, str]:
        relay = Relay(**arguments)
        status = relay.status()
        return relay, f"{status['socket']} {status['coordinator']}"

    with announce(start) as relay:
        stop_slicing()
        relay.wait()
        for note in relay.status()["notes"]:
            try:
                with suppress(snapshot.NoKeeper):  # It ends by itself with a job that finishes.
                    save_and_free(*json.loads(note))
            except Exception as error:
                log.warning("the last snapshot is not saved, and stays in memory: %s", describe(error))
