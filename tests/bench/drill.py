"""Measures a controller with real workers: the `rankcall` command at both ends, on loopback.

drill.py COMMAND time RANKS ACTIONS [--tls DIRECTORY]   the median nanoseconds of an action
drill.py COMMAND scale RANKS                            joining, memory, and naming a killed rank
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WAIT_LIMIT_SECONDS = 120


class Job:
    """A controller, and the worker processes that are added to it."""

    def __init__(self, command: str, world: int, flags: list[str], stack: contextlib.ExitStack) -> None:
        self._command, self._flags, self._stack = command, flags, stack
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.controller = self._start("controller", "--listen", "127.0.0.1:0", "--world", str(world))
        self._address = self.await_log(self.controller, r"127\.0\.0\.1:[1-9]\d*")

    def _start(self, *arguments: str) -> subprocess.Popen[str]:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as log:
            process = subprocess.Popen(
                [self._command, *arguments, *self._flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        Path(log.name).rename(self._scratch / str(process.pid))
        return process

    def await_log(self, process: subprocess.Popen[str], pattern: str) -> str:
        log = self._scratch / str(process.pid)
        while not (found := re.search(pattern, log.read_text())):
            if process.poll() is not None:
                sys.exit(f"drill.py: a process ended early:\n{log.read_text()}")
            time.sleep(0.005)
        return found.group()

    def add_workers(self, ranks: str, *flags: str) -> subprocess.Popen[str]:
        return self._start("worker", "--connect", self._address, "--ranks", ranks, *flags)

    def send(self, **action: object) -> None:
        assert self.controller.stdin is not None
        print(json.dumps(action), file=self.controller.stdin, flush=True)

    def read_line(self) -> str:
        assert self.controller.stdout is not None
        return self.controller.stdout.readline()

    def succeed(self, **action: object) -> Any:
        self.send(**action)
        report = json.loads(self.read_line())
        if not report["ok"]:
            sys.exit(f"drill.py: an action failed: {report.get('error') or report['counts']}")
        return report

    def resident_bytes(self) -> int:
        status = Path(f"/proc/{self.controller.pid}/status").read_text()
        return 1024 * int(status.split("VmRSS:")[1].split()[0])


@contextlib.contextmanager
def job(command: str, world: int, tls: Path | None = None) -> Iterator[Job]:
    with contextlib.ExitStack() as stack:
        flags = []
        if tls is not None:
            password = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "password"
            password.write_text("secret")
            flags = [
                f"--tls-cert={tls}/good.pem",
                f"--tls-key={tls}/good-pkcs8.key",
                f"--tls-ca={tls}/ca.pem",
            ]
            flags.append(f"--tls-key-password-file={password}")
        yield Job(command, world, flags, stack)


def time_actions(command: str, ranks: int, actions: int, tls: Path | None) -> None:
    with job(command, ranks, tls) as running:
        running.add_workers(f"0-{ranks - 1}")
        times = [running.succeed(op="device_clean")["elapsed_ms"] for _ in range(actions + 2)]
    print(round(statistics.median(times[2:]) * 1e6))


def measure_scale(command: str, ranks: int) -> None:
    last = ranks - 1
    with job(command, 1) as smallest:
        smallest.add_workers("0")
        smallest.succeed(op="device_clean")
        base_bytes = smallest.resident_bytes()

    with job(command, ranks) as running:
        began = time.monotonic()
        victim = running.add_workers(str(last), "--delay", "1h")
        running.add_workers(f"0-{last - 1}")
        running.succeed(op="device_clean", ranks=[0])
        join_seconds = time.monotonic() - began

        time.sleep(2)  # Idle ranks send heartbeats.
        rank_bytes = (running.resident_bytes() - base_bytes) / ranks

        running.send(name="checkpoint")
        began = time.monotonic()
        victim.kill()
        line = running.read_line()
        named_seconds = time.monotonic() - began
        counts = json.loads(line)["counts"]
        if (counts["ok"], counts["lost"]) != (last, 1):
            sys.exit(f"drill.py: one rank was killed, but the report counts {counts}")
    print(
        f"{ranks} ranks: joined in {join_seconds:.2f} s, {rank_bytes:.0f} resident bytes for each idle rank, "
        f"a report names a killed rank after {named_seconds:.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", help="the rankcall program")
    parser.add_argument("what", choices=["time", "scale"])
    parser.add_argument("ranks", type=int)
    parser.add_argument("actions", type=int, nargs="?", default=31)
    parser.add_argument("--tls", type=Path, help="a directory with the test certificates")
    arguments = parser.parse_args()

    signal.signal(signal.SIGALRM, lambda *_: sys.exit("drill.py: timed out"))
    signal.alarm(WAIT_LIMIT_SECONDS)
    if arguments.what == "time":
        time_actions(arguments.command, arguments.ranks, arguments.actions, arguments.tls)
    else:
        measure_scale(arguments.command, arguments.ranks)


if __name__ == "__main__":
    main()
