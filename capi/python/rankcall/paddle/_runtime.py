"""Fleet's parameter-server runtime, with our servers in place of Paddle's."""

from __future__ import annotations

import atexit
import logging
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import paddle
from paddle.distributed import fleet
from paddle.distributed.ps.the_one_ps import TheOnePSRuntime
from paddle.distributed.ps.utils.public import (
    DistributedMode,
    get_sparse_tablenames,
    get_the_one_recv_context,
)

from .. import ps
from .._errors import ArgumentError, RefusedError, StateError, Timeout
from .._parallelism import set_parallelism
from .._transport import Transport
from ._paths import has_table, resolve
from ._tables import DENSE, GEO, SPARSE, describe, tables_by_id
from ._worker import Worker

# As long as fleet's own rendezvous waits. A server may have a large save to load before it answers.
_START_SECONDS = 3600
_POLL_SECONDS = 0.05

_logger = logging.getLogger("rankcall.paddle")


def _between_barriers(name: str) -> Callable[..., None]:
    """Wraps one of fleet's commands that trainer 0 carries out while the others wait in a barrier.

    It adds no collective call, because one that met a script's own barrier would wait for ever.
    """

    def command(self: Runtime, *arguments: Any, **options: Any) -> None:
        self._worker.client_flush()  # Gradients that are still queued belong before the command.
        try:
            getattr(TheOnePSRuntime, name)(self, *arguments, **options)
        except Exception:
            if self.role_id == 0:
                fleet.util.barrier()  # The error has skipped the barrier that lets the others go on.
            raise

    return command


