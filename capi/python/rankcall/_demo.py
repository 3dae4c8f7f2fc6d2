"""A controller and four worker processes: all checkpoint, then one fails, then one is killed."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import time
from collections.abc import Iterator
from multiprocessing.process import BaseProcess

from . import Controller, Error, Worker

WORLD_SIZE = 4
FULL_DISK_RANK = 1
KILLED_RANK = 2
TIMEOUT = 60.0


def run() -> None:
    with Controller(WORLD_SIZE, "127.0.0.1:0") as controller, _workers(controller.address) as workers:
        controller.wait_for_world(TIMEOUT)
        print(f"{WORLD_SIZE} worker processes have joined the controller at {controller.address}.")

        print("\n1. Every rank is told to checkpoint.")
        _checkpoint(controller, b"step-100")

        print(f"\n2. Rank {FULL_DISK_RANK}'s handler raises an exception.")
        _checkpoint(controller, b"step-200")

        print(f"\n3. Rank {KILLED_RANK} is killed.")
        killed_at = time.monotonic()
        workers[KILLED_RANK].kill()
        rank = _next_loss(controller)
        print(f"The controller names rank {rank} as lost after {time.monotonic() - killed_at:.2f} s.")
        _checkpoint(controller, b"step-300")


def _checkpoint(controller: Controller, step: bytes) -> None:
    print(controller.call("checkpoint", step, timeout=TIMEOUT))


def _next_loss(controller: Controller) -> int | None:
    while event := controller.next_event(TIMEOUT):
        if event.kind == "lost":
            return event.rank
    raise Error(f"no rank was reported lost within {TIMEOUT:g} s")


@contextlib.contextmanager
def _workers(address: str) -> Iterator[list[BaseProcess]]:
    # This process has loaded the library, so a forked child could not use it.
    spawn = multiprocessing.get_context("spawn")
    processes: list[BaseProcess] = []
    try:
        for rank in range(WORLD_SIZE):
            process = spawn.Process(target=_work, args=(rank, address))
            process.start()
            processes.append(process)
        yield processes
    finally:
        for started in processes:
            started.kill()
            started.join()


def _work(rank: int, address: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and kills the workers.
    with Worker(rank, address) as worker:

        @worker.on("checkpoint")
        def checkpoint(step: bytes) -> bytes:
            if rank == FULL_DISK_RANK and step == b"step-200":
                raise OSError("no space left on device")
            return b"saved " + step

        worker.start()
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
