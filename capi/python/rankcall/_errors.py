"""The exceptions. An argument of the wrong type raises a plain TypeError."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._report import Report


class Error(Exception):
    """The base of all that rankcall raises."""


class ArgumentError(Error, ValueError):
    """An argument is malformed or past a limit."""


class StateError(Error, RuntimeError):
    """The call does not fit the object's state."""


class BusyError(StateError):
    """An action is running."""


class ClosedError(StateError):
    """The object has been closed."""


class ForkedError(StateError):
    """This process was forked from one that had started the library."""


class LibraryError(Error):
    """The shared library is missing, or is not one that this package can use."""


class NetworkError(Error, OSError):
    """An address could not be looked up or bound."""


class RefusedError(Error):
    """The controller will not have this worker."""


class Superseded(StateError):
    """A newer controller has taken command, for good."""


class Timeout(Error, TimeoutError):
    """A wait ran out."""


class MissingRanks(Timeout):
    """A wait for the world ran out. `ranks` had not joined, or were lost."""

    def __init__(self, message: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)


class ActionFailed(Error):
    """Raised by `Report.check`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)

    @property
    def report(self) -> Report:
        report: Report = self.args[0]
        return report
