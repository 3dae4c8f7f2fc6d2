"""One process's communicator in a DistDGL job, with the calls that DGL makes of its own communicator."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

import torch

from .._errors import Error, NetworkError
from .._logs import logger
from .._report import printable
from .._tensor import Tensor
from ._errors import PeerError, QueueClosed
from ._job_node import JobNode
from ._message import RPCMessage
from ._receiver import Receiver
from ._sender import Sender

# How long a failed call waits for the node to name the process that failed first. The node takes up to a
# second.
NAMING_TIMEOUT = 1.5


class Communicator:
    """Once the job has failed, every call raises PeerError with the first cause, so DGL's exit barrier
    cannot hang. A process that is not in such a call is ended after `exit_after` seconds."""

    def __init__(self, queue_size: int, threads: int, peer_role: str, exit_after: float | None) -> None:
        self._sender, self._receiver = Sender(queue_size, threads), Receiver(queue_size, threads)
        self.node = JobNode(self._sender, self._receiver, peer_role)
        self.own_role = "client" if peer_role == "server" else "server"
        self.last_received: RPCMessage | None = None
        self._is_listening = False
        threading.Thread(target=self._watch, args=[exit_after], name="rankcall-dgl", daemon=True).start()

    @property
    def is_finished(self) -> bool:
        return self._sender.closed and self._receiver.closed

    def _watch(self, exit_after: float | None) -> None:
        if (cause := self.node.await_failure()) is None:
            return
        logger.error("the DGL job has failed: %s", printable(cause))
        if exit_after is not None:
            # The main thread may be waiting for a sampler or in a collective, where it cannot be interrupted.
            time.sleep(exit_after)
            with suppress(Exception):
                sys.stdout.flush()
            with suppress(Exception):  # No traceback will follow, and the log may have no handler.
                os.write(2, f"rankcall: exiting, since the DGL job has failed: {printable(cause)}\n".encode())
            os._exit(1)

    def blame(self, error: Error) -> NoReturn:
        """Raises the job's first failure if this error follows from it."""
        is_consequence = isinstance(error, (PeerError, QueueClosed, NetworkError))
        if cause := self.node.await_failure(NAMING_TIMEOUT if isinstance(error, PeerError) else 0):
            failure = PeerError(f"the DGL job has failed: {cause}")
            raise failure from (None if is_consequence else error)
        raise error

    def connect_receiver(self, ip: str, port: int, id: int) -> bool:
        try:
            return self._sender.connect_receiver(f"tcp://{ip}:{port}", id)
        except Error as error:
            self.blame(error)

    def connect_receiver_finalize(self, tries: int) -> bool:
        try:
            is_connected = self._sender.connect_receiver_finalize(max(tries, 1))
        except Error as error:
            self.blame(error)
        if not is_connected and self.node.await_failure(0):
            self.blame(QueueClosed())
        return is_connected

    def wait_for_senders(self, ip: str, port: int, count: int) -> None:
        self._is_listening = True
        try:
            self._receiver.wait(f"tcp://{ip}:{port}", count)
        except Error as error:
            self.blame(error)

    def send(self, message: RPCMessage, id: int) -> None:
        try:
            self._sender.send(message, id)
        except Error as error:
            self.blame(error)

    def receive(self, timeout: int = 0) -> RPCMessage | None:
        """The timeout is in milliseconds, and 0 is for ever."""
        try:
            received = self._receiver.recv_message(timeout / 1000 or None)
        except Error as error:
            self.blame(error)
        if received is None:
            return None
        message = received[0]
        if self.node.is_stale(message):
            return self.receive(timeout)
        self.last_received = message._replace(data=b"", tensors=()) if message.tensors else message
        return message._replace(tensors=list(map(_to_torch, message.tensors))) if message.tensors else message

    def finalize_sender(self) -> None:
        try:
            self._sender.finalize(None)
        except PeerError as error:
            # DGL's receiver closes without reading the end signal, which resets the connection.
            if self.node.await_failure(0):
                self.blame(error)
        except Error as error:
            self.blame(error)
        self._close_if_finished()

    def finalize_receiver(self) -> None:
        """Waits until every sender has ended. Unread messages are dropped, whereas DGL would hang on them."""
        try:
            while self._is_listening and not self._receiver.closed:
                self._receiver.recv_message()
        except QueueClosed as error:
            if self.node.await_failure(0):
                self.blame(error)
        except Error as error:
            self.blame(error)
        self._receiver.close()
        self._close_if_finished()

    def _close_if_finished(self) -> None:
        if self.is_finished:
            self.node.close()


def _to_torch(tensor: Any) -> Any:
    if not isinstance(tensor, Tensor):
        return torch.from_numpy(tensor)
    dtype = getattr(torch, tensor.dtype)  # NumPy has no bfloat16.
    if not tensor.data.nbytes:
        return torch.empty(tensor.shape, dtype=dtype)
    return torch.frombuffer(tensor.data, dtype=dtype).reshape(tensor.shape)
