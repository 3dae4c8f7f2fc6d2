"""Trains the transformer with gradient accumulation, a loader and an epoch's scheduler."""

import random

import numpy
import torch
import torch.distributed as dist
import transformer
from digests import digest
from torchdata.stateful_dataloader import StatefulDataLoader

from rankcall.torch import Guard

ACCUMULATED = 2
SAMPLES = 14  # An epoch has 7 batches, so it ends within every other step.


class Words(torch.utils.data.Dataset):
    """It draws from Python's and NumPy's random states, as an augmentation does."""

    def __init__(self, seed):
        shape = SAMPLES, transformer.LENGTH
        self.words = torch.randint(transformer.WORDS, shape, generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return (self.words[index] + random.randrange(3) + int(numpy.random.randint(3))) % transformer.WORDS


def build(layout):
    torch.manual_seed(0)
    job = getattr(transformer, layout)(transformer.Transformer())
    rank = dist.get_rank()
    torch.manual_seed(0 if job.same_data else rank)
    for seed in random.seed, numpy.random.seed:
        seed(0 if job.same_data else rank)
    loader = StatefulDataLoader(Words(0 if job.same_data else rank), batch_size=2, shuffle=True)
    torch.manual_seed(1000 + rank)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(job.optimizer, [1, 3, 4], 0.7)
    return job, {"model": job.model, "optimizer": job.optimizer, "scheduler": scheduler, "loader": loader}


def batches(state):
    while True:
        yield from state["loader"]
        state["scheduler"].step()


def take_step(job, source):
    job.optimizer.zero_grad()
    for _ in range(ACCUMULATED):
        job.backward(next(source))
    job.optimizer.step()


def train(rank, directory, layout, steps, **options):
    """`rank` is a `ranks.Rank`, which keeps the journal and may hold a step back."""
    job, state = build(layout)
    with Guard(directory, state, **options) as guard:
        rank.note("resumed", step=guard.step)
        source = batches(state)
        for step in guard.steps(steps):
            rank.reach(step)
            take_step(job, source)
            rank.note("completed", step=step + 1)
        guard.save()
    rank.note("result", digest=digest([job.model.state_dict(), job.optimizer.param_groups[0]["lr"]]))
