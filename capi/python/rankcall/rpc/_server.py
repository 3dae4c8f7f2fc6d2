"""The server, with its settings."""

from __future__ import annotations

import ctypes
import dataclasses
from typing import Any

from .. import _abi, _arguments, _transport
from .._errors import ArgumentError, StateError
from .._transport import Table, Transport
from ._rank import Rank
from ._service import Handler, Service


@dataclasses.dataclass(frozen=True)
class _Settings:
    rank: int
    table: list[str]
    thread_num: int
    connection_num: int
    connection_type: str
    transport: Transport

    def open(self) -> Rank:
        entries = _transport.table_array(self.table)
        config = _abi.RpcConfig(
            table=entries,
            rank_count=len(entries),
            rank=_transport.peer(self.rank),
            connections=_arguments.integer(
                "connection_num", self.connection_num, 1, _abi.RPC_MAX_CONNECTIONS
            ),
            connection_type=_arguments.text("connection_type", self.connection_type),
            transport=ctypes.pointer(_transport.to_struct(self.transport)),
        )
        return Rank(
            config, max(_arguments.integer("thread_num", self.thread_num, 1, 2**31 - 1), len(entries))
        )


def _seconds(what: str, count: int, per_second: int) -> float | None:
    """One of Paddle's times, for which anything up to 0 is no limit."""
    return count / per_second if _arguments.signed(what, count, 32) > 0 else None


class RpcServer:
    """One rank's end. Any thread may use it.

    `initialize`, `add_service`, `remove_service` and `finalize` are collective: every rank calls them, in the
    same order and one at a time. After MissingRanks or Ctrl-C in any of the first three, repeating the call
    resumes it.
    """

    def __init__(
        self,
        rank: int,
        table: Table,
        *,
        thread_num: int = 10,
        connection_num: int = 1,
        connection_type: str = "pooled",
        transport: Transport | None = None,
    ) -> None:
        """It does not listen until `initialize`."""
        addresses, transport = _transport.addresses(table), _transport.or_default(transport)
        self._settings = _Settings(rank, addresses, thread_num, connection_num, connection_type, transport)
        self._rank = self._settings.open()

    @property
    def rank(self) -> int:
        return self._settings.rank

    @property
    def table(self) -> list[str]:
        return list(self._settings.table)

    @property
    def transport(self) -> Transport:
        return self._settings.transport

    def set_connection_num(self, n: int) -> None:
        self._set(connection_num=n)

    def set_thread_num(self, n: int) -> None:
        """How many handlers may run at once. It is raised to the number of ranks."""
        self._set(thread_num=n)

    def set_connection_type(self, conn_type: str) -> None:
        self._set(connection_type=conn_type)

    def set_connection_idle_timeout_sec(self, timeout_sec: int) -> None:
        self._set_transport(idle_timeout=_seconds("timeout_sec", timeout_sec, 1))

    def set_max_retry(self, retry_cnt: int) -> None:
        self._set_transport(max_retry=retry_cnt)

    def set_connect_timeout_ms(self, timeout_ms: int) -> None:
        self._set_transport(connect_timeout=_seconds("timeout_ms", timeout_ms, 1000))

    def set_client_timeout_ms(self, timeout_ms: int) -> None:
        self._set_transport(call_timeout=_seconds("timeout_ms", timeout_ms, 1000))

    def initialize(self, timeout: float | None = None) -> None:
        """Listens, and waits until all ranks listen. Once it has succeeded, later calls are only counted."""
        self._rank.initialize(timeout)

    def finalize(self, timeout: float | None = None) -> None:
        """Matches one `initialize`. The last such call shuts down, and closes the server even if it fails.

        It waits for this rank's outstanding calls, for all ranks, and for the replies that this rank owes.
        """
        self._rank.finalize(timeout)

    def add_service(self, handler: Handler, simplex: bool = True, timeout: float | None = None) -> Service:
        """Adds a service, paired with the service that each other rank adds in the same collective call.

        The handler of a simplex service may leave a request to be answered later. Any other handler must
        answer before it returns.
        """
        service = Service(self._rank, handler, simplex)
        service._handle = self._rank.add_service(service._accept, timeout)
        return service

    def remove_service(self, service: Service, timeout: float | None = None) -> None:
        """Waits until the service has no outstanding call on any rank."""
        if not isinstance(service, Service):
            raise _arguments.wrong_type("the service", "a rankcall.rpc.Service", service)
        if service._rank is not self._rank:
            raise ArgumentError("the service is another server's")
        self._rank.remove_service(service._handle, timeout)

    @property
    def closed(self) -> bool:
        return self._rank.closed

    def close(self) -> None:
        """Fails this rank's calls and the requests that have no answer. It waits for no other rank."""
        self._rank.close()

    def __enter__(self) -> RpcServer:
        self._rank._checked_handle()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("an RpcServer cannot be pickled or copied; make one in each process")

    def _set_transport(self, **change: Any) -> None:
        self._set(transport=dataclasses.replace(self._settings.transport, **change))

    def _set(self, **change: Any) -> None:
        """The library takes settings only when it makes a server, so a change replaces that server."""
        self._rank._checked_handle()
        if self._rank.started:
            raise StateError("settings cannot be changed once initialize has been called")
        settings = dataclasses.replace(self._settings, **change)
        replaced, self._rank, self._settings = self._rank, settings.open(), settings
        replaced.close()
