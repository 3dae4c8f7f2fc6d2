"""What a server and a client of dgl.distributed share: a connection each way to every peer."""

from __future__ import annotations

import time
from typing import Callable, TypeVar

from .. import _arguments
from .._errors import Cancelled
from ._endpoint import DEFAULT_SLOT_TIMEOUT_SECONDS
from ._errors import PeerError, QueueClosed
from ._message import RPCMessage
from ._receiver import Receiver
from ._sender import Sender

_Self = TypeVar("_Self", bound="Node")
# A receive from any sender skips the senders that have ended. So after this long without a message, each
# connection is polled to find them.
_POLL_INTERVAL_SECONDS = 0.25


class Deadline:
    """The timeout of an operation that has several waits. It also detects a cancel between two waits."""

    def __init__(self, node: Node, timeout: float | None) -> None:
        self._end = time.monotonic() + _arguments.timeout_seconds(timeout)
        self._node, self._cancels = node, node._cancels

    def left(self) -> float:
        if self._node._cancels != self._cancels:
            raise Cancelled("the wait was cancelled")
        return max(self._end - time.monotonic(), 0)


class Node:
    """The base class of Server and Client. It owns one Sender and one Receiver, and closes them together."""

    def __init__(
        self, peers: int, queue_size: int, slot_timeout: float | None = DEFAULT_SLOT_TIMEOUT_SECONDS
    ) -> None:
        self._peers, self._cancels = peers, 0
        self._sender = Sender(queue_size)
        try:
            self._receiver = Receiver(queue_size, slot_timeout=slot_timeout)
        except BaseException:
            self._sender.close()
            raise

    @property
    def address(self) -> str:
        """The "tcp://HOST:PORT" at which it listens."""
        return self._receiver.address

    def cancel(self) -> None:
        """Makes a wait that is in progress raise Cancelled. Any thread may call it."""
        self._cancels += 1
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

    def _receive(self, deadline: Deadline, on_ended: Callable[[int], None]) -> tuple[RPCMessage, int] | None:
        """Returns a message and its connection, or None at the deadline.

        While no message comes, it calls `on_ended` for each connection that has ended.
        """
        while True:
            try:
                received = self._receiver.recv_message(min(deadline.left(), _POLL_INTERVAL_SECONDS))
            except QueueClosed:
                self._poll_each_connection(on_ended)
                raise
            received = received or self._poll_each_connection(on_ended)
            if received or not deadline.left():
                return received

    def _poll_each_connection(self, on_ended: Callable[[int], None]) -> tuple[RPCMessage, int] | None:
        ended = []
        for connection in range(self._peers):
            try:
                if message := self._receiver.recv_message_from(connection, 0):
                    return message, connection
            except (QueueClosed, PeerError):
                if self._receiver.closed:
                    raise
                ended.append(connection)
        for connection in ended:
            on_ended(connection)
        return None
