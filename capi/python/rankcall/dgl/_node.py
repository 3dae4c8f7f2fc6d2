"""What a server and a client of dgl.distributed share: a connection each way to every peer."""

from __future__ import annotations

from typing import TypeVar

from .._errors import Error
from ._receiver import Receiver
from ._sender import Sender

_Self = TypeVar("_Self", bound="Node")


class Node:
    def __init__(self, queue_size: int) -> None:
        self._sender = Sender(queue_size)
        try:
            self._receiver = Receiver(queue_size)
        except Error:
            self._sender.close()
            raise

    @property
    def address(self) -> str:
        """The "tcp://HOST:PORT" at which it listens."""
        return self._receiver.address

    def cancel(self) -> None:
        """Makes a wait that is in progress raise Cancelled. Any thread may call it."""
        self._sender.cancel()
        self._receiver.cancel()

    def close(self) -> None:
        """Leaves without the exit step. Any thread may call it, more than once."""
        try:
            self._sender.close()
        finally:
            self._receiver.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
