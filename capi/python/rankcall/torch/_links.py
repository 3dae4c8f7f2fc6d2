"""Starts a job's controllers, and joins every rank to each of them."""

from __future__ import annotations

import ipaddress
import json
import os
import pickle
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from select import poll
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import TLS, ArgumentError, Error, StateError, Worker
from ._controller import JOIN_TIMEOUT
from ._rescue import ACTION
from ._world import gather


class Settings(NamedTuple):
    host: str | None
    tls: TLS | str | None
    insecure: bool
    heartbeat_timeout: float | None
    progress_limit: float | None


class Place(NamedTuple):
    machine: str
    launcher: str | None


class Links:
    """This rank's workers, one for each controller, and the controller that it started, if any."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._process: subprocess.Popen[bytes] | None = None

    def open(self, settings: Settings, on_order: Callable[[bytes], bytes]) -> None:
        """A collective. The addresses and the job id are new each time, and travel only through the process
        group, so nothing that is left of an earlier attempt can find them or be let in."""
        rank, places = dist.get_rank(), gather(_this_place)
        common: dict[str, Any] = {
            "job": gather(lambda: secrets.token_hex(16))[0],
            "tls": settings.tls,
            "insecure": settings.insecure,
        }

        def start() -> str | None:
            if rank not in choose_hosts(places):
                return None
            host = settings.host or _reachable_host(places)
            return self._start_controller(
                world_size=len(places),
                listen=f"[{host}]:0" if ":" in host else f"{host}:0",
                heartbeat_timeout=settings.heartbeat_timeout,
                progress_limit=settings.progress_limit,
                **common,
            )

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
            self.end_controller()
            self.close()
            raise

    def set_progress(self, step: int) -> None:
        for worker in self._workers:
            worker.set_progress(step)

    def raise_fault(self, text: str) -> None:
        for worker in self._workers:
            with suppress(Error):  # The other controller may hear it, or else the rank saves alone.
                worker.raise_fault(text)

    def end_controller(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _start_controller(self, **arguments: object) -> str:
        # In a session of its own, it is out of reach of what torchrun sends to a rank's process group.
        self._process = process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}._controller"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        with process.stdin:
            pickle.dump(arguments, process.stdin)  # Not on the command line, since a key may have a password.
        with process.stdout:
            output = poll()
            output.register(process.stdout)
            line = process.stdout.readline() if output.poll(JOIN_TIMEOUT * 1000) else b""
        if not line:
            raise StateError("the controller's process did not start; see its messages on standard error")
        answer: dict[str, str] = json.loads(line)
        if "error" in answer:
            raise ArgumentError(f"the controller did not start: {answer['error']}")
        return answer["address"]


def choose_hosts(places: list[Place]) -> list[int]:
    """Rank 0, and the first rank on another machine, or failing that under another launcher."""
    elsewhere = [rank for rank, place in enumerate(places) if place != places[0]]
    elsewhere.sort(key=lambda rank: places[rank].machine == places[0].machine)
    return [0, *elsewhere[:1]]


def _this_place() -> Place:
    return Place(socket.gethostname(), os.environ.get("GROUP_RANK"))


def _reachable_host(places: list[Place]) -> str:
    """Loopback if it will do, and otherwise this machine's address on the way to MASTER_ADDR."""
    if len({place.machine for place in places}) == 1:
        return "127.0.0.1"
    with suppress(KeyError, OSError):
        family, kind, _, _, master = socket.getaddrinfo(os.environ["MASTER_ADDR"], 1, type=socket.SOCK_DGRAM)[
            0
        ]
        with socket.socket(family, kind) as probe:
            probe.connect(master)  # Picks a route, and sends nothing.
            host: str = probe.getsockname()[0]
        if not ipaddress.ip_address(host).is_loopback:
            return host
    raise ArgumentError(
        "the job spans machines, but MASTER_ADDR does not show by which address the others reach this one: "
        "pass it as `host`"
    )
