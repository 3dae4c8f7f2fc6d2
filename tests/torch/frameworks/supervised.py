"""A framework's program as a script for supervisors. In its first starts it fails at the planned moments."""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from ranks import Rank

import frameworks

plan = json.loads(sys.argv[1])
home, number = Path(plan["home"]), int(os.environ["RANK"])
with (home / f"starts-{number}").open("a") as starts:
    faults = [("raise", tuple(moment)) for moment in plan["moments"][starts.tell() :]]
    starts.write(".")
torch.set_num_threads(1)
dist.init_process_group("gloo")
frameworks.run(
    Rank(home / "journal", number), plan["framework"], "train", home / "job", fault=[*faults, None][0]
)
