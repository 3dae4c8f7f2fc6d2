"""A rank of test_machines.py. For torchrun: machine_rank.py JOURNAL DIRECTORY [HOLD_AT]"""

import logging
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch.distributed as dist
import training
from machines import move_to_machine
from processes import until
from ranks import Rank

import rankcall.torch
from rankcall import snapshot

STEPS = 10


def train(rank, directory, layout="fsdp", **options):
    """Before the job is held at a step, it waits until parity protects some step."""
    logging.basicConfig()
    warnings.filterwarnings("ignore", module="torchdata")
    reach = rank.reach

    def reach_protected(step):
        if step == 2:
            until(lambda: snapshot.status(spy.call_args.args[0])["step"] > 0, "a snapshot")
        reach(step)

    rank.reach = reach_protected
    with mock.patch.object(snapshot, "Rank", wraps=snapshot.Rank) as spy:  # It learns the keepers' name.
        training.train(rank, directory, layout, STEPS, **options)


def train_on(rank, pids, directory, *arguments, **options):
    move_to_machine(pids, directory.with_name(f"store-{max(pids)}"))
    train(rank, directory, *arguments, **options)


if __name__ == "__main__":
    journal, directory, *hold_at = sys.argv[1:]
    rankcall.torch.init_process_group("gloo")
    train(Rank(journal, dist.get_rank(), *map(int, hold_at)), Path(directory))
    dist.destroy_process_group()
