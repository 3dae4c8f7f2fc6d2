"""A script for supervisors, which trains until the file `finish` appears in its home. A rank is slow while
there is a file such as `slow-1`. Its one argument is JSON with that `home`."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import Rank
from supervised_job import is_told_to_finish

from rankcall.torch import Guard

WORK_SECONDS, SLOW_WORK_SECONDS = 0.03, 0.12


def main(home):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    home = Path(home)
    rank = Rank(home / "journal", dist.get_rank())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with Guard(home / "checkpoints", {"model": model, "optimizer": optimizer}, save_every=50) as guard:
        rank.note("resumed")
        for _ in guard.steps(10**6):
            time.sleep(SLOW_WORK_SECONDS if (home / f"slow-{rank.number}").exists() else WORK_SECONDS)
            optimizer.zero_grad()
            model(torch.randn(2, 4)).square().mean().backward()
            optimizer.step()
            if is_told_to_finish(home):
                break
    dist.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
