"""Launches the observed example under torchrun, and reads what it did."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import torch
from digests import digest
from processes import WAIT_LIMIT, controllers, until
from ranks import Journal

RANKS = range(2)


class Job:
    """One launch. `faults` and `options` are as observed_example.py takes them."""

    def __init__(
        self, home, checkpoints, steps, *, faults=(), options=None, launchers=1, restarts=0, logging=False
    ):
        home.mkdir()
        self.checkpoints = checkpoints
        self.journal, self._output_path = Journal(home / "journal"), home / "output"
        plan = {
            "journal": str(self.journal.path),
            "faults": [(kind, list(ranks), at) for kind, ranks, at in faults],
            "options": options or {},
            "logging": logging,
        }
        variables = {"OBSERVED": json.dumps(plan), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        torchrun = [Path(sys.executable).with_name("torchrun"), f"--max-restarts={restarts}"]
        program = [Path(__file__).with_name("observed_example.py"), checkpoints, f"--steps={steps}"]
        with self._output_path.open("a") as output:
            self.launchers = [
                subprocess.Popen(
                    [*torchrun, f"--nproc-per-node={len(RANKS) // launchers}", *rendezvous, *program],
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
                for rendezvous in _rendezvous(launchers)
            ]

    @property
    def output(self):
        return self._output_path.read_text()

    @property
    def weights(self):
        """The digest that the example prints at its end."""
        return re.search(r"weights (\w+)", self.output)[1]

    def await_entry(self, event, **wanted):
        def look():
            ended = all(launcher.poll() is not None for launcher in self.launchers)
            found = self.journal(event, **wanted)
            assert found or not ended, f"the job ended before {event} {wanted}"
            return found

        return until(look, f"{event} {wanted}")[0]

    def last_completed(self, ranks=RANKS, attempt=0):
        entries = self.journal("resumed", attempt=attempt) + self.journal("completed", attempt=attempt)
        return max(entry.step for entry in entries if entry.rank in ranks)

    def finish(self):
        """Waits for the launchers, and for the controllers to end by themselves. Returns exit statuses."""
        statuses = [launcher.wait(WAIT_LIMIT) for launcher in self.launchers]
        until(lambda: not controllers(), "the controllers to end")
        return statuses

    def newest_file(self):
        return max(self.checkpoints.glob("step-*.pt"), default=None)

    def saved(self):
        """The step and the digest of the newest checkpoint."""
        checkpoint = torch.load(self.newest_file(), weights_only=True)
        return checkpoint["step"], digest(checkpoint["state"])


def _rendezvous(launchers):
    if launchers == 1:
        return [["--standalone", "--local-addr=127.0.0.1"]]
    with socket.socket() as vacant:
        vacant.bind(("127.0.0.1", 0))
        port = vacant.getsockname()[1]
    common = [f"--nnodes={launchers}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [[*common, f"--node-rank={node}"] for node in range(launchers)]
