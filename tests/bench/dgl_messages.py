"""Times RPC messages between two Python processes on loopback, through rankcall.dgl and through DGL.

A payload can travel as a message's data or as a tensor. Each case is run both ways, and its result is that of
the way in which DGL is faster.
"""

from __future__ import annotations

import json
import os
import select
import socket
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from compare import MeasurementError, Round, summarise
from dgl_peer import HOST

CASES = {
    "dgl/64B": ("stream", 64),
    "dgl/4KiB": ("stream", 4 << 10),
    "dgl/1MiB": ("stream", 1 << 20),
    "dgl/round-trip": ("round-trip", 64),
}
ROUNDS = 9
MICROSECONDS_PER_TURN = 150_000  # Of DGL's. We get the same number of messages.
WARM_UP_MESSAGES = 100
WAIT_LIMIT_SECONDS = 120


class Pair:
    """The two processes of one side. They sleep during the other side's turns."""

    def __init__(self, side: str, stack: ExitStack) -> None:
        ports = [reserve_port(stack), reserve_port(stack)]
        self._processes = []
        for place, own in (("second", ports), ("first", ports[::-1])):
            process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("dgl_peer.py"), side, place, *own],
                env={**os.environ, "DGLBACKEND": "pytorch"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            self._processes.append(process)

    def time(self, job: str, count: int) -> float:
        for process in self._processes:
            assert process.stdin
            process.stdin.write(f"{job} {count}\n".encode())
        for process in self._processes:
            assert process.stdout
            ready = select.select([process.stdout], [], [], WAIT_LIMIT_SECONDS)[0]
            if not (ready and (line := process.stdout.readline())):
                raise MeasurementError(f"{process.args!r} gave no time for {job}")
        return round(float(line), 2)


def reserve_port(stack: ExitStack) -> str:
    """A socket that never listens keeps it from other programs."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((HOST, 0))
    return str(holder.getsockname()[1])


def take_turns(ours: Pair, theirs: Pair, job: str) -> list[Round]:
    count = WARM_UP_MESSAGES
    for _ in range(2):
        count = max(round(MICROSECONDS_PER_TURN / theirs.time(job, count)), 10)
    ours.time(job, count)
    return [
        Round(ours=ours.time(job, count), theirs=theirs.time(job, count))
        if turn % 2
        else Round(theirs=theirs.time(job, count), ours=ours.time(job, count))
        for turn in range(ROUNDS)
    ]


def measure(case: str, ours: Pair, theirs: Pair) -> dict[str, object]:
    pattern, size = CASES[case]
    ways = {form: take_turns(ours, theirs, f"{pattern} {form} {size}") for form in ("data", "tensor")}
    for form, rounds in ways.items():
        summary, ratios = summarise(case, "DGL", "us", rounds), [each.ours / each.theirs for each in rounds]
        print(
            f"{case} as {form}: {summary['ours']} us against {summary['theirs']} us,",
            f"ratio {summary['ratio']} (from {min(ratios):.2f} to {max(ratios):.2f} in {ROUNDS} rounds)",
            flush=True,
        )
    best_for_dgl = min(ways.values(), key=lambda rounds: statistics.median(each.theirs for each in rounds))
    return summarise(case, "DGL", "us", best_for_dgl)


def main() -> None:
    print(f"the load average is {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")
    with ExitStack() as stack:
        ours, theirs = Pair("ours", stack), Pair("theirs", stack)
        results = [measure(case, ours, theirs) for case in sys.argv[1:] or CASES]
    for result in results:
        print(json.dumps(result))


if __name__ == "__main__":
    main()
