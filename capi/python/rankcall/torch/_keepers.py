"""Starts a job's agents, and joins every rank to its machine's keeper."""

from __future__ import annotations

from contextlib import suppress

import torch.distributed as dist

from .. import snapshot
from ._directory import Claim, Directory
from ._helper_process import HelperProcess
from ._network import Network
from ._supervision import Supervision
from ._world import gather

REBUILD_TIMEOUT = 1800.0
# Supervised ranks are usually back within this time, and write the checkpoint themselves. The agent waits
# that long, because its writer would only slow them down.
RESTART_TIME = 10.0


def join_keepers(
    network: Network, directory: Directory, claim: Claim, supervision: Supervision
) -> snapshot.Rank:
    """A collective. It returns once what a lost machine had is rebuilt."""

    def start_agent() -> str:
        if not network.starts_agent:
            return ""
        if supervision.attempt:  # The agent of the attempt before has the same settings.
            with suppress(snapshot.NoKeeper):
                address: str = snapshot.status(claim.job).get("address", "")
                return address
        settings = {"listen": network.listen, "tls": network.tls, "insecure": network.insecure}
        arguments = {"job": claim.job, "directory": directory.path, "history": claim.history}
        arguments["write_delay"] = RESTART_TIME if supervision.has_supervisor else 0.0
        # An agent may linger, so it must not hold the job's output open.
        with (directory.private / "agents.log").open("ab") as log:
            agent = HelperProcess(
                "agent", {**arguments, "keeper": settings if network.machines > 1 else {}}, log
            )
        try:
            return agent.read_address()
        finally:
            agent.close()

    keepers = list(filter(None, gather(start_agent)))
    rank = snapshot.Rank(claim.job, dist.get_rank(), dist.get_world_size(), keepers=keepers, run=claim.owner)
    try:
        gather(lambda: rank.wait_joined(REBUILD_TIMEOUT))
    except BaseException:
        rank.close()
        raise
    rank.discard()  # The Guard has its own rules for what is resumed from.
    return rank
