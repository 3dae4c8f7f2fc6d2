"""A supervised job through a hundred faults."""

import os
import random
import re
import signal
import time
from pathlib import Path

from processes import agents, descendants, kill_at_once, running
from supervised_job import TRIGGERS
from supervisors import SupervisedJob

RANKS = 3
# Those that take seconds to find are few.
FAULTS = {
    "kill": 26,
    "kill all": 12,
    "crash": 10,
    "exit": 10,
    "raise": 26,
    "kill a loader worker": 10,
    "stop": 3,
    "hang": 2,
    "hang with the GIL": 1,
}
DURING_RECOVERY = 20
LIMITS = {"heartbeat_timeout": 2, "stall_limit": 3}


def strike(job, kind, rank, attempt):
    pids = [job.await_entry("started", rank=each, attempt=attempt).pid for each in range(RANKS)]
    if kind == "kill all":
        kill_at_once(pids)
    elif kind == "kill a loader worker":
        os.kill(job.await_entry("resumed", rank=rank, attempt=attempt).loader_worker, signal.SIGKILL)
    else:
        direct = {"kill": signal.SIGKILL, "crash": signal.SIGSEGV, "stop": signal.SIGSTOP}
        os.kill(pids[rank], direct.get(kind, TRIGGERS[kind]))


def await_progress(job):
    """Returns the attempt that has got two steps further than any before it."""
    furthest = max((entry.step for entry in job.journal("completed")), default=0)
    return job.await_entry("completed", lambda entry: entry.step > furthest + 2).attempt


def usage(job):
    """The descriptors and the kibibytes of each process that outlives the ranks."""
    found = {}
    for pid in *(each.pid for each in job.supervisors), *agents(), *running("rankcall.torch._relay"):
        status = Path(f"/proc/{pid}/status").read_text()
        found[pid] = len(os.listdir(f"/proc/{pid}/fd")), int(re.search(r"VmRSS:\s*(\d+)", status)[1])
    return found


def test_a_hundred_faults_at_random_moments_change_nothing(tmp_path, pytestconfig):
    chance, layout = random.Random(pytestconfig.getoption("seed")), pytestconfig.getoption("layout")
    faults = [kind for kind, count in FAULTS.items() for _ in range(count)]
    chance.shuffle(faults)
    second_faults = [faults.pop(faults.index(kind)) for kind in ["kill", "crash"] * (DURING_RECOVERY // 2)]
    followed = set(chance.sample(range(len(faults)), DURING_RECOVERY))

    job = SupervisedJob(tmp_path / "struck", RANKS, layout=layout, options=LIMITS)
    for index, kind in enumerate(faults):
        attempt = await_progress(job)
        if index == 10:
            early, processes = usage(job), len(descendants(os.getpid()))
        time.sleep(chance.uniform(0, 0.05))
        strike(job, kind, chance.randrange(RANKS), attempt)
        began = job.await_entry("started", attempt=attempt + 1)
        if index in followed:
            time.sleep(chance.uniform(0, 0.3))
            strike(job, second_faults.pop(), began.rank, attempt + 1)
            job.await_entry("started", attempt=attempt + 2)

    await_progress(job)
    late = usage(job)
    assert late.keys() == early.keys()
    for pid, (descriptors, kibibytes) in late.items():
        # A keeper has a few more for each reader, and for a third buffer.
        assert descriptors <= early[pid][0] + (20 if pid in agents() else 2), (early, late)
        assert kibibytes <= early[pid][1] + 10 * 1024, (early, late)
    assert len(descendants(os.getpid())) <= processes + 2  # An old controller may still be ending.

    (job.home / "finish").touch()
    results = job.results()
    assert len(job.incidents) == sum(FAULTS.values()) == 100, job.output
    steps = job.journal("completed")[-1].step
    assert SupervisedJob(tmp_path / "clean", RANKS, layout=layout, steps=steps).results() == results
