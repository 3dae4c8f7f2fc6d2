"""Our job: a Guard's loop, which the supervisor restarts."""

from __future__ import annotations

import sys

import torch.distributed as dist

from rankcall.torch import Guard, init_process_group
from recovery import gpt
from recovery.link import Link, Order


def train(order: Order, link: Link, heartbeat_timeout: float) -> None:
    model = gpt.distribute(gpt.new_model(), order.layout)
    optimizer = gpt.new_optimizer(model)
    state = {"model": model, "optimizer": optimizer}
    with Guard(order.directory, state, heartbeat_timeout=heartbeat_timeout) as guard:
        for step in guard.steps(order.steps):
            link.await_turn(step)
            loss = gpt.loss(model, step, dist.get_rank())
            link.fail_if_doomed()
            gpt.update(optimizer, loss)
            link.report_step(step + 1)
    link.report_end(gpt.digest(model))


def main(heartbeat_timeout: str, path: str) -> None:
    init_process_group("gloo")
    link = Link(path, dist.get_rank())
    for order in link.orders():
        train(order, link, float(heartbeat_timeout))


if __name__ == "__main__":
    main(*sys.argv[1:])