class Runtime(TheOnePSRuntime):  # type: ignore[misc]
    """The methods override Paddle's. Training's own pulls and pushes stay with Paddle's client."""

    data_dir = "/"

    def _set_basic_info(self, context: dict[str, Any]) -> None:
        super()._set_basic_info(context)
        if context["use_ps_gpu"] or self.is_heter_ps_mode:
            raise ArgumentError("rankcall.paddle supports neither use_ps_gpu nor heterogeneous workers")

    def _init_server(
        self, dirname: str | None = None, var_names: Sequence[str] | None = None, **_: Any
    ) -> None:
        description = describe(self)
        save = None if dirname is None else resolve(dirname)
        tables = _tables_to_load(description, save, var_names)
        set_parallelism(min(len(os.sched_getaffinity(0)), 1024))
        self._server = ps.Server(
            str(description),
            self.endpoints[self.role_id],
            index=self.role_id,
            servers=len(self.endpoints),
            peers=self.endpoints,
            data_dir=self.data_dir,
            load=save if tables else None,
            load_tables=tables or None,
            transport=Transport(insecure=True),  # Paddle's client has no TLS.
        )

    def _run_server(self) -> None:
        if self._server is None:
            raise StateError("call fleet.init_server() before fleet.run_server()")
        with self._server:
            self._server.wait()

    def _init_worker(self, scopes: Sequence[Any] | None = None) -> None:
        description = describe(self)
        transport = Transport(insecure=True, connect_timeout=_START_SECONDS, call_timeout=_START_SECONDS)
        client = ps.Client(str(description), self.endpoints, id=self.role_id, transport=transport)
        self._worker: Worker = Worker(self._worker, client, tables_by_id(description, GEO))
        # Paddle's client gives up on a server that is not yet there, and ours waits for it.
        tables = tables_by_id(description, DENSE, SPARSE, GEO)
        self._trained = {table for table in tables if not client.is_initial(table).result()}
        if self.context["ps_mode"] == DistributedMode.GEO and self.role_id == 0:
            self._adopt_trained_tables()
        super()._init_worker(scopes)

    def _adopt_trained_tables(self) -> None:
        """In geo mode Paddle's C++ overwrites every table with trainer 0's variables, so they must match."""
        scope = paddle.static.global_scope()
        for table, names in get_the_one_recv_context(self.context).items():
            if table in self._trained:
                self._worker.pull_dense_params(scope, table, names)
        for table in self._trained & self._worker.geo_tables.keys():
            self._worker.pull_geo_table(scope, table)

    def _init_all_params(self, scopes: Any, send_ctx: dict[str, Any], recv_map: Any) -> Any:
        initial = {name: ctx for name, ctx in send_ctx.items() if ctx.table_id() not in self._trained}
        return super()._init_all_params(scopes, initial, recv_map)

    def _pull_all_dense(self, scopes: Any, send_ctx: dict[str, Any], recv_map: dict[int, Any]) -> Any:
        """Without gloo nothing holds a trainer back, and its first push would make a table look trained."""
        deadline = time.monotonic() + _START_SECONDS
        is_training = not int(os.getenv("TEST_MODE", "0"))
        while is_training and any(self._worker.client.is_initial(table).result() for table in recv_map):
            if time.monotonic() > deadline:
                raise Timeout(f"trainer 0 has not sent the dense parameters within {_START_SECONDS} s")
            time.sleep(_POLL_SECONDS)
        return super()._pull_all_dense(scopes, send_ctx, recv_map)

    def _stop_worker(self) -> None:
        super()._stop_worker()
        # Server 0 has closed gloo's store, so no trainer can join these servers again. Paddle leaves them
        # running, and its launcher waits for them. A script may still save, so they stop only when it ends.
        gloo = self.role_maker._gloo
        if gloo._is_initialized and gloo._rendezvous == gloo.RENDEZVOUS.HTTP:
            atexit.unregister(self._stop_servers)
            atexit.register(self._stop_servers)

    def _stop_servers(self) -> None:
        try:
            fleet.util.barrier()
        except RuntimeError as cause:
            _logger.warning("the servers keep running: a trainer has ended without stop_worker(): %s", cause)
            return
        if self.role_id == 0:
            self._worker.client.stop_server().result()

    def _save_sparse_params(
        self, executor: Any, dirname: str, context: dict[int, list[str]], main_program: Any, mode: int
    ) -> list[str]:
        """Paddle's hides a failed export, and saves table by table, which a crash could leave mixed."""
        self._worker.save_all_model(dirname, mode)
        distributed = get_sparse_tablenames(self.origin_main_programs, True)
        for table, names in context.items():
            if names[0] not in distributed:
                self._worker.client.recv_and_save_table(
                    table, self._get_inference_model_path(dirname)
                ).result()
        return [name for names in context.values() for name in names]

    def _save_cache_model(self, dirname: str, **_: Any) -> int:
        raise RefusedError(
            "rankcall's servers make no cache model; save with mode 1 or 2 for the frequent rows"
        )

    _save_persistables = _between_barriers("_save_persistables")
    _save_one_table = _between_barriers("_save_one_table")
    _save_dense_params = _between_barriers("_save_dense_params")
    _save_inference_model = _between_barriers("_save_inference_model")
    _load_persistables = _between_barriers("_load_persistables")
    _load_one_table = _between_barriers("_load_one_table")
    _load_inference_model = _between_barriers("_load_inference_model")
    _shrink = _between_barriers("_shrink")


def _tables_to_load(description: Any, save: str | None, var_names: Sequence[str] | None) -> list[int]:
    if var_names is not None:
        ids = {each.table_name: id for id, each in tables_by_id(description, SPARSE, GEO).items()}
        if unknown := [name for name in var_names if name not in ids]:
            raise ArgumentError(f"var_names has {unknown}, and the sparse variables are {list(ids)}")
        return [] if save is None else sorted({ids[name] for name in var_names})
    if save is None:
        return []
    tables = tables_by_id(description, DENSE, SPARSE, GEO)
    saved = [table for table in tables if has_table(save, table)]
    if not saved:
        raise ArgumentError(f"there is no save of the job's tables at {save}")
    for table in tables.keys() - saved:
        _logger.warning("%s lacks table %d (%s), which starts afresh", save, table, tables[table].table_name)
    return saved
