"""Starts a job's controllers, and joins every rank to them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

from .. import Error, Worker
from ._controller import JOIN_TIMEOUT, STOP_ACTION
from ._helper_process import HelperProcess
from ._network import Network
from ._world import gather


class Links:
    """This rank's workers, one for each controller, and the controller that it started, if any."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._controller: HelperProcess | None = None

    def prepare(self, network: Network) -> None:
        """Does the part of `open` that can run beside the rest of the set-up."""

    def open(
        self,
        network: Network,
        attempt: str,
        limits: dict[str, Any],
        on_stop: Callable[[str, str], None],
        supervision: str | None,
    ) -> None:
        """A collective. The addresses and the job id are new each time, so nothing that is left of an earlier
        attempt can be let in. `on_stop` gets the cause and the ranks that are lost."""
        common: dict[str, Any] = {"job": attempt, "tls": network.tls, "insecure": network.insecure}

        def start() -> str | None:
            if not network.starts_controller:
                return None
            settings = {"world_size": dist.get_world_size(), "listen": network.listen, **limits, **common}
            self._controller = HelperProcess("controller", settings)
            return self._controller.read_address()

        def join() -> None:
            for address in filter(None, addresses):
                worker = Worker(dist.get_rank(), address, **common)
                self._workers.append(worker)
                worker.on(STOP_ACTION)(lambda order: on_stop(*json.loads(order)))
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

    @contextmanager
    def phase(self, name: str, limit: float | None) -> Iterator[None]:
        """Brackets work that has a limit of its own."""
        yield

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Brackets a save that the loop may wait for."""
        yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Brackets the writing of a checkpoint, on any thread."""
        yield

    def after_stop(self, *, is_saved: bool) -> None:
        """This rank has stopped, and has saved what it could."""

    def raise_fault(self, text: str) -> None:
        for worker in self._workers:
            # The other controller may hear it. If none does, this rank's end is noticed.
            with suppress(Error):
                worker.raise_fault(text)

    def dismiss_controller(self) -> None:
        """Says that the job has finished, so that a rank that leaves is not taken for dead."""
        if self._controller:
            self._controller.send(b"\n")

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()
        if self._controller:
            self._controller.close()
