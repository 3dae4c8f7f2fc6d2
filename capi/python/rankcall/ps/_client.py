"""A trainer's client of all the servers."""

from __future__ import annotations

import ctypes
import functools
import sys
import time
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _abi, _arguments, _memory, _transport
from .._endpoint import Endpoint, no_result
from .._errors import ArgumentError, BusyError, Error, Timeout
from .._future import Future, T, TrackedFuture
from .._library import fetch, invoke
from .._lifetime import SLICE_SECONDS
from .._transport import Table, Transport
from . import _addresses, _arrays, _tables, _values
from ._inbox import Handler, Inbox
from ._tables import Tables, table_id
from ._values import BarrierType, ProfileEntry, Rows, SaveMode, Shape, Stat

_FIRST_PAUSE_SECONDS = 0.0005


class Client(Endpoint):
    """Calls all servers concurrently. Any thread may use it.

    A call copies its inputs and returns a future. It blocks only while the queue of unanswered calls is full,
    and that time counts towards its `timeout`. A call that raises has sent nothing.
    """

    _kind = "ps_client"

    def __init__(
        self,
        tables: Tables,
        servers: Table,
        *,
        id: int = 0,
        listen: str | None = None,
        handler: Handler | None = None,
        transport: Transport | None = None,
    ) -> None:
        """It connects only when there is a call. Other clients' messages come to `listen`, for `handler`."""
        if handler is not None and not callable(handler):
            raise _arguments.wrong_type("the handler", "callable", handler)
        if bool(_arguments.optional_text("listen", listen)) != (handler is not None):
            raise ArgumentError("a client that takes messages needs both `listen` and `handler`")
        entries = _transport.table_array(servers)
        config = _abi.PsClientConfig(
            tables=ctypes.pointer(_tables.to_struct(tables)),
            servers=entries,
            server_count=len(entries),
            listen=_arguments.optional_text("listen", listen),
            transport=ctypes.pointer(_transport.to_struct(transport)),
            id=_arguments.integer("id", id, 0, _abi.TRANSPORT_MAX_PEERS - 1),
        )
        self._shapes: dict[int, Shape] = {}
        self._inbox: Inbox | None = None
        super().__init__(config)
        self._address = fetch("ps_client_address", self._handle).decode()
        if handler is not None:
            self._inbox = Inbox(self._handle, handler)

    def shape(self, table: int) -> Shape:
        if (id := table_id(table)) not in self._shapes:
            shape = _abi.PsShape()
            invoke("ps_client_shape", self._checked_handle(), id, shape)
            self._shapes[id] = Shape(shape.size, shape.pull_width, shape.push_width)
        return self._shapes[id]

    def servers_of(self, table: int, keys: ArrayLike) -> NDArray[np.int32]:
        """The server that has each key."""
        keys = _arrays.keys(keys)
        servers = np.empty(keys.shape, np.int32)
        arguments = (table_id(table), keys.ctypes.data, keys.size, servers.ctypes.data)
        invoke("ps_client_servers_of", self._checked_handle(), *arguments)
        return servers

    @overload
    def pull_dense(
        self, table: int, out: None = None, *, timeout: float | None = None
    ) -> Future[NDArray[np.float32]]: ...

    @overload
    def pull_dense(self, table: int, out: T, *, timeout: float | None = None) -> Future[T]: ...

    def pull_dense(self, table: int, out: Any = None, *, timeout: float | None = None) -> Future[Any]:
        """The result is `out`: an array, or a list of arrays that end to end are as long as the table.

        Dropping the future ends the pull.
        """
        if out is None:
            out = np.empty(self.shape(table).size, np.float32)
        pieces = [_arrays.fillable(piece) for piece in (out if isinstance(out, (list, tuple)) else [out])]
        future = Future(self, lambda _: out, output=pieces)
        return self._begin(future, "pull_dense", table_id(table), *_arrays.regions(pieces), timeout=timeout)

    def push_dense(
        self, table: int, gradient: ArrayLike | Sequence[ArrayLike], *, timeout: float | None = None
    ) -> Future[None]:
        """The table's rule applies the gradient, which may be a list of arrays."""
        pieces = _arrays.pieces("the gradient", gradient)
        return self._start_without_result(
            "push_dense", table_id(table), *_arrays.regions(pieces), timeout=timeout
        )

    def push_dense_param(
        self, table: int, values: ArrayLike | Sequence[ArrayLike], *, timeout: float | None = None
    ) -> Future[None]:
        """Overwrites the table."""
        pieces = _arrays.pieces("the values", values)
        return self._start_without_result(
            "push_dense_param", table_id(table), *_arrays.regions(pieces), timeout=timeout
        )

    def pull_sparse(
        self,
        table: int,
        keys: ArrayLike,
        out: NDArray[np.float32] | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[NDArray[np.float32]]:
        """The result is `out`, with a row for each key. What a key lacks is zeros.

        Dropping the future ends the pull.
        """
        keys, width = _arrays.keys(keys), self.shape(table).pull_width
        filled = np.empty((*keys.shape, width), np.float32) if out is None else _arrays.fillable(out)
        rows = _arrays.rows(keys, "out", filled, width)
        future = Future(self, lambda _: filled, output=filled)
        return self._begin(future, "pull_sparse", table_id(table), rows, timeout=timeout)

    def push_sparse(
        self, table: int, keys: ArrayLike, values: ArrayLike, *, timeout: float | None = None
    ) -> Future[None]:
        """A sparse table's rows are slot, show, click, the gradient of the weight and that of embedx.

        A geo table's are added to its own. A repeated key is applied in turn.
        """
        return self._push_rows("push_sparse", table, keys, values, timeout=timeout)

    def push_sparse_partial(
        self, table: int, server: int, keys: ArrayLike, values: ArrayLike, *, timeout: float | None = None
    ) -> Future[None]:
        """As `push_sparse`, for keys that all belong to one server."""
        server = _arguments.signed("the server", server, 32)
        return self._push_rows("push_sparse_partial", table, keys, values, server, timeout=timeout)

    def push_sparse_param(
        self, table: int, keys: ArrayLike, values: ArrayLike, *, timeout: float | None = None
    ) -> Future[None]:
        """Overwrites rows of a geo table."""
        return self._push_rows("push_sparse_param", table, keys, values, timeout=timeout)

    def pull_geo_param(self, table: int, server: int, *, timeout: float | None = None) -> Future[Rows]:
        """One server's rows of a geo table that have been pushed to since this trainer last asked."""
        decode = functools.partial(_values.decode_rows, self.shape(table).pull_width)
        server = _arguments.signed("the server", server, 32)
        return self._start("pull_geo_param", table_id(table), server, timeout=timeout, decode=decode)

    def push_global_step(self, table: int, steps: int = 1, *, timeout: float | None = None) -> Future[None]:
        steps = _arguments.signed("steps", steps, 64)
        return self._start_without_result("push_global_step", table_id(table), steps, timeout=timeout)

    def flush(self, *, timeout: float | None = None) -> Future[None]:
        """Ends when all earlier pushes have ended. It fails with the first push error not yet raised."""
        return self._start_tracked("flush", timeout=timeout)

    def finalize(self, *, timeout: float | None = None) -> None:
        """Waits for all calls, and then closes the client in any case.

        It raises what a flush would, or else the unread failure of a save, load, clear, shrink or export.
        """
        _arguments.timeout_seconds(timeout)
        try:
            # The library's own finalize would close before the running handlers had answered.
            self._start_without_result("drain", timeout=timeout).result()
        finally:
            self.close()

    def barrier(
        self, table: int, type: BarrierType | int = BarrierType.SEND_BARRIER, *, timeout: float | None = None
    ) -> Future[None]:
        """Ends when every trainer that has not left has arrived. Later calls wait for it.

        After a timeout, the next call resumes the same barrier.
        """
        type = _arguments.signed("the type", type, 32)
        future = Future(self, no_result, collective=True)
        return self._begin(future, "barrier", table_id(table), type, timeout=timeout)

    def shrink(self, table: int, *, timeout: float | None = None) -> Future[None]:
        """Lets show and click of a sparse table's rows decay, and drops those that are rare or old."""
        return self._start_tracked("shrink", table_id(table), timeout=timeout)

    def save(
        self,
        table: int,
        path: _addresses.Path,
        mode: SaveMode | int = SaveMode.CHECKPOINT,
        *,
        timeout: float | None = None,
    ) -> Future[None]:
        """One table or ALL_TABLES, to a path in the servers' data directories."""
        arguments = (
            table_id(table),
            _addresses.path("the path", path),
            _arguments.signed("the mode", mode, 32),
        )
        return self._start_tracked("save", *arguments, timeout=timeout)

    def load(
        self, table: int, path: _addresses.Path, *, merge: bool = False, timeout: float | None = None
    ) -> Future[None]:
        """One table or ALL_TABLES. A full save gives exactly its model, unless `merge` keeps other rows."""
        name = "merge" if _arguments.flag("merge", merge) else "load"
        return self._start_tracked(name, table_id(table), _addresses.path("the path", path), timeout=timeout)

    def is_initial(self, table: int, *, timeout: float | None = None) -> Future[bool]:
        """Whether nothing has been pushed to or loaded into the table, since the start or a clear."""
        return self._start("is_initial", table_id(table), timeout=timeout, decode=any)

    def clear(self, table: int, *, timeout: float | None = None) -> Future[None]:
        """Leaves one table, or ALL_TABLES, as at the start."""
        return self._start_tracked("clear", table_id(table), timeout=timeout)

    def recv_and_save_table(
        self, table: int, directory: _addresses.Path, *, timeout: float | None = None
    ) -> Future[None]:
        """Writes the first `rows` rows as one of Paddle's tensors, under the table's `name`, locally."""
        path = _addresses.path("the directory", directory)
        return self._start_tracked("recv_and_save_table", table_id(table), path, timeout=timeout)

    def table_stat(self, table: int, *, timeout: float | None = None) -> Future[Stat]:
        return self._start("table_stat", table_id(table), timeout=timeout, decode=_values.decode_stat)

    def start_profiler(self, *, timeout: float | None = None) -> Future[None]:
        return self._start_without_result("start_profiler", timeout=timeout)

    def stop_profiler(self, *, timeout: float | None = None) -> Future[list[ProfileEntry]]:
        return self._start("stop_profiler", timeout=timeout, decode=_values.decode_profile)

    def stop_server(self, *, timeout: float | None = None) -> Future[None]:
        """Stops all the servers, even if other clients are using them."""
        return self._start_without_result("stop_server", timeout=timeout)

    @property
    def address(self) -> str:
        """The "HOST:PORT" at which this client takes messages, or ""."""
        return self._address

    def connect_clients(
        self,
        addresses: Table | Sequence[int],
        *,
        call_timeout: float | None = 0,
        connect_timeout: float | None = 0,
        max_retry: int | None = None,
    ) -> None:
        """Takes every client's address in the order of their ids, or packed in any order.

        A setting that is left out is as in this client's transport.
        """
        entries = _transport.table_array(_addresses.of_clients(addresses))
        settings = (
            _transport.time_ms("call_timeout", call_timeout),
            _transport.time_ms("connect_timeout", connect_timeout),
            0 if max_retry is None else _arguments.integer("max_retry", max_retry, 0, 2**31 - 1) or -1,
        )
        invoke("ps_client_connect_clients", self._checked_handle(), entries, len(entries), *settings)

    def send_to_client(
        self, to: int, type: int, data: _arguments.Bytes = b"", *, timeout: float | None = None
    ) -> Future[None]:
        """Ends when that client's handler has returned, and with RefusedError if it raised."""
        keepalive: list[object] = []
        to, type = _arguments.signed("to", to, 32), _arguments.integer("the type", type, 0, 2**32 - 1)
        return self._start_without_result(
            "send_to_client", to, type, *_memory.borrow("the data", data, keepalive), timeout=timeout
        )

    def __exit__(self, _: object = None, raised: object = None, *__: object) -> None:
        """Finalizes, unless an exception other than a successful `sys.exit` is leaving the block."""
        self._end(normally=raised is None or (isinstance(raised, SystemExit) and raised.code in (None, 0)))

    def _end_at_exit(self) -> None:
        """Finalizes, unless an exception has ended the program. One at an interactive prompt has not."""
        try:
            self._end(normally=hasattr(sys, "ps1") or getattr(sys, "last_value", None) is None)
        except Error as cause:  # Python would show only the last of several clients' errors.
            print(f"rankcall: a call of a parameter server's client has failed: {cause}", file=sys.stderr)

    def _end(self, normally: bool) -> None:
        if normally and not self._closed and not self._inherited:
            self.finalize()
        else:
            self.close()

    def _start_tracked(self, name: str, *arguments: object, timeout: float | None) -> Future[None]:
        return self._begin(TrackedFuture(self, no_result), name, *arguments, timeout=timeout)

    def _start_without_result(self, name: str, *arguments: object, timeout: float | None) -> Future[None]:
        return self._start(name, *arguments, timeout=timeout, decode=no_result)

    def _push_rows(
        self, name: str, table: int, keys: ArrayLike, values: ArrayLike, *server: int, timeout: float | None
    ) -> Future[None]:
        keys, values = _arrays.keys(keys), _arrays.floats("the values", values)
        rows = _arrays.rows(keys, "the values", values, self.shape(table).push_width)
        return self._start_without_result(name, table_id(table), *server, rows, timeout=timeout)

    def _begin(self, future: Future[T], name: str, *arguments: object, timeout: float | None) -> Future[T]:
        """Retries until the queue has room. Waiting on a flush would consume an earlier push's error."""
        deadline, pause = time.monotonic() + _arguments.timeout_seconds(timeout), _FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                return super()._begin(future, name, *arguments, timeout=timeout)
            except BusyError as busy:
                now = time.monotonic()
                pause = min(max(2 * pause, now - began), SLICE_SECONDS)  # Each try copies the inputs.
                time.sleep(max(min(pause, deadline - now), 0))
                if timeout is not None:
                    timeout = deadline - time.monotonic()
                    if timeout <= 0:
                        raise Timeout(f"nothing was sent, for lack of room: {busy}") from None

    def _before_destroy(self) -> None:
        if self._inbox:
            self._inbox.end()

    def _close_would_deadlock(self) -> bool:
        return super()._close_would_deadlock() or bool(self._inbox and self._inbox.in_handler_thread())
