"""The torchft job: a lighthouse, a replica for each rank, and a warm spare for each failure to come.

A spare has built its model and taken a step on a copy. It takes the victim's place as soon as the kernel
tells this launcher of the death, and gets the state from another replica.
"""

from __future__ import annotations

import logging
import multiprocessing
import sys
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.distributed as dist
import torchft  # type: ignore[import-not-found]
from torchft.checkpointing.pg_transport import PGTransport  # type: ignore[import-not-found]
from torchft.coordination import LighthouseServer  # type: ignore[import-not-found]

from recovery import gpt
from recovery.link import VICTIM, WORLD, Link, Order

HOST = "127.0.0.1"
TIMEOUT = timedelta(seconds=10)
QUORUM_TICK_MS = 10
HEARTBEAT_TIMEOUT_MS = 500


class Replica:
    """All that can be made before a replica joins."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._model = gpt.new_model()
        self._optimizer = gpt.new_optimizer(self._model)
        self._store = dist.TCPStore(HOST, 0, is_master=True, wait_for_workers=False)
        self._group = torchft.ProcessGroupGloo(TIMEOUT)

    def _state_dict(self) -> dict[str, Any]:
        return {"model": self._model.state_dict(), "optimizer": self._optimizer.state_dict()}

    def _load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])

    def _average_gradients(self, manager: Any) -> None:
        """torchft's DDP wrapper would do this, but its hook fails an assertion when gloo raises."""
        gradients = [each.grad.view(-1) for each in self._model.parameters()]
        bucket = torch.cat(gradients)
        manager.allreduce(bucket).wait()
        for gradient, average in zip(gradients, bucket.split([len(each) for each in gradients])):
            gradient.copy_(average)

    def train(self, order: Order, link: Link, lighthouse: str) -> None:
        # With a synchronous quorum of all replicas, no batch is dropped and the result is exact.
        manager = torchft.Manager(
            self._group,
            self._load_state_dict,
            self._state_dict,
            min_replica_size=WORLD,
            use_async_quorum=False,
            init_sync=False,
            timeout=TIMEOUT,
            quorum_timeout=TIMEOUT,
            rank=0,
            world_size=1,
            replica_id=str(self._rank),
            hostname=HOST,
            store_addr=HOST,
            store_port=self._store.port,
            lighthouse_addr=lighthouse,
            checkpoint_transport=PGTransport(self._group, TIMEOUT, torch.device("cpu")),
        )
        while manager.current_step() < order.steps:
            link.await_turn(manager.current_step())
            manager.start_quorum()
            loss = gpt.loss(self._model, manager.current_step(), self._rank)
            link.fail_if_doomed()
            self._optimizer.zero_grad()
            loss.backward()
            self._average_gradients(manager)
            if manager.should_commit():
                self._optimizer.step()
                link.report_step(manager.current_step())
            else:
                # In gloo's ring only the victim's neighbours get an error. The others would time out.
                self._group.abort()
        manager.shutdown()
        link.report_end(gpt.digest(self._model))


def run_replica(rank: int, path: str, launcher: Connection) -> None:
    scratch = gpt.new_model()
    gpt.update(gpt.new_optimizer(scratch), gpt.loss(scratch, 0, rank))
    replica = Replica(rank)
    launcher.send("warm")
    lighthouse = launcher.recv()
    link = Link(path, rank)
    for order in link.orders():
        replica.train(order, link, lighthouse)
        replica = Replica(rank)


def main(spares: str, path: str) -> None:
    logging.disable()  # Formatting the tracebacks of a failed step would slow the survivors down.
    gpt.finish_imports()
    fork = multiprocessing.get_context("fork")
    processes, pipes = [], []
    for rank in [*range(WORLD), *[VICTIM] * int(spares)]:
        ours, theirs = fork.Pipe()
        pipes.append(ours)
        processes.append(fork.Process(target=run_replica, args=(rank, path, theirs)))
        processes[-1].start()
    for pipe in pipes:
        pipe.recv()

    # With no time to join, the quorum forms once the spare asks for it, whatever the victim's last heartbeat.
    lighthouse = LighthouseServer(
        f"{HOST}:0",
        WORLD,
        join_timeout_ms=0,
        quorum_tick_ms=QUORUM_TICK_MS,
        heartbeat_timeout_ms=HEARTBEAT_TIMEOUT_MS,
    )
    address = f"http://{HOST}:{lighthouse.address().rpartition(':')[2]}"
    for pipe in pipes[:WORLD]:
        pipe.send(address)
    victim = processes[VICTIM]
    for spare, pipe in zip(processes[WORLD:], pipes[WORLD:]):
        victim.join()
        pipe.send(address)
        victim = spare
    victim.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
