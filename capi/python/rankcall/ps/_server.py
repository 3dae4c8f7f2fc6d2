"""A server, which holds one shard of each table."""

from __future__ import annotations

import ctypes

from .. import _abi, _arguments, _transport
from .._abi import Code
from .._endpoint import Endpoint
from .._library import fetch, invoke
from .._lifetime import UNFINISHED, slices
from .._transport import Transport
from . import _addresses, _tables
from ._tables import Tables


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
        index: int = 0,
        servers: int = 1,
        data_dir: _addresses.Path | None = None,
        barrier_timeout: float | None = 600,
        transport: Transport | None = None,
    ) -> None:
        """It is number `index` of `servers`. All saves are in `data_dir`, and without it there are none."""
        config = _abi.PsServerConfig(
            tables=ctypes.pointer(_tables.to_struct(tables)),
            listen=_arguments.text("listen", listen),
            data_dir=None if data_dir is None else _addresses.path("data_dir", data_dir),
            transport=ctypes.pointer(_transport.to_struct(transport)),
            barrier_timeout_ms=_arguments.limit_ms("barrier_timeout", barrier_timeout) or -1,
            servers=_arguments.integer("servers", servers, 1, _abi.TRANSPORT_MAX_PEERS),
            index=_arguments.integer("index", index, 0, servers - 1),
        )
        super().__init__(config)
        self._address = fetch("ps_server_address", self._handle).decode()

    @property
    def address(self) -> str:
        """The "HOST:PORT" that was bound."""
        return self._address

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until a client has stopped the server, or it is closed. False if the timeout passes."""
        for ms in slices(timeout):
            if self._closed:
                break
            if invoke("ps_server_wait", self._handle, ms, allow=(*UNFINISHED, Code.HANDLE)) not in UNFINISHED:
                return True
        return self._closed
