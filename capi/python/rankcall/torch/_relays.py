"""Starts a supervised job's relays, and has each supervisor join its machine's."""

from __future__ import annotations

import json
from typing import Any

import torch.distributed as dist

from ._directory import Claim, Directory
from ._helper_process import HelperProcess
from ._messages import Entering
from ._network import Network
from ._relay_link import Reporter
from ._supervision import Supervised, Supervision
from ._world import gather, on_first_rank


def join_relay(
    supervision: Supervision, network: Network, directory: Directory, claim: Claim, limits: dict[str, Any]
) -> Reporter | None:
    """A collective. A launch's first Guard starts the relays, which then stay until the launch ends."""
    if not isinstance(supervision, Supervised):
        return None
    heartbeat_timeout, stall_limit = limits["heartbeat_timeout"], limits["progress_limit"]
    if earlier := supervision.guards.last:
        relay, token = earlier.relay, earlier.token
    else:
        relay, token = _start_relays(network, claim.owner, heartbeat_timeout), claim.owner
    note = json.dumps([claim.job, str(directory.path), claim.history])
    supervision.entering(
        Entering(dist.get_rank(), relay, token, directory.path, network, note, heartbeat_timeout, stall_limit)
    )
    return Reporter(relay, supervision.attempt, supervision.guards.loop)


def _start_relays(network: Network, job: str, heartbeat_timeout: float | None) -> str:
    """Returns the socket of this machine's relay."""

    def start(coordinator: str) -> list[str]:
        settings = {"job": job, "world_size": dist.get_world_size(), "coordinator": coordinator}
        settings |= {"machine": network.machine, "machines": network.machines}
        settings |= {"tls": network.tls, "insecure": network.insecure, "heartbeat_timeout": heartbeat_timeout}
        relay = HelperProcess("relay", settings)
        try:
            return relay.read_address().split()
        finally:
            relay.close()

    first_socket, coordinator = on_first_rank(lambda: start(network.listen))

    def start_further() -> str:
        if not network.starts_agent:
            return ""
        return start(coordinator)[0] if network.machine else first_socket

    sockets: list[str] = list(filter(None, gather(start_further)))
    return sockets[network.machine]
