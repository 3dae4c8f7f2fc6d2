"""Runs train.py on 4 supervised ranks, kills one, and compares the weights with an untouched run's."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

STEPS, KILL_AT = 160, 50


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def train(*, kill):
    """Returns the digest of the final weights."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as directory:
        script = [Path(__file__).with_name("train.py"), directory, f"--steps={STEPS}"]
        command = [*torchrun, "--nproc-per-node=4", "-m", "rankcall.torch", *script]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as job:
            for line in job.stdout:
                print(line, end="", flush=True)
                if kill and line.startswith(f"step {KILL_AT}:"):
                    (victim,), kill = children(children(job.pid)[2]), False
                    print(f"$ kill -9 {victim}", flush=True)
                    os.kill(victim, signal.SIGKILL)
    if job.returncode:
        sys.exit(f"the job ended with status {job.returncode}")
    return re.search(r"weights (\w+)", line)[1]


print("---- A job that loses a rank ----", flush=True)
recovered = train(kill=True)
print("---- The same job, left alone ----", flush=True)
if train(kill=False) != recovered:
    sys.exit("The weights differ.")
print("The weights are the same, bit for bit.")
