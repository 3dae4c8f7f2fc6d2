"""Tell every rank of a training job to do something, and know exactly who did.

Times are in seconds. Importing loads nothing: the library starts with the first object that needs it.

The package is a thin layer over the C ABI, and the protocols and decisions are in Go. Its private modules,
from the bottom up:

- _abi (generated) declares the C ABI, _library loads and calls it, and _errors has the exceptions.
- _arguments, _memory, _tensor, _tls and _transport turn Python values into what C takes.
- _lifetime has the base classes that own a handle, and explains how Ctrl-C is handled.
- _controller, _worker and _engine have the public classes, and _report has their result.
- _relay is for rankcall.torch's supervisors.
- _future and _endpoint are the base of the subpackages bus, rpc and ps.
"""

from ._controller import Controller, Event, Recent
from ._engine import Engine, Message
from ._errors import (
    ArgumentError,
    BusyError,
    Cancelled,
    ClosedError,
    Error,
    FileError,
    ForkedError,
    HandlerError,
    LibraryError,
    MissingRanks,
    NetworkError,
    PeerError,
    RefusedError,
    StateError,
    Superseded,
    Timeout,
)
from ._future import Future
from ._parallelism import set_parallelism
from ._report import ActionFailed, RankReport, Report
from ._request import Request
from ._stacks import Frame, StackGroup, Stacks
from ._tensor import Tensor
from ._tls import TLS
from ._transport import Transport
from ._version import VERSION as _VERSION
from ._worker import WAIT_PHASE, Worker

__version__ = ".".join(map(str, _VERSION))

__all__ = [
    "TLS",
    "WAIT_PHASE",
    "ActionFailed",
    "ArgumentError",
    "BusyError",
    "Cancelled",
    "ClosedError",
    "Controller",
    "Engine",
    "Error",
    "Event",
    "FileError",
    "ForkedError",
    "Frame",
    "Future",
    "HandlerError",
    "LibraryError",
    "Message",
    "MissingRanks",
    "NetworkError",
    "PeerError",
    "RankReport",
    "Recent",
    "RefusedError",
    "Report",
    "Request",
    "StackGroup",
    "Stacks",
    "StateError",
    "Superseded",
    "Tensor",
    "Timeout",
    "Transport",
    "Worker",
    "set_parallelism",
]
