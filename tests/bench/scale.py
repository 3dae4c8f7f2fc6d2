"""Runs our side of the benchmarks at the usual size and at ten times it, by turns, without any baseline.

    scale.py DIRECTORY_OF_PROGRAMS [CASE_PREFIX...]

In each JSON line `ours` is the large size and `theirs` the usual one. Times are for one unit of work, so a
ratio of 1 means that time grows as the work does. `cpu_ratio` is the same for the CPU time of all the case's
processes, which a busy machine disturbs less.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from compare import MeasurementError, Round, summarise

HERE = Path(__file__).resolve().parent
WAIT_LIMIT_SECONDS = 120
SAMPLE_SECONDS = 0.05
SPARE = 256  # Files and ports that are not a rank's.
KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Case:
    name: str
    command: str  # With {} for the size. It prints two times in ns: wall and CPU.
    usual: int
    sized_in: str
    per: str  # The unit of work.
    divide: bool = True  # False if the program's times are already for one unit.
    files_each: int = 0  # What a rank takes in the process that has most.


CASES = [
    Case("engine", "engine_bench run {} 10 0 200", 100_000, "ranks", "rank"),
    Case("controller-1024", "controller_bench {} 9", 1024, "ranks", "rank", files_each=1),
    Case("controller-16384", "controller_bench {} 3", 16384, "ranks", "rank", files_each=1),
    Case("python-call", "python_call.py {}", 8, "workers", "worker"),
    Case("dgl-64B", "dgl_bench rankcall stream {} 50000", 64, "bytes", "byte"),
    Case("dgl-4KiB", "dgl_bench rankcall stream {} 10000", 4 * KIB, "bytes", "byte"),
    Case("dgl-1MiB", "dgl_bench rankcall stream {} 100", MIB, "bytes", "byte"),
    Case("dgl-round-trip", "dgl_bench rankcall echo {} 1000", 64, "bytes", "byte"),
    Case("dgl-stream", "dgl_bench rankcall stream 64 {}", 50_000, "messages", "message", divide=False),
    Case("rpc-round-trip", "rpc_bench rankcall call {} 1", 64, "bytes", "byte"),
    Case("rpc-in-flight", "rpc_bench rankcall call 64 {}", 64, "in flight", "call", divide=False),
    Case("rpc-1MiB", "rpc_bench rankcall call {} 1", MIB, "bytes", "byte"),
    Case("bus-round-trip", "rpc_bench rankcall bus {}", 1500, "round trips", "round trip", divide=False),
    # The other ranks share a process, each with a listener and a connection to and from rank 0.
    Case("bus-barrier", "rpc_bench rankcall barrier {} 10", 1024, "ranks", "rank", files_each=3),
    Case("ps-pull-sparse", "ps_bench rankcall pull {}", 10_000, "keys", "key"),
    Case("ps-push-sparse", "ps_bench rankcall push {}", 10_000, "keys", "key"),
    Case("ps-dense", "ps_bench rankcall dense {}", 10_000_000, "floats", "float"),
]


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    peak_bytes: int


def large_size(case: Case) -> tuple[int, str | None]:
    """Ten times the usual size, or else the most that this machine allows and what sets that."""
    sizes: list[tuple[int, str | None]] = [(10 * case.usual, None)]
    if case.files_each:
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        sizes.append(((files - SPARE) // case.files_each, f"{files} open files (ulimit -Hn)"))
        sizes.append((high - low - SPARE, f"ports {low}-{high} (ip_local_port_range)"))
    return min(sizes, key=lambda each: each[0])


def note_peaks(pid: str, peaks: dict[str, int]) -> None:
    """Of a process and its children. wait4 would give only the largest of them."""
    with contextlib.suppress(OSError, IndexError):  # Any of them may have ended.
        children = " ".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children"))
        for each in [pid, *children.split()]:
            peaks[each] = KIB * int(Path(f"/proc/{each}/status").read_text().split("VmHWM:")[1].split()[0])


def run(case: Case, size: int, programs: Path) -> Run:
    program, *arguments = case.command.format(size).split()
    start = [sys.executable, "-B", str(HERE / program)] if program.endswith(".py") else [program]
    peaks: dict[str, int] = {}
    deadline = time.monotonic() + WAIT_LIMIT_SECONDS
    with subprocess.Popen(
        start + arguments,
        cwd=HERE / "ps",  # ps_bench reads its tables there.
        env={**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise MeasurementError(f"{program} took more than {WAIT_LIMIT_SECONDS} s at {size}")
                note_peaks(str(process.pid), peaks)
                time.sleep(SAMPLE_SECONDS)
        finally:
            process.kill()  # Its children end with it.
        times = process.communicate()[0].split()
    if process.returncode != 0 or len(times) < 2:
        raise MeasurementError(f"{program} ended with {process.returncode} at {size}, and printed {times}")
    work = size if case.divide else 1
    return Run(float(f"{int(times[0]) / work:.4g}"), int(times[1]) / work, sum(peaks.values()))


def measure(case: Case, programs: Path, rounds: int) -> dict[str, object] | None:
    size, cap = large_size(case)
    if size <= case.usual:
        print(
            f"scale/{case.name}: not run: no room above {case.usual} {case.sized_in} with {cap}", flush=True
        )
        return None
    runs: dict[int, list[Run]] = {size: [], case.usual: []}
    for index in range(rounds):
        for each in sorted(runs, reverse=index % 2 == 1):
            runs[each].append(run(case, each, programs))
    pairs = list(zip(runs[size], runs[case.usual]))
    walls = [Round(large.wall, usual.wall) for large, usual in pairs]
    result = summarise(f"scale/{case.name}", f"{case.usual} {case.sized_in}", f"ns/{case.per}", walls)
    cpu_ratio = round(statistics.median(large.cpu / usual.cpu for large, usual in pairs), 3)
    peaks = {each: max(one.peak_bytes for one in runs[each]) for each in runs}
    print(
        f"{result['case']}: {case.usual} to {size} {case.sized_in}{f', capped by {cap}' if cap else ''}:",
        f"time for each {case.per} x{result['ratio']}, CPU x{cpu_ratio},",
        f"memory from {peaks[case.usual] / MIB:.0f} to {peaks[size] / MIB:.0f} MiB",
        flush=True,
    )
    return {
        **result,
        "cpu_ratio": cpu_ratio,
        "ours_size": size,
        "theirs_size": case.usual,
        "ours_peak_bytes": peaks[size],
        "theirs_peak_bytes": peaks[case.usual],
        "capped_by": cap,
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("programs", type=Path, help="the directory of the built programs")
    parser.add_argument("cases", nargs="*", default=[""], help="how their names begin (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each size (default: 3)")
    arguments = parser.parse_args()
    cases = [case for case in CASES if case.name.startswith(tuple(arguments.cases))]
    if not cases or arguments.rounds < 1:
        parser.error(f"it takes at least one round and one of {', '.join(case.name for case in CASES)}")
    try:
        results = [measure(case, arguments.programs.resolve(), arguments.rounds) for case in cases]
    except (OSError, MeasurementError) as error:
        print(f"scale.py: {error}", file=sys.stderr)
        return 1
    for result in filter(None, results):
        print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
