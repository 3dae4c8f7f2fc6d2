"""Small training programs for the three frameworks. Only the ranks import those, which takes seconds."""

import importlib
import multiprocessing
import os

import torch.distributed as dist

PROGRAMS = [f"frameworks.with_{name}" for name in ("accelerate", "lightning", "transformers")]


def run(rank, framework, function, home, *arguments, **options):
    """Calls a function of a framework's program, in a process that looks as torchrun or python leaves it."""
    home.mkdir(exist_ok=True)
    os.chdir(home)
    multiprocessing.set_start_method("fork", force=True)  # For a loader's workers.
    world_size = dist.get_world_size()
    if world_size == 1:
        dist.destroy_process_group()
    else:
        os.environ.update(
            dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank.number)),
            **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(world_size)),
            GROUP_RANK="0",
            TORCHELASTIC_RUN_ID="test",
            MASTER_ADDR="127.0.0.1",
            OMP_NUM_THREADS="1",
        )
    getattr(importlib.import_module(f"frameworks.with_{framework}"), function)(rank, *arguments, **options)
