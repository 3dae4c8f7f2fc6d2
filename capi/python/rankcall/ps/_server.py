"""A server, which holds one shard of each table."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable

from .. import _abi, _arguments, _transport
from .._endpoint import Endpoint
from .._errors import ArgumentError
from .._library import fetch
from .._transport import Table, Transport
from . import _addresses, _tables
from ._tables import Tables, table_id


class Server(Endpoint):
    """Serves from the moment that it is made, on the library's threads and without the GIL.

    Closing it saves nothing.
    """

    _kind = "ps_server"

    def __init__(
        self,
        tables: Tables,
        listen: str,
        *,
        index: int | None = None,
        servers: int | None = None,
        peers: Table | None = None,
        data_dir: _addresses.Path | None = None,
        load: _addresses.Path | None = None,
        load_tables: Iterable[int] | None = None,
        memory_limit: int | None = 0,
        barrier_timeout: float | None = 600,
        transport: Transport | None = None,
    ) -> None:
        """It is number `index` of `servers`. All saves are in `data_dir`, and without it there are none.

        Several servers need `peers`, the address of every server, to serve Paddle's client. It starts from
        the save `load`, with all tables or `load_tables`. `memory_limit` bounds the bytes of rows: 0 follows
        what the machine has left, and None is no limit.
        """
        addresses = _transport.table_array([] if peers is None else peers)
        count = _arguments.integer(
            "servers", (len(addresses) or 1) if servers is None else servers, 1, _abi.TRANSPORT_MAX_PEERS
        )
        if index is None and count > 1:
            raise ArgumentError(f"with {count} servers, each needs its index")
        if load_tables is not None and not isinstance(load_tables, Iterable):
            raise _arguments.wrong_type("load_tables", "a list of ids", load_tables)
        ids = [] if load_tables is None else [table_id(table) for table in load_tables]
        if load_tables is not None and not ids:
            raise ArgumentError("load_tables is empty")
        load_path = None if load is None else _addresses.path("load", load)
        if load_path == b"":
            raise ArgumentError("load is empty")
        limit = -1 if memory_limit is None else _arguments.integer("memory_limit", memory_limit, 0, 2**63 - 1)
        config = _abi.PsServerConfig(
            tables=ctypes.pointer(_tables.to_struct(tables)),
            listen=_arguments.text("listen", listen),
            data_dir=None if data_dir is None else _addresses.path("data_dir", data_dir),
            transport=ctypes.pointer(_transport.to_struct(transport)),
            barrier_timeout_ms=_arguments.limit_ms("barrier_timeout", barrier_timeout) or -1,
            servers=count,
            index=_arguments.integer("index", 0 if index is None else index, 0, count - 1),
            peers=addresses,
            peer_count=len(addresses),
            load=load_path,
            load_tables=_arguments.array(ctypes.c_uint32, ids),
            load_table_count=len(ids),
            memory_limit=limit,
        )
        super().__init__(config)
        self._address = fetch("ps_server_address", self._handle).decode()

    @property
    def address(self) -> str:
        """The "HOST:PORT" that was bound."""
        return self._address

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until a client has stopped the server, or it is closed. False if the timeout passes.

        It raises RefusedError if a save by Paddle's client has failed, since that client only logs it.
        """
        return self._wait_for_end(timeout)
