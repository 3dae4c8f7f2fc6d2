"""The library's node, which watches a sender and a receiver for the death of any peer, and pulls rows."""

from __future__ import annotations

import ctypes
import threading
from typing import Any, NamedTuple

from .. import _abi
from .._abi import Code
from .._errors import PeerError
from .._library import Exceptions, invoke, unchecked
from .._lifetime import UNFINISHED, Closable, slices
from ._endpoint import FULL_SLICE
from ._errors import exception
from ._message import RPCMessage, to_struct
from ._receiver import Receiver
from ._sender import Sender

_PULL_UNFINISHED = (Code.DGL_FULL, Code.DGL_EMPTY)
_ANY_END = (*UNFINISHED, Code.HANDLE, Code.DGL_CLOSED)
_FAILURE: Exceptions = {Code.PEER: PeerError}
_Int64s = ctypes.POINTER(ctypes.c_int64)


class Placement(NamedTuple):
    """Where a process is in its job."""

    machine: int
    machines: int
    servers_per_machine: int


class JobNode(Closable):
    """Wraps rankcall_dgl_node. Its arrays are contiguous PyTorch tensors, and its ids are int64."""

    _kind = "dgl_node"

    def __init__(self, sender: Sender, receiver: Receiver, peer_role: str) -> None:
        self._sender = sender
        self._pulling = threading.Lock()  # A second pull would make the library abandon the first.
        # These are kept alive, because the library may still write to an interrupted pull's result.
        self._results: list[Any] = []
        self._interrupted: set[tuple[int, int]] = set()  # The services and numbers of such pulls.
        self._pull = unchecked("dgl_node_pull")
        super().__init__(sender._checked_handle(), receiver._checked_handle(), peer_role.encode())

    def await_failure(self, timeout: float | None = None) -> str | None:
        """Returns the job's first failure, or None after the timeout or once the node is closed."""
        for ms in slices(timeout):
            try:
                if (
                    invoke("dgl_node_wait", self._handle, ms, allow=_ANY_END, exceptions=_FAILURE)
                    not in UNFINISHED
                ):
                    break
            except PeerError as failure:
                return str(failure)
            if self._closed:
                break
        return None

    def fail(self, cause: str) -> None:
        text = cause.replace("\0", " ").encode(errors="backslashreplace")
        invoke("dgl_node_fail", self._handle, text, allow=(Code.HANDLE,))

    def pull(
        self, request: RPCMessage, place: Placement, ids: Any, owners: Any, local_rows: Any, result: Any
    ) -> None:
        """`request` has this machine's part of the table as its tensor."""
        keepalive: list[object] = []
        message, error = to_struct(request, keepalive), _abi.Error()
        pull = _abi.DglPull(
            ids=ctypes.cast(ids.data_ptr(), _Int64s),
            owners=ctypes.cast(owners.data_ptr(), _Int64s),
            count=ids.numel(),
            local_rows=ctypes.cast(local_rows.data_ptr(), _Int64s),
            local_count=local_rows.numel(),
            result=result.data_ptr(),
            result_size=result.numel() * result.element_size(),
            machine=place.machine,
            machines=place.machines,
            servers_per_machine=place.servers_per_machine,
        )
        arguments = self._handle, message, ctypes.byref(pull), FULL_SLICE, ctypes.byref(error)
        with self._pulling:
            self._results.append(result)
            try:
                while (code := self._pull(*arguments)) in _PULL_UNFINISHED:
                    pass
            except BaseException:
                self._interrupted.add((request.service_id, request.msg_seq))
                raise
            if code:
                raise exception(error)
            self._results.clear()

    def is_stale(self, response: RPCMessage) -> bool:
        """Whether it answers an interrupted pull. DGL would take it for the answer to a later request."""
        return bool(self._interrupted) and (response.service_id, response.msg_seq) in self._interrupted

    def send_rows(self, message: RPCMessage, rows: Any, id: int) -> None:
        """`message` has the whole table as its tensor."""
        keepalive: list[object] = []
        chosen = ctypes.c_void_p(rows.data_ptr()), ctypes.c_size_t(rows.numel())
        self._sender._call("send_rows", to_struct(message, keepalive), *chosen, id, timeout=None, peer=id)

    def _release(self) -> None:
        self._destroy()
