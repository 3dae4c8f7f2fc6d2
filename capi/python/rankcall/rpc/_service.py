"""A service, which has a handler and calls its counterparts on other ranks, and the requests that it gets."""

from __future__ import annotations

import ctypes
import functools
import traceback
from collections.abc import Sequence
from typing import Callable

from .. import _abi, _arguments, _memory, _transport
from .._abi import Code
from .._errors import StateError
from .._future import Future
from .._library import invoke, unchecked
from ._archive import BinaryArchive
from ._messages import Callback, Part, parts_array, read_archive
from ._rank import Rank

_DROPPED = b"the request was dropped without an answer"


class Request:
    """A call, as the serving rank sees it. Any thread may answer it, once. If it is dropped, it fails."""

    def __init__(self, service: Service, message: _abi.RpcMessage) -> None:
        self.service = service
        self.client_id: int = message.client_id
        self.server_id: int = message.server_id
        self.consumer_id: int = message.consumer_id
        self.archive = read_archive(message)
        self._id, self._rank = ctypes.c_uint64(message.id), service._rank
        self._answered = False
        self._finalizer = _memory.Finalizer(
            functools.partial(unchecked("rpc_fail"), self._rank._handle, self._id, _DROPPED, None)
        )

    @property
    def withdrawn(self) -> bool:
        """Whether the call has timed out or been cancelled, so that a long handler can stop early."""
        return self._rank.is_withdrawn(self._id.value)

    def reply(self, *archives: Part) -> None:
        """Paddle's send_response. The archives are copied end to end."""
        keepalive: list[object] = []
        parts = parts_array(archives, keepalive)
        self._answer("rpc_reply", parts, len(parts))

    def fail(self, text: str) -> None:
        """Gives the caller a HandlerError with this text."""
        self._answer("rpc_fail", _arguments.error_text("the failure's text", text))

    def __reduce__(self) -> str:
        raise TypeError("a Request cannot be pickled or copied")

    def _answer(self, function: str, *arguments: object) -> None:
        handle = self._rank._checked_handle()
        if self._answered:
            raise StateError("the request has been answered")
        invoke(function, handle, self._id, *arguments)
        self._answered = True
        self._finalizer.detach()

    def _fail_unless_answered(self, text: str) -> None:
        if not self._answered:
            cause = _arguments.error_text("the failure's text", text)
            invoke("rpc_fail", self._rank._handle, self._id, cause, allow=(Code.STATE, Code.HANDLE))


Handler = Callable[[Request], object]


class Service:
    """Made by `RpcServer.add_service`. Any thread may use it.

    A call joins its archives end to end, so the handler sees one archive. Calls may be handled in any order.
    """

    def __init__(self, rank: Rank, handler: Handler, simplex: bool) -> None:
        if not callable(handler):
            raise _arguments.wrong_type("the handler", "callable", handler)
        self._rank, self._handler, self._simplex = rank, handler, _arguments.flag("simplex", simplex)
        self._handle = 0

    def send_request(
        self,
        rank: int,
        *archives: Part,
        callback: Callback,
        consumer_id: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Returns without waiting. Unless it raises, the callback runs once, with the reply or the error."""
        if not callable(callback):
            raise _arguments.wrong_type("the callback", "callable", callback)
        keepalive: list[object] = []
        self._rank.send(self._request(rank, archives, consumer_id, keepalive), callback, timeout)

    def call(
        self, rank: int, *archives: Part, consumer_id: int = 0, timeout: float | None = None
    ) -> BinaryArchive:
        """Waits for the reply."""
        keepalive: list[object] = []
        request = self._request(rank, archives, consumer_id, keepalive)
        return self._rank._run("call", request, timeout=timeout, decode=BinaryArchive)

    def start_call(
        self, rank: int, *archives: Part, consumer_id: int = 0, timeout: float | None = None
    ) -> Future[BinaryArchive]:
        keepalive: list[object] = []
        request = self._request(rank, archives, consumer_id, keepalive)
        return self._rank._start("call", request, timeout=timeout, decode=BinaryArchive)

    def remote_handle(self, rank: int) -> int:
        """Paddle's remote_pointer: the number that names this service on that rank."""
        handle = ctypes.c_uint64()
        invoke("rpc_remote_handle", self._rank._checked_handle(), self._handle, _transport.peer(rank), handle)
        return handle.value

    @property
    def outstanding(self) -> int:
        """This rank's calls that have not ended, or whose callbacks have not returned."""
        count = ctypes.c_int64()
        invoke("rpc_outstanding", self._rank._checked_handle(), self._handle, count)
        return count.value

    def increase_request(self) -> None:
        """Counts work of your own as an outstanding call, so that `remove_service` and `finalize` wait."""
        invoke("rpc_increase_request", self._rank._checked_handle(), self._handle)

    def decrease_request(self) -> None:
        invoke("rpc_decrease_request", self._rank._checked_handle(), self._handle)

    def _request(
        self, rank: int, archives: Sequence[Part], consumer_id: int, keepalive: list[object]
    ) -> _abi.RpcRequest:
        return _abi.RpcRequest(
            service=self._handle,
            parts=parts_array(archives, keepalive),
            part_count=len(archives),
            rank=_transport.peer(rank),
            consumer_id=_arguments.signed("consumer_id", consumer_id, 32),
        )

    def _accept(self, message: _abi.RpcMessage) -> Callable[[], None]:
        """Copies a request out of the library, and returns the task that runs the handler on it."""
        self._handle = message.service  # A request can arrive before add_service has returned the handle.
        return functools.partial(self._serve, Request(self, message))

    def _serve(self, request: Request) -> None:
        try:
            self._handler(request)
        except BaseException as cause:
            request._fail_unless_answered(
                "".join(traceback.format_exception_only(type(cause), cause)).strip()
            )
            raise
        if not self._simplex:
            request._fail_unless_answered(
                "the handler of a service that is not simplex returned without an answer"
            )
