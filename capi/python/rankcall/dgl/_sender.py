"""The sending end."""

from __future__ import annotations

from ctypes import c_size_t, c_void_p

from .. import _arguments
from .._abi import Code
from .._errors import Cancelled, Error, NetworkError, Timeout
from .._library import invoke, unchecked
from .._logs import logger
from .._memory import borrow
from ._endpoint import DEFAULT_QUEUE_SIZE, FULL_SLICE, MAX_ID, Endpoint, after_first_slice, first_slice
from ._message import RPCMessage, to_struct

ADDED = 3400
_CLOSE_TIMEOUT_SECONDS = 2.0


class Sender(Endpoint):
    """Sends to any number of receivers, in order for each. Any thread may use it."""

    _kind = "dgl_sender"

    def __init__(self, queue_size: int = DEFAULT_QUEUE_SIZE, max_thread_count: int = 0) -> None:
        """It has `max_thread_count` queues of `queue_size` bytes. 0 means one for each receiver."""
        super().__init__(queue_size, max_thread_count)
        self._send, self._send_message = unchecked("dgl_sender_send"), unchecked("dgl_sender_send_message")

    def connect_receiver(self, addr: str, id: int) -> bool:
        """Records "tcp://HOST:PORT" under an id, and returns True as DGL does. Nothing is dialled yet."""
        address, id = _arguments.text("addr", addr), _arguments.integer("id", id, 0, MAX_ID)
        invoke("dgl_sender_connect_receiver", self._checked_handle(), address, id)
        return True

    def connect_receiver_finalize(self, tries: int, timeout: float | None = None) -> bool:
        """Dials the receivers, with 3 s for each try after the first. If it returns False, it logs why."""
        try:
            self._dial(tries, timeout)
        except (NetworkError, Timeout) as cause:
            logger.warning("%s", cause)
            return False
        return True

    def _dial(self, tries: int, timeout: float | None) -> None:
        self._call(
            "connect_receiver_finalize", _arguments.integer("tries", tries, 1, MAX_ID), timeout=timeout
        )

    def send(self, data: RPCMessage | _arguments.Bytes, id: int, timeout: float | None = None) -> int:
        """Queues a copy, waiting while there is no room, and returns DGL's 3400."""
        if type(id) is not int or not 0 <= id <= MAX_ID:
            id = _arguments.integer("id", id, 0, MAX_ID)
        cancels, ms = self._cancels, FULL_SLICE if timeout is None else first_slice(timeout)
        keepalive: list[object] = []
        arguments: tuple[object, ...]
        if isinstance(data, RPCMessage):
            message = to_struct(data, keepalive)
            if not (code := self._send_message(self._handle, message, id, ms, None)):
                return ADDED
            name, arguments = "send_message", (message, id)
        else:
            if type(data) is bytes:
                arguments = (data, c_size_t(len(data)), id)
            else:
                start, size = borrow("what is sent, unless it is an RPCMessage,", data, keepalive)
                arguments = (c_void_p(start), c_size_t(size), id)
            if not (code := self._send(self._handle, *arguments, ms, None)):
                return ADDED
            name = "send"
        if code == Code.CANCELLED:
            self._checked_handle()  # Closing cancels too, and then QueueClosed is the error to raise.
            raise Cancelled("the wait was cancelled")
        # Nothing was queued, so the call can be repeated: to go on waiting, or to learn the error's text.
        self._call(name, *arguments, timeout=after_first_slice(timeout), cancels=cancels, peer=id)
        return ADDED

    def finalize(self, timeout: float | None = 30) -> None:
        """Sends what is queued and the end signal. However that goes, the sender is then closed.

        Raises Timeout or PeerError, which say what was not sent.
        """
        if not self._closed and not self._inherited:
            self._finalize(timeout)

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure is None:
            self.finalize()
        self.close()

    def close(self) -> None:
        """As `finalize`, but it tries for only 2 s and logs what it would raise. It runs at exit."""
        try:
            self.finalize(_CLOSE_TIMEOUT_SECONDS)
        except Error as cause:
            logger.warning("a DGL sender was closed before it had finished: %s", cause)
