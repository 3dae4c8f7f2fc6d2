"""DGL's socket communicator, and the first and last steps of dgl.distributed. Only `install`, which puts
the communicator under an unchanged DistDGL job, needs DGL itself.

Times are in seconds, and None is for ever.
"""

from .._errors import Cancelled
from .._tensor import Tensor
from ._client import Client, Response
from ._errors import (
    EmptyMessage,
    MessageTooLarge,
    PayloadError,
    PeerError,
    QueueClosed,
    QueueFull,
    StatusError,
)
from ._install import install
from ._message import RPCMessage
from ._receiver import Receiver
from ._sender import ADDED, Sender
from ._server import Server

__all__ = [
    "ADDED",
    "Cancelled",
    "Client",
    "EmptyMessage",
    "MessageTooLarge",
    "PayloadError",
    "PeerError",
    "QueueClosed",
    "QueueFull",
    "RPCMessage",
    "Receiver",
    "Response",
    "Sender",
    "Server",
    "StatusError",
    "Tensor",
    "install",
]
