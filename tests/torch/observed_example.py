"""Runs docs/examples/train.py unchanged, keeps a journal of what each rank does, and plants faults.

OBSERVED holds JSON: the `journal`'s path, `options` for the Guard, and `faults`, each a list of a kind, the
ranks that have it, and how many steps into the attempt it strikes.
"""

import ctypes
import json
import logging
import multiprocessing
import os
import runpy
import time
from pathlib import Path

from digests import digest

import rankcall.torch

EXAMPLE = Path(__file__).parents[2] / "docs/examples/train.py"
PLAN = json.loads(os.environ["OBSERVED"])
RANK = int(os.environ["RANK"])
ATTEMPT = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
FAULTS = {kind: steps for kind, ranks, steps in PLAN["faults"] if RANK in ranks and ATTEMPT == 0}


def note(event, **details):
    with open(PLAN["journal"], "a") as journal:
        entry = {"event": event, "attempt": ATTEMPT, "rank": RANK, "pid": os.getpid(), **details}
        journal.write(json.dumps(entry) + "\n")


def hang_for_good():
    """Like a collective, it frees the GIL and runs no signal handler."""
    note("hangs")
    mutex = ctypes.create_string_buffer(64)
    while True:
        ctypes.CDLL(None).pthread_mutex_lock(mutex)


def await_loader_death():
    (loader,) = multiprocessing.active_children()
    note("awaits_loader_death")
    os.waitid(os.P_PID, loader.pid, os.WEXITED | os.WNOWAIT)
    time.sleep(0.2)  # For SIGCHLD to arrive.


class ObservedGuard(rankcall.torch.Guard):
    def __init__(self, directory, state, **options):
        super().__init__(directory, state, **{**options, **PLAN["options"]})
        self.model, self.optimizer, self.scheduler = state["model"], state["optimizer"], state["scheduler"]
        self.model.register_forward_pre_hook(self.before_forward)
        self.optimizer.register_step_post_hook(lambda *_: note("completed", step=self.steps_done() + 1))

    def __enter__(self):
        super().__enter__()
        self.first = self.steps_done()
        note("resumed", step=self.first)
        return self

    def steps_done(self):
        """By the scheduler's count, so that the Guard's own is not taken on trust."""
        return self.scheduler.last_epoch

    def is_due(self, fault):
        return FAULTS.get(fault) == self.steps_done() - self.first

    def before_forward(self, *_):
        if RANK == 0:
            objects = {"model": self.model.module, "optimizer": self.optimizer, "scheduler": self.scheduler}
            state = {name: value.state_dict() for name, value in objects.items()}
            note("state", step=self.steps_done(), digest=digest(state))
        note("began", step=self.steps_done())
        if self.is_due("hang"):
            hang_for_good()
        if self.is_due("outlive_loader"):
            await_loader_death()


if __name__ == "__main__":
    if PLAN["logging"]:
        logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    rankcall.torch.Guard = ObservedGuard
    runpy.run_path(str(EXAMPLE), run_name="__main__")
