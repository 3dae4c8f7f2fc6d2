"""The data that all three programs train on, and the faults that strike them."""

import os
import random

import numpy
import torch
import torch.distributed as dist
from processes import until

EPOCHS = 3
ACCUMULATED = 3
BATCHES = 7  # In an epoch, so its three steps have 3, 3 and 1.
BATCH_SIZE = 2
WORDS, LENGTH = 16, 4


def world_size():
    return dist.get_world_size() if dist.is_initialized() else 1


def seed_all(seed):
    for each in torch.manual_seed, random.seed, numpy.random.seed:
        each(seed)


class Words(torch.utils.data.Dataset):
    """It draws from all three global random states, as an augmentation does. Its last batch is short."""

    loads = 0

    def __init__(self, batches=BATCHES, seed=0):
        shape = batches * BATCH_SIZE * world_size() - 1, LENGTH
        self.words = torch.randint(WORDS, shape, generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.words)

    def __getitem__(self, index):
        Words.loads += 1
        noise = random.randrange(3) + int(numpy.random.randint(3)) + torch.randint(3, (LENGTH,))
        return {"input_ids": (self.words[index] + noise) % WORDS, "labels": self.words[index, 0] % 2}


class Stream(torch.utils.data.IterableDataset):
    """The same words, with no length."""

    def __init__(self):
        self.words = Words()

    def __iter__(self):
        return (self.words[index] for index in torch.randperm(len(self.words)).tolist())


def classifier():
    return torch.nn.Sequential(
        torch.nn.Embedding(WORDS, 4),
        torch.nn.BatchNorm1d(LENGTH),
        torch.nn.Flatten(),
        torch.nn.Dropout(0.3),
        torch.nn.Linear(4 * LENGTH, 2),
    )


class Observer:
    """Notes each batch that is trained on, and stops at one moment.

    A moment is an event, the number of updates before it, and how many like it came first.
    """

    def __init__(self, rank, fault=None):
        self._rank, self._seen = rank, []
        self._kind, self._moment = fault or (None, None)

    def __call__(self, what, updates):
        self._rank.note(what, step=updates, loads=Words.loads)
        is_due = (what, updates, self._seen.count((what, updates))) == self._moment
        self._seen.append((what, updates))
        if not is_due:
            return
        dist.barrier()  # Every rank has recorded the step before.
        if self._kind == "raise" and self._rank.number == 0:
            raise ZeroDivisionError("in the user's step")
        self._rank.note("held")
        if self._kind != "raise":
            until(lambda: os.path.exists(f"struck-{os.getpid()}"), "the test to strike")
