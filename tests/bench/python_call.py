"""Times a named action answered by 8 Python processes against the same exchange on torch's TCPStore.

The store is used at its best: one `set` for the request and one `multi_get` for the replies. On both sides
the workers echo 32 bytes from a background thread, and the caller reads every reply.

Given a number of workers, it runs ours alone, without PyTorch, and prints the nanoseconds of an action and
its CPU time.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import statistics
import sys
import threading
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from multiprocessing.connection import Connection
from typing import Callable

from compare import Round, summarise

import rankcall

WORLD = 8
PAYLOAD = bytes(32)
ROUNDS = 21
SECONDS_PER_TURN = 0.5
HOST = "127.0.0.1"

Exchange = Callable[[], list[bytes]]


def our_worker(rank: int, address: str) -> None:
    worker = rankcall.Worker(rank, address)
    worker.on("echo")(lambda payload: payload)
    worker.start()


def store_worker(rank: int, address: str) -> None:
    from torch.distributed import TCPStore

    store = TCPStore(HOST, int(address))

    def serve() -> None:
        for serial in count():
            store.set(f"{serial}/{rank}", store.get(str(serial)))

    threading.Thread(target=serve, daemon=True).start()


@contextmanager
def workers(start: Callable[[int, str], None], world: int = WORLD) -> Iterator[Callable[[str], None]]:
    """Forks them before either library has started. What it yields tells them where to connect."""

    def run(rank: int, parent: Connection) -> None:
        start(rank, parent.recv())
        bench = multiprocessing.parent_process()
        assert bench is not None
        bench.join()

    def connect(address: str) -> None:
        for _, sending in pipes:
            sending.send(address)

    fork = multiprocessing.get_context("fork")
    pipes = [fork.Pipe(duplex=False) for _ in range(world)]
    processes = [fork.Process(target=run, args=(rank, pipes[rank][0]), daemon=True) for rank in range(world)]
    for process in processes:
        process.start()
    try:
        yield connect
    finally:
        for process in processes:
            process.kill()
            process.join()


def median_us(exchange: Exchange, world: int = WORLD) -> float:
    times = []
    end = time.perf_counter() + SECONDS_PER_TURN
    while (began := time.perf_counter()) < end:
        replies = exchange()
        times.append(time.perf_counter() - began)
        if replies != [PAYLOAD] * world:
            raise RuntimeError(f"wrong replies: {replies}")
    return round(statistics.median(times) * 1e6, 1)


def cpu_ns() -> int:
    """Of this process and its workers, whose clocks are named as clock_getcpuclockid names them."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children() if child.pid)]
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids)


def time_alone(world: int) -> None:
    with workers(our_worker, world) as connect, rankcall.Controller(world, f"{HOST}:0") as controller:
        connect(controller.address)
        controller.wait_for_world(timeout=60)
        calls = count()

        def ours() -> list[bytes]:
            next(calls)
            return [rank.data for rank in controller.call("echo", PAYLOAD)]

        controller.call("echo", PAYLOAD)
        cpu_began = cpu_ns()
        print(round(median_us(ours, world) * 1e3), (cpu_ns() - cpu_began) // next(calls))


def main() -> None:
    from torch.distributed import TCPStore

    with workers(our_worker) as connect_ours, workers(store_worker) as connect_theirs:
        controller = rankcall.Controller(WORLD, f"{HOST}:0")
        connect_ours(controller.address)
        controller.wait_for_world(timeout=60)
        store, serials = TCPStore(HOST, 0, is_master=True, wait_for_workers=False), count()
        connect_theirs(str(store.port))

        def ours() -> list[bytes]:
            return [rank.data for rank in controller.call("echo", PAYLOAD)]

        def theirs() -> list[bytes]:
            serial = next(serials)
            store.set(str(serial), PAYLOAD)
            replies: list[bytes] = store.multi_get([f"{serial}/{rank}" for rank in range(WORLD)])
            return replies

        ours(), theirs()  # The store's workers may still be connecting.
        rounds = [
            Round(ours=median_us(ours), theirs=median_us(theirs))
            if turn % 2
            else Round(theirs=median_us(theirs), ours=median_us(ours))
            for turn in range(ROUNDS)
        ]

    with controller, rankcall.Worker(0, controller.address).start() as idle:
        poll_us = statistics.median(timeit.repeat(idle.poll, number=10**6))
    print(f"a poll with nothing to do takes {poll_us:.3f} us")
    ratios = [each.ours / each.theirs for each in rounds]
    print(f"python/call: ratios from {min(ratios):.2f} to {max(ratios):.2f} in {ROUNDS} rounds")
    print(json.dumps(summarise("python/call", "TCPStore", "us", rounds)))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        time_alone(int(sys.argv[1]))
    else:
        main()
