"""The baseline: torchrun restarts the ranks, and they load a distributed checkpoint of the last step."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

from recovery import gpt
from recovery.link import Link, Order


def init_process_group() -> None:
    """Without a prefix for each attempt, a rank may read a dead rank's address from torchrun's store."""
    store, rank, world_size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(f"attempt-{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)


def state_of(model: Any, optimizer: Any) -> dict[str, Any]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))


def resume(model: Any, optimizer: Any, directory: Path) -> int:
    """Returns how many steps are finished. A checkpoint gets its metadata only once it is whole."""
    steps = max((int(each.parent.name) for each in directory.glob("*/.metadata")), default=0)
    if steps:
        state = state_of(model, optimizer)
        dcp.load(state, checkpoint_id=directory / str(steps))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    return steps


def train(order: Order, link: Link) -> None:
    # Otherwise DDP sums its first pass in another order, and a resume is not exact.
    model = gpt.distribute(gpt.new_model(), order.layout, find_unused_parameters=True)
    optimizer, directory = gpt.new_optimizer(model), Path(order.directory)
    for step in range(resume(model, optimizer, directory), order.steps):
        link.await_turn(step)
        loss = gpt.loss(model, step, dist.get_rank())
        link.fail_if_doomed()
        gpt.update(optimizer, loss)
        link.report_step(step + 1)
        # Only a turn's last step is ever resumed from, so to save the others would just take time.
        if link.must_wait(step + 1) and step + 1 < order.steps:
            dcp.save(state_of(model, optimizer), checkpoint_id=directory / str(step + 1))
    link.report_end(gpt.digest(model))


def main(path: str) -> None:
    init_process_group()
    link = Link(path, dist.get_rank())
    for order in link.orders():
        train(order, link)


if __name__ == "__main__":
    main(*sys.argv[1:])
