"""The process that an agent starts to write its keeper's newest snapshot."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from .. import snapshot
from ._directory import Directory
from ._helper_process import read_arguments
from ._job import Job

NEWEST_TIMEOUT = 60.0


def write_newest(job: str, directory: Path, history: str, is_trial: bool = False) -> None:
    ranks = snapshot.status(job)["ranks"]
    generation = snapshot.newest(job, timeout=NEWEST_TIMEOUT)
    if generation is None:
        return
    with generation:
        settings = Job.of(generation)
        place = Directory(directory, settings.keep, history)
        if settings.has_own_save or not place.is_current() or place.has_exact(generation.step):
            return
        # These are imported late because PyTorch takes seconds to load, and usually a rank has written the
        # step.
        from ._pieces import Snapshot
        from ._saver import Saver

        if place.is_current():
            Saver(place, None).write(
                Snapshot(generation), settings, ranks[0] if ranks else 0, is_trial=is_trial
            )


def main() -> None:
    with suppress(snapshot.NoKeeper):  # The job has finished after all.
        write_newest(**read_arguments())
