"""Runs the examples of docs/pytorch.md and docs/supervisor.md."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from processes import WAIT_LIMIT

from manual import ROOT, blocks

LOOP, CHECKPOINT = blocks("docs/pytorch.md")
(TORCHRUN,) = blocks("docs/pytorch.md", "sh")

# What the page leaves to the reader.
MODEL = """
import torch
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 100)
loss = lambda model, batch: model(batch).square().sum()
batch = lambda step: torch.ones(1)
"""


def torchrun(directory, program, command=TORCHRUN):
    """The page's command, with this program. Its rendezvous stays on loopback."""
    variables = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
    }
    log = directory / "output"
    with log.open("w") as output:
        status = subprocess.call(
            ["bash", "-ec", command.replace("docs/examples/train.py", str(program))],
            cwd=directory,
            env={**os.environ, **variables},
            stdout=output,
            stderr=output,
            timeout=3 * WAIT_LIMIT,
        )
    assert status == 0, log.read_text()
    return log.read_text()


def test_the_loop_writes_the_checkpoint_that_is_shown(tmp_path):
    program = tmp_path / "loop.py"
    program.write_text(re.sub(r"(?m)^\.\.\..*", MODEL, LOOP) + "torch.distributed.destroy_process_group()\n")
    torchrun(tmp_path, program)
    saved = torch.load(tmp_path / "checkpoints/step-000001200.pt", weights_only=True)
    assert {**saved, "state": dict.fromkeys(saved["state"], ...), "ranks": ...} == ast.literal_eval(
        CHECKPOINT
    )


def test_the_whole_program_under_supervisors(tmp_path):
    (command,) = blocks("docs/supervisor.md", "sh")
    output = torchrun(tmp_path, ROOT / "docs/examples/train.py", command)
    assert float(re.search(r"accuracy ([\d.]+)", output)[1]) > 0.9


def test_the_demo_shows_a_recovery():
    demo = [sys.executable, ROOT / "docs/examples/recovery_demo.py"]
    output = subprocess.check_output(demo, stderr=subprocess.STDOUT, text=True, timeout=3 * WAIT_LIMIT)
    (shown,) = blocks("docs/supervisor.md", "text")
    assert len(re.findall(re.sub(r"\d+", r"\\d+", shown.strip()), output)) == 1, output
    assert output.endswith("The weights are the same, bit for bit.\n")
