"""Which ranks start an agent or a controller, where those listen, and how they know each other."""

from __future__ import annotations

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist

from .. import TLS, ArgumentError, _environment
from ._keys import exchange_keys
from ._world import gather


class Place(NamedTuple):
    machine: str
    launcher: str | None


class Network(NamedTuple):
    machines: int
    machine: int  # This one's number. They are in the order of their first ranks.
    starts_agent: bool
    starts_controller: bool
    listen: str  # A free port of this machine.
    tls: TLS | str | None
    insecure: bool


def this_place() -> Place:
    """A machine is what can share a keeper: one kernel, network namespace and user. Host names may repeat."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Place(f"{boot} {os.readlink('/proc/self/ns/net')} {os.geteuid()}", os.environ.get("GROUP_RANK"))


def survey(
    host: str | None,
    tls: TLS | str | None,
    insecure: bool,
    private: Path,
    attempt: str,
    *,
    has_supervisor: bool = False,
) -> Network:
    """A collective. Certificates are exchanged in the folder `private`."""
    rank, needs_keys = dist.get_rank(), tls is None and not insecure
    answers = gather(lambda: (this_place(), needs_keys, has_supervisor))
    places = [place for place, _, _ in answers]
    if len({needs for _, needs, _ in answers}) > 1:
        raise ArgumentError("some ranks have `tls` or `insecure`, and others have neither")
    if len({supervised for _, _, supervised in answers}) > 1:
        raise ArgumentError("some ranks were started with `-m rankcall.torch`, and others without")
    leaders: dict[str, int] = {}
    for each, place in enumerate(places):
        leaders.setdefault(place.machine, each)
    leader = leaders[places[rank].machine]
    if len(leaders) > 1:
        host = _own_host(host)
        if needs_keys:
            tls = exchange_keys(private, attempt, leader, list(leaders.values()))
    else:
        host = "127.0.0.1"
    listen = f"[{host}]:0" if ":" in host else f"{host}:0"
    machine, starts_controller = list(leaders.values()).index(leader), rank in controller_ranks(places)
    return Network(len(leaders), machine, rank == leader, starts_controller, listen, tls, insecure)


def controller_ranks(places: list[Place]) -> list[int]:
    """Rank 0, and the first rank on another machine, or failing that under another launcher."""
    elsewhere = [rank for rank, place in enumerate(places) if place != places[0]]
    elsewhere.sort(key=lambda rank: places[rank].machine == places[0].machine)
    return [0, *elsewhere[:1]]


def _own_host(given: str | None) -> str:
    """Returns the address at which the other machines reach this one. It is a collective.

    On the master, MASTER_ADDR may resolve to loopback, so the master uses its route to another machine. The
    last resort is the host's own name, as in a job without MASTER_ADDR.
    """
    rank: int = dist.get_rank()
    hosts = gather(lambda: given or host_towards_master())

    def settle() -> str:
        others = (host_towards(other) for other in (*hosts, socket.gethostname()) if other)
        if host := hosts[rank] or next(filter(None, others), None):
            return host
        raise ArgumentError(
            "the job spans machines, but MASTER_ADDR does not show by which address the others reach this "
            "one: pass it as `host`"
        )

    return gather(settle)[rank]


def host_towards_master() -> str | None:
    with suppress(ArgumentError):
        return host_towards(_environment.master_host())
    return None


def host_towards(other: str) -> str | None:
    """This machine's address on the way to another, unless that is loopback."""
    try:
        addresses = socket.getaddrinfo(other, 1, type=socket.SOCK_DGRAM)
    except (OSError, UnicodeError):
        return None
    for family, kind, _, _, address in addresses:
        with suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(address)  # Picks a route, and sends nothing.
            host: str = probe.getsockname()[0]
            if not ipaddress.ip_address(host).is_loopback:
                return host
    return None
