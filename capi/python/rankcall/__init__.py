"""Tell every rank of a training job to do something, and know exactly who did.

Times are in seconds. Importing loads nothing: the library starts with the first Controller, Worker or Engine.
"""

from ._abi import VERSION as _VERSION
from ._controller import Controller, Event, Recent
from ._engine import Engine, Message
from ._errors import (
    ActionFailed,
    ArgumentError,
    BusyError,
    ClosedError,
    Error,
    ForkedError,
    LibraryError,
    MissingRanks,
    NetworkError,
    RefusedError,
    StateError,
    Superseded,
    Timeout,
)
from ._report import RankReport, Report
from ._stacks import Frame, StackGroup, Stacks
from ._tls import TLS
from ._worker import Worker

__version__ = ".".join(map(str, _VERSION))

__all__ = [
    "TLS",
    "ActionFailed",
    "ArgumentError",
    "BusyError",
    "ClosedError",
    "Controller",
    "Engine",
    "Error",
    "Event",
    "ForkedError",
    "Frame",
    "LibraryError",
    "Message",
    "MissingRanks",
    "NetworkError",
    "RankReport",
    "Recent",
    "RefusedError",
    "Report",
    "StackGroup",
    "Stacks",
    "StateError",
    "Superseded",
    "Timeout",
    "Worker",
]
