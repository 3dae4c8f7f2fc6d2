"""Starts a job's controllers, and joins every rank to them."""

from __future__ import annotations

import json
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import Error, Worker
from .._stacks import name_ranks
from . import _stopped_ranks
from ._commands import ConsoleSettings
from ._controller import JOIN_TIMEOUT, Settings
from ._ending import KILL_ACTION, STOP_ACTION
from ._helper_process import HelperProcess
from ._log import log
from ._network import Network
from ._on_demand import SAVE_ACTION
from ._progress import Progress
from ._relay_link import Reporter
from ._stack_signal import offer_main_stack
from ._world import gather

# A step is not overdue before the job has stood still for this long, however quick its steps are.
OVERDUE_AFTER = 10.0


class Handlers(NamedTuple):
    """What a rank does when a controller calls. Each runs on another thread, perhaps several times."""

    on_order: Callable[[str, str], None]  # Stops the rank. It gets the cause and the lost ranks.
    on_save_request: Callable[[bytes], bytes]


class Links:
    """This rank's workers, one for each controller, and the controller that it started, if any."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._controller: HelperProcess | None = None
        self._is_open = False
        self._progress = Progress(self._workers)
        self._stall_limit: float | None = None
        self._neighbours: dict[int, _stopped_ranks.Process] = {}
        self._writes_lock = threading.Lock()
        self._writes = 0  # How many threads are writing a checkpoint.

    def prepare(self, network: Network) -> None:
        """Does the part of `open` that can run beside the rest of the set-up."""
        if network.starts_controller and not self._controller:
            self._controller = HelperProcess("controller", {})

    def open(
        self,
        network: Network,
        attempt: str,
        limits: dict[str, Any],
        handlers: Handlers,
        reporter: Reporter | None,
        console: ConsoleSettings,
    ) -> None:
        """A collective. The addresses and the job id are new each time, so nothing that is left of an earlier
        attempt can be let in. A controller gives `reporter` the hangs that it finds."""
        common: dict[str, Any] = {"job": attempt, "tls": network.tls, "insecure": network.insecure}
        self._stall_limit = limits.get("progress_limit")

        def start() -> str | None:
            self.prepare(network)
            if not self._controller:
                return None
            arguments = {
                "world_size": len(processes),
                "listen": network.listen,
                "overdue_after": OVERDUE_AFTER,
            }
            arguments |= limits | common
            settings = Settings(arguments, self._neighbours, reporter, console, dist.get_rank() == 0)
            self._controller.send(pickle.dumps(settings))
            return self._controller.read_address()

        def join() -> None:
            for address in filter(None, addresses):
                worker = Worker(dist.get_rank(), address, **common)
                self._workers.append(worker)
                worker.on(STOP_ACTION)(lambda order: handlers.on_order(*json.loads(order)))
                worker.on(SAVE_ACTION)(handlers.on_save_request)
                offer_main_stack(worker)
                self._count_writes(0)
                worker.start().wait_joined(JOIN_TIMEOUT)

        try:
            processes = gather(_stopped_ranks.this_process)
            self._neighbours = _stopped_ranks.neighbours(processes, processes[dist.get_rank()])
            addresses = gather(start)
            gather(join)
        except BaseException:
            self.close()
            raise
        self._is_open = True

    @property
    def progress(self) -> Progress:
        return self._progress

    def set_progress(self, step: int) -> None:
        self._progress.set_step(step)

    def phase(self, name: str, limit: float | None) -> AbstractContextManager[None]:
        """Brackets work that has a limit of its own."""
        return self._progress.phase(name, limit)

    def saving(self) -> AbstractContextManager[None]:
        """Brackets a save that the loop may wait for. It keeps its limit, but is never overdue."""
        return nullcontext() if self._progress.is_in_phase else self.phase("save", self._stall_limit)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Brackets the writing of a checkpoint, on any thread. No controller can kill the rank meanwhile."""
        self._count_writes(1)
        try:
            yield
        finally:
            self._count_writes(-1)

    def _count_writes(self, change: int) -> None:
        with self._writes_lock:
            self._writes += change
            for worker in list(self._workers):
                with suppress(Error):  # The main thread may be closing it.
                    if self._writes:
                        worker.on(KILL_ACTION)(lambda _: None)
                    else:
                        worker.handle_with_signal(KILL_ACTION, signal.SIGKILL)

    def after_stop(self, *, is_saved: bool) -> None:
        """Call it once this rank has stopped and saved what it could. It also kills this machine's ranks that
        SIGSTOP has stopped, because the machine may have no controller to do that."""
        if is_saved:
            self._progress.set_saved()
        if killed := _stopped_ranks.kill_stopped(self._neighbours):
            log.warning("killed %s, which a signal had stopped", name_ranks(killed))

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
        """It may be called more than once."""
        if self._controller and not self._is_open:
            self._controller.kill()
        while self._workers:
            self._workers.pop().close()
        if self._controller:
            self._controller.close()
