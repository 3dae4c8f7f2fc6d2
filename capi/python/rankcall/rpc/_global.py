"""The one server of a process."""

from __future__ import annotations

import os
import threading

from .. import _transport
from .._errors import ArgumentError
from .._transport import Table
from ._server import RpcServer

_server: RpcServer | None = None
_server_lock = threading.RLock()


def _variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise ArgumentError(f"{name} is not set, and no argument stands for it")


def _rank_from_environment() -> int:
    value = _variable("PADDLE_TRAINER_ID")
    try:
        return int(value)
    except ValueError:
        raise ArgumentError(f"PADDLE_TRAINER_ID must be a whole number, not {value!r}") from None


def global_rpc_server(rank: int | None = None, table: Table | None = None) -> RpcServer:
    """Made on first use, and again once it has been closed.

    By default `rank` is PADDLE_TRAINER_ID, and `table` is PADDLE_TRAINER_ENDPOINTS.
    """
    global _server
    with _server_lock:
        if _server is None or _server.closed:
            _server = RpcServer(
                _rank_from_environment() if rank is None else rank,
                _variable("PADDLE_TRAINER_ENDPOINTS") if table is None else table,
            )
        server = _server
    if rank not in (None, server.rank) or (table is not None and _transport.addresses(table) != server.table):
        raise ArgumentError("this process has a global server already, with another rank or table")
    return server
