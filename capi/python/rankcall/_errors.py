"""The exceptions, except ActionFailed, which is in _report.py. A wrong type raises a plain TypeError."""

from __future__ import annotations

from collections.abc import Sequence


class Error(Exception):
    """The base of all that rankcall raises.

    When work with peers fails, `ranks` are missing or at fault, and `brpc_code` is brpc's code or 0.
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
    """The shared library is missing, or is not one that this package can use."""


class NetworkError(Error, OSError):
    """An address could not be looked up, bound or reached."""


class FileError(Error, OSError):
    """A file of this process could not be written."""


class RefusedError(Error):
    """The controller will not have this worker, or a peer this request."""


class PeerError(Error, ConnectionError):
    """A peer died, is closing, or sent bad bytes."""


class HandlerError(Error):
    """A peer's handler failed."""


class Cancelled(Error):
    """`cancel` ended the wait or the work."""


class Superseded(StateError):
    """A newer controller has taken command, for good."""


class Timeout(Error, TimeoutError):
    """A wait ran out."""


class MissingRanks(Timeout):
    """A wait for the world, or a collective call, ran out. `ranks` had not come, or were lost."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)
