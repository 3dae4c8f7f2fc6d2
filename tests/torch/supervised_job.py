"""A script for supervisors, with faults that a test plants or sets off. Its one argument is a plan, in JSON:

home     where the journal and the checkpoints are
layout   a function of transformer.py
steps    how many; without them it trains until the file `finish` appears in its home
options  for the Guard, and `directory`, `own_save` and `full_disk`
warm_up  whether another Guard comes first, which a restart skips
init     the arguments of PyTorch's init_process_group
faults   lists of a kind, a rank, a step or "set-up" or "end", and the attempts in which it strikes
"""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
import time
from multiprocessing import shared_memory
from pathlib import Path

import torch
import torch.distributed as dist
import training
from digests import digest
from ranks import Rank

from rankcall.torch import Guard, Stopped


def fail(*_):
    raise ValueError("planted\nerror")


def hang(library):
    mutex = ctypes.create_string_buffer(64)
    while True:
        library(None).pthread_mutex_lock(mutex)


FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "crash": lambda: os.kill(os.getpid(), signal.SIGSEGV),
    "exit": lambda: os._exit(3),
    "raise": fail,
    "sys.exit": lambda: sys.exit(3),
    "leak": lambda: shared_memory.SharedMemory(f"rankcall-test-{os.getppid()}", create=True, size=1),
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "hang": lambda: hang(ctypes.CDLL),
    "hang with the GIL": lambda: hang(ctypes.PyDLL),
    "wait": lambda: time.sleep(600),
}
# With these a test sets a fault off at any moment.
TRIGGERS = {kind: signal.SIGRTMIN + index for index, kind in enumerate(FAULTS)}


def is_told_to_finish(home):
    told = torch.tensor(int((home / "finish").exists()))
    dist.all_reduce(told, dist.ReduceOp.MAX)
    return bool(told)


def set_off(kind):
    if kind == "raise":  # Python drops an exception that strikes in a finaliser, so it comes again.
        signal.signal(signal.SIGALRM, fail)
        signal.setitimer(signal.ITIMER_REAL, 1, 1)
    FAULTS[kind]()


def main(home, layout="ddp", steps=None, options=None, init=None, faults=(), warm_up=False):
    torch.set_num_threads(1)
    for kind, number in TRIGGERS.items():
        signal.signal(number, lambda *_, kind=kind: set_off(kind))
    home, number = Path(home), int(os.environ["RANK"])
    rank = Rank(home / "journal", number)
    with (home / f"starts-{number}").open("a") as starts:
        attempt = starts.tell()
        starts.write(".")

    def reach(place):
        for kind, victim, at, attempts in faults:
            if (victim, at) == (number, place) and attempt in attempts:
                rank.note("struck", attempt=attempt)
                FAULTS[kind]()

    rank.note("started", attempt=attempt)
    dist.init_process_group("gloo", rank=number, world_size=int(os.environ["WORLD_SIZE"]), **init or {})
    try:
        reach("set-up")
        if warm_up and not (home / "warmed-up").exists():
            with Guard(home / "warm-up", {"model": torch.nn.Linear(1, 1)}) as guard:
                list(guard.steps(100))
            (home / "warmed-up").touch()
        train(home, rank, attempt, reach, layout, steps, options or {})
        reach("end")
    except Stopped as stopped:
        rank.note("stopped", step=stopped.step)
        raise
    finally:
        dist.destroy_process_group()  # As many scripts do. It breaks the other ranks' collectives.


def train(home, rank, attempt, reach, layout, steps, options):
    job, state = training.build(layout)
    if options.pop("own_save", False):
        options["save"] = lambda checkpoint, path: torch.save(checkpoint, path)
    if options.pop("full_disk", False):
        options["save"] = lambda *_: Path("/dev/full").write_bytes(b"checkpoint")
    directory = home / options.pop("directory", "checkpoints").format(attempt=attempt)
    side_data = iter(torch.utils.data.DataLoader(range(10**6), num_workers=1))
    (loader_worker,) = multiprocessing.active_children()
    with Guard(directory, state, **options) as guard:
        rank.note("resumed", attempt=attempt, step=guard.step, loader_worker=loader_worker.pid)
        source = training.batches(state)
        for step in guard.steps(steps or 10**6):
            reach(step)
            next(side_data)
            training.take_step(job, source)
            rank.note("completed", attempt=attempt, step=step + 1)
            if not steps and is_told_to_finish(home):
                break
    rank.note("result", digest=digest(job.model.state_dict()))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
