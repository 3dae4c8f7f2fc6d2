"""The threads that hand other clients' messages to a handler."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from typing import Callable, NamedTuple

from .. import _abi, _arguments
from .._abi import Code
from .._library import invoke
from .._lifetime import SLICE_SECONDS, UNFINISHED, InternalThread
from .._logs import logger

_HANDLER_TIMEOUT_SECONDS = 2.0
_ENDED = (Code.STATE, Code.HANDLE)


class Message(NamedTuple):
    type: int
    sender: int
    data: bytes


Handler = Callable[[Message], object]


class Inbox:
    """Handles each message on a thread of its own, so that no sender holds up another.

    The library gives out one message of each sender at a time, which bounds the number of threads.
    """

    def __init__(self, client: ctypes.c_void_p, handler: Handler) -> None:
        self._client, self._handler = client, handler
        self._ended = False
        self._handling: list[InternalThread] = []  # Only the receiving thread changes this list.
        self._thread_state = threading.local()
        self._receive_thread = InternalThread("ps", self._receive_loop)

    def in_handler_thread(self) -> bool:
        """Whether this thread is one that runs the handler."""
        return hasattr(self._thread_state, "message_id")

    def end(self) -> None:
        """Stops all reading of the client's memory, and gives the running handlers some time to answer."""
        self._ended = True
        while self._receive_thread.is_alive():
            invoke("ps_client_cancel", self._client)
            self._receive_thread.join(SLICE_SECONDS)
        deadline = time.monotonic() + _HANDLER_TIMEOUT_SECONDS
        for thread in self._handling:
            thread.join(max(deadline - time.monotonic(), 0))

    def _receive_loop(self) -> None:
        taken = _abi.PsMessage()
        while not self._ended:
            if invoke("ps_client_next_message", self._client, 1000, taken, allow=UNFINISHED):
                continue
            message = Message(
                taken.type, getattr(taken, "from"), ctypes.string_at(taken.data or 0, taken.size)
            )
            self._handling = [thread for thread in self._handling if thread.is_alive()]
            try:
                self._handling.append(
                    InternalThread("ps-handler", functools.partial(self._handle, taken.id, message))
                )
            except RuntimeError as cause:
                self._answer(taken.id, cause)

    def _handle(self, id: int, message: Message) -> None:
        self._thread_state.message_id = id
        try:
            self._handler(message)
        except BaseException as cause:
            logger.exception("the handler of a message from client %d raised", message.sender)
            self._answer(id, cause)
        else:
            self._answer(id, None)

    def _answer(self, id: int, cause: BaseException | None) -> None:
        text = (
            None if cause is None else _arguments.error_text("a failure", f"{type(cause).__name__}: {cause}")
        )
        invoke("ps_client_answer", self._client, id, text, allow=_ENDED)
