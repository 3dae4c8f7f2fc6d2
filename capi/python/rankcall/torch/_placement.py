"""Which ranks start a controller, and where it listens."""

from __future__ import annotations

import ipaddress
import os
import socket
from contextlib import suppress
from typing import NamedTuple

from .. import ArgumentError, _environment


class Place(NamedTuple):
    machine: str
    launcher: str | None


def this_place() -> Place:
    return Place(socket.gethostname(), os.environ.get("GROUP_RANK"))


def controller_ranks(places: list[Place]) -> list[int]:
    """Rank 0, and the first rank on another machine, or failing that under another launcher."""
    elsewhere = [rank for rank, place in enumerate(places) if place != places[0]]
    elsewhere.sort(key=lambda rank: places[rank].machine == places[0].machine)
    return [0, *elsewhere[:1]]


def listen_address(places: list[Place], host: str | None, *, may_expose: bool) -> str:
    """A free port on `host`, or else on loopback if that will do."""
    if len({place.machine for place in places}) == 1:
        host = host or "127.0.0.1"
    elif not may_expose:
        raise ArgumentError(
            "the job spans machines, so its controllers must listen beyond loopback: "
            "pass `tls`, or `insecure=True` on a network that you trust"
        )
    host = host or _host_towards_master()
    return f"[{host}]:0" if ":" in host else f"{host}:0"


def _host_towards_master() -> str:
    with suppress(ArgumentError, OSError):
        routes = socket.getaddrinfo(_environment.master_host(), 1, type=socket.SOCK_DGRAM)
        family, kind, _, _, master = routes[0]
        with socket.socket(family, kind) as probe:
            probe.connect(master)  # Picks a route, and sends nothing.
            host: str = probe.getsockname()[0]
        if not ipaddress.ip_address(host).is_loopback:
            return host
    raise ArgumentError(
        "the job spans machines, but MASTER_ADDR does not show by which address the others reach this one: "
        "pass it as `host`"
    )
