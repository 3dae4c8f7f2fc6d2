"""Starts a job's controllers, and joins every rank to each of them."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import TLS, Error, Worker
from ._controller import JOIN_TIMEOUT
from ._controller_process import ControllerProcess
from ._placement import controller_ranks, listen_address, this_place
from ._rescue import ACTION
from ._world import gather


class Settings(NamedTuple):
    host: str | None
    tls: TLS | str | None
    insecure: bool
    heartbeat_timeout: float | None
    progress_limit: float | None


class Links:
    """This rank's workers, one for each controller, and the controller that it started, if any."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._controller: ControllerProcess | None = None

    def open(self, settings: Settings, on_order: Callable[[bytes], bytes]) -> None:
        """A collective. The addresses and the job id are new each time, and travel only through the process
        group, so nothing that is left of an earlier attempt can find them or be let in."""
        rank, places = dist.get_rank(), gather(this_place)
        common: dict[str, Any] = {
            "job": gather(lambda: secrets.token_hex(16))[0],
            "tls": settings.tls,
            "insecure": settings.insecure,
        }

        def start() -> str | None:
            if rank not in controller_ranks(places):
                return None
            may_expose = settings.insecure or settings.tls is not None
            self._controller = ControllerProcess(
                world_size=len(places),
                listen=listen_address(places, settings.host, may_expose=may_expose),
                heartbeat_timeout=settings.heartbeat_timeout,
                progress_limit=settings.progress_limit,
                **common,
            )
            return self._controller.address

        def join() -> None:
            for address in filter(None, addresses):
                worker = Worker(rank, address, **common)
                self._workers.append(worker)
                worker.on(ACTION)(on_order)
                worker.start().wait_joined(JOIN_TIMEOUT)

        try:
            addresses = gather(start)
            gather(join)
        except BaseException:
            if self._controller:
                self._controller.kill()
            self.close()
            raise

    def set_progress(self, step: int) -> None:
        for worker in self._workers:
            worker.set_progress(step)

    def raise_fault(self, text: str) -> None:
        for worker in self._workers:
            with suppress(Error):  # The other controller may hear it, or else the rank saves alone.
                worker.raise_fault(text)

    def dismiss_controller(self) -> None:
        if self._controller:
            self._controller.dismiss()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()
        if self._controller:
            self._controller.close()
