"""The exceptions, except ActionFailed, which is in _report.py. A wrong type raises a plain TypeError."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """The base class of rankcall's exceptions.

    When work with peers fails, `ranks` lists the peers that are missing or at fault, and `brpc_code` is
    brpc's error code or 0.
    """

    ranks: Sequence[int] = ()
    brpc_code = 0


class ArgumentError(Error, ValueError):
    """An argument is malformed or past a limit."""


class StateError(Error, RuntimeError):
    """The call does not fit the object's state."""


class BusyError(StateError):
    """An action is running, or a queue is full."""


class ClosedError(StateError):
    """The object has been closed."""


class ForkedError(StateError):
    """This process was forked from one that had started the library."""


class LibraryError(Error):
    """The shared library is missing, or this package cannot use it."""


class NetworkError(Error, OSError):
    """An address could not be looked up, bound or reached."""


class FileError(Error, OSError):
    """A file of this process could not be written."""


class RefusedError(Error):
    """The controller rejected this worker, or a peer rejected this request."""


class PeerError(Error, ConnectionError):
    """A peer died, is closing, or sent bad bytes."""


class HandlerError(Error):
    """A peer's handler failed."""


class Cancelled(Error):
    """`cancel` ended the wait or the work."""


class Superseded(StateError):
    """A newer controller has taken command, and this controller will never have it again."""


class Timeout(Error, TimeoutError):
    """A wait timed out."""


class MissingRanks(Timeout):
    """A wait for the world, or a collective call, timed out. `ranks` had not arrived, or were lost."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


class LostError(Error):
    """A snapshot was committed and cannot be had. The message names what is missing."""


class NoMemory(Error, MemoryError):
    """A snapshot does not fit in the memory that is left. The message has the sizes."""


class RunEnded(StateError):
    """This start of the job records no more: a rank or a keeper has gone, or the ranks disagreed."""


class NoKeeper(Error, ConnectionError):
    """The job's keeper on this machine was not found, or has ended."""


class KeeperRunning(BusyError):
    """The job has a keeper on this machine already, which its ranks can use."""


class KeeperStopped(Error):
    """A keeper ended without the job's normal end: it lingered too long, gave way or was told to stop."""
