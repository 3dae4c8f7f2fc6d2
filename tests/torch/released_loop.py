"""A program that has only `update()`, and the things that such programs do between updates."""

import os
import signal

import torch
import torch.distributed as dist
from digests import digest
from torch import nn

from rankcall.torch import Guard


class Position:
    """A loader's place. Its `state_dict` is a collective."""

    def __init__(self):
        self.index = 100 * dist.get_rank()

    def state_dict(self):
        dist.barrier()
        return {"index": self.index}

    def load_state_dict(self, state):
        self.index = state["index"]


def train(rank, directory, habits, steps, fault=None, **options):
    """`fault` is what happens to the last rank after which update."""
    number, last = dist.get_rank(), dist.get_world_size() - 1
    torch.manual_seed(number if "stages" in habits else 0)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
    model = net if "stages" in habits else nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(net.parameters(), 0.01)
    scheduler, position = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9), Position()
    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "position": position}
    torch.manual_seed(10 + number)

    def strikes(kind):
        return fault == (kind, guard.step) and number == last

    with Guard(directory, state, **options) as guard:
        rank.note("resumed", step=guard.step)
        while guard.step < steps:
            rank.reach(guard.step)
            position.index += "loader first" in habits
            if "scheduler first" in habits:
                scheduler.step()
            optimizer.zero_grad()
            loss = model(torch.randn(3, 4) + position.index).square().mean()
            (loss * float("nan") if strikes("nan") else loss).backward()
            with guard.update():
                optimizer.step()
            rank.note("completed", step=guard.step)
            if not loss.isfinite():
                raise FloatingPointError("the loss is not finite")
            if strikes("signal"):
                os.kill(os.getpid(), signal.SIGTERM)
            real = [each.data.clone() for each in net.parameters()]
            if "swaps" in habits:
                for each in net.parameters():
                    each.data.mul_(0.5)
            if "saves" in habits and guard.step % 3 == 0 and number == 0:
                guard.save()
                assert os.path.exists(f"{directory}/step-{guard.step:09}.pt")
            dist.barrier()  # Stands for validation.
            if strikes("kill"):
                rank.die()
            for each, value in zip(net.parameters(), real):
                each.data.copy_(value)
            if "scheduler last" in habits or ("epochs" in habits and guard.step % 3 == 0):
                scheduler.step()
            if "clips" in habits and guard.step % 3 == 0:
                net[0].weight.data.clamp_(-0.3, 0.3)
            position.index += "loader last" in habits
        if number == 0:
            guard.save()
    rank.note("result", digest=digest([net.state_dict(), position.index]))
