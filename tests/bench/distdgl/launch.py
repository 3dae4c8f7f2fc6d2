"""Starts graphsage.py on two machines. Each is a network namespace with shared memory of its own, and has
a server, a trainer and a sampler. Making them takes root, or a user namespace."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).with_name("graphsage.py")
ADDRESSES = "10.0.0.1", "10.0.0.2"
WAIT_LIMIT = 300.0


def _start_machines(cleanup: ExitStack) -> list[list[str]]:
    """Returns what runs a command on each. They go with their last process."""
    set_up = "mount -t tmpfs none /dev/shm && ip link set lo up && echo && exec cat"
    holders = []
    for _ in ADDRESSES:
        command = ["unshare", "--net", "--mount", "sh", "-c", set_up]
        holder = cleanup.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout and holder.stdout.readline(), "cannot make a network namespace"
        holders.append(holder.pid)
    prefixes = [["nsenter", f"--target={pid}", "--net", "--mount"] for pid in holders]
    subprocess.check_call(
        [*prefixes[0], *f"ip link add eth0 type veth peer name eth0 netns {holders[1]}".split()]
    )
    for prefix, address in zip(prefixes, ADDRESSES):
        subprocess.check_call(
            [*prefix, "sh", "-c", f"ip address add {address}/24 dev eth0 && ip link set eth0 up"]
        )
    return prefixes


class Process:
    """It has a process group of its own, with its samplers, and they share a log."""

    def __init__(self, command: list[str], variables: dict[str, str], log: Path) -> None:
        self._log, self._answered = log, 0
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                command,
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self._log.read_text()

    def tell(self, *command: Any) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(json.dumps(command).encode() + b"\n")

    def answer(self) -> Any:
        deadline = time.monotonic() + WAIT_LIMIT
        while time.monotonic() < deadline:
            has_ended = self.popen.poll() is not None
            answers = [line for line in self.output.split("\n")[:-1] if line.startswith("result ")]
            if answers[self._answered :]:
                self._answered += 1
                return json.loads(answers[self._answered - 1].removeprefix("result "))
            if has_ended:
                break
            time.sleep(0.05)
        raise RuntimeError(f"no answer from {self._log.name}:\n{self.output}")

    def end(self) -> None:
        with self.popen, suppress(ProcessLookupError):
            if self.popen.returncode is None:  # Until it is reaped, its id cannot be anyone else's.
                os.killpg(self.popen.pid, signal.SIGKILL)


class Job:
    def __init__(
        self,
        cleanup: ExitStack,
        home: Path,
        parts: Path,
        size: Sequence[Any],
        communicators: Sequence[str],
        *,
        embedding: bool,
    ) -> None:
        """`communicators` are "rankcall" or "dgl": those of the two servers, and then of the two trainers."""
        home.mkdir()
        (home / "ip_config.txt").write_text("".join(f"{address} 30050\n" for address in ADDRESSES))
        machines = _start_machines(cleanup)
        common = {
            "DGLBACKEND": "pytorch",
            "DGL_DIST_MODE": "distributed",
            "DGL_NUM_SERVER": "1",
            "DGL_NUM_SAMPLER": "1",
            "DGL_NUM_CLIENT": "4",
            "DGL_CONF_PATH": str(parts / "graph.json"),
            "DGL_IP_CONFIG": str(home / "ip_config.txt"),
            "MASTER_ADDR": ADDRESSES[0],
            "MASTER_PORT": "29500",
            "WORLD_SIZE": "2",
            "GLOO_SOCKET_IFNAME": "eth0",
            "OMP_NUM_THREADS": "1",
        }
        self.processes = []
        for index, communicator in enumerate(communicators):
            role, machine = ("server", "client")[index // 2], index % 2
            own = {
                "DGL_ROLE": role,
                "DGL_SERVER_ID": str(machine),
                "RANK": str(machine),
                "JOB_COMMUNICATOR": communicator,
            }
            command = [*machines[machine], sys.executable, str(PROGRAM), *map(json.dumps, (size, embedding))]
            self.processes.append(Process(command, common | own, home / f"{role}-{machine}.log"))
            cleanup.callback(self.processes[-1].end)
        self.servers, self.trainers = self.processes[:2], self.processes[2:]

    def run(self, *command: Any) -> list[Any]:
        """Has both trainers carry a command out."""
        for trainer in self.trainers:
            trainer.tell(*command)
        return [trainer.answer() for trainer in self.trainers]

    def finish(self) -> list[int]:
        for trainer in self.trainers:
            assert trainer.popen.stdin
            trainer.popen.stdin.close()
        return self.wait()

    def wait(self) -> list[int]:
        return [process.popen.wait(WAIT_LIMIT) for process in self.processes]
