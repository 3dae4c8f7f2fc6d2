"""The exceptions that only this package raises."""

from __future__ import annotations

from .. import Error

EXIT_STATUS = 75  # EX_TEMPFAIL: start the job again.


class CheckpointError(Error):
    """A checkpoint cannot be written, or cannot be resumed from."""


class Damaged(CheckpointError):
    """A checkpoint's bytes are not those that were written."""


class CannotRestart(CheckpointError):
    """A supervisor's restart would not go on from where the job was."""


class Stopped(SystemExit):
    """The job has stopped, and what could be saved is on disk. Uncaught, it exits with status 75, or
    with 0 after `rankcall stop`.

    `step` is that of the checkpoint, or None if none was written.
    """

    def __init__(self, summary: str, step: int | None, status: int = EXIT_STATUS) -> None:
        super().__init__(status)
        self.status = status
        self.args = (summary,)
        self.step = step


class Interrupted(Exception):
    """Ends a wait of the training loop, because the job has stopped. It never leaves the package."""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
