"""Times recoveries and a step's overhead on 4 ranks with gloo, and prints one JSON object per case."""

from __future__ import annotations

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from compare import MeasurementError, Round, summarise

from .job import WAIT_TIMEOUT, Job, failure, start
from .link import WORLD
from .processes import ending_descendants

HEARTBEAT_TIMEOUT = 1.0
OVERHEAD_ROUNDS = 3  # For each round of the other cases.
# One restart by torchrun takes longer than all other failures, so its time stands for this many rounds.
ROUNDS_PER_RESTART = 3
SCRIPTS = Path(__file__).parent
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run"),
    *("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={WORLD}"),
]


class Failure(NamedTuple):
    """A signal to a rank of a job."""

    job: str
    number: signal.Signals = signal.SIGKILL


class Case(NamedTuple):
    layout: str
    baseline: str
    ours: Failure
    theirs: Failure
    allowance: float = 0.0  # Seconds that are added to their time.


CASES = {
    "ddp": Case("ddp", "torchrun", Failure("rankcall"), Failure("torchrun")),
    "stopped": Case(
        "ddp",
        "kill + heartbeat timeout",
        Failure("rankcall", signal.SIGSTOP),
        Failure("rankcall"),
        HEARTBEAT_TIMEOUT,
    ),
    "torchft": Case("ddp", "torchft", Failure("rankcall"), Failure("torchft")),
    "fsdp": Case("fsdp", "torchrun", Failure("rankcall"), Failure("torchrun")),
}


def start_job(name: str, directory: Path, rounds: int, torchft: Path) -> Job:
    if name == "torchft":
        return Job(directory, [sys.executable, str(SCRIPTS / "replicated.py"), str(rounds)], torchft)
    if name == "torchrun":
        options = [f"--max-restarts={rounds}", "--monitor-interval=0.02"]
        return Job(directory, [*TORCHRUN, *options, str(SCRIPTS / "restarted.py")])
    script = [str(SCRIPTS / "guarded.py"), str(HEARTBEAT_TIMEOUT)]
    return Job(directory, [*TORCHRUN, "-m", "rankcall.torch", *script])


def take_turns(
    layout: str, failures: list[Failure], directory: Path, rounds: int, torchft: Path
) -> list[dict[Failure, float]]:
    """Returns each round's seconds for each failure. Every other round goes backwards."""
    quick = [each for each in failures if each.job != "torchrun"]
    turns = [
        (quick if index % ROUNDS_PER_RESTART else failures)[:: -1 if index % 2 else 1]
        for index in range(rounds)
    ]
    names = dict.fromkeys(each.job for each in failures)
    with ending_descendants(), ExitStack() as trainings:
        jobs = {name: start_job(name, directory / f"{name}-{layout}", rounds, torchft) for name in names}
        for name, job in jobs.items():
            trainings.enter_context(
                job.training(layout, sum(each.job == name for turn in turns for each in turn))
            )
        latest: dict[Failure, float] = {}
        times = []
        for turn in turns:
            latest = latest | {each: jobs[each.job].recover(each.number) for each in turn}
            times.append(latest)
        return times


def time_recoveries(
    cases: dict[str, Case], directory: Path, rounds: int, torchft: Path
) -> Iterator[dict[str, object]]:
    for layout in dict.fromkeys(case.layout for case in cases.values()):
        chosen = {name: case for name, case in cases.items() if case.layout == layout}
        # Cases share a failure that they have in common, which saves time.
        failures = dict.fromkeys(each for case in chosen.values() for each in (case.ours, case.theirs))
        times = take_turns(layout, list(failures), directory, rounds, torchft)
        for name, case in chosen.items():
            pairs = [(each[case.ours], each[case.theirs] + case.allowance) for each in times]
            yield conclude(name, case.baseline, pairs)


def time_overhead(directory: Path, rounds: int) -> dict[str, object]:
    log = directory / "overhead.log"
    command = [sys.executable, str(SCRIPTS / "overhead.py"), str(OVERHEAD_ROUNDS * rounds), str(directory)]
    try:
        with ending_descendants():
            status = start(command, log).wait(WAIT_TIMEOUT * rounds)
    except subprocess.TimeoutExpired as error:
        raise failure(f"the job is stuck after {error.timeout:.0f} s", log) from None
    if status:
        raise failure(f"the job exited with {status}", log)
    return conclude("overhead", "unguarded", json.loads((directory / "times.json").read_text()))


def conclude(name: str, baseline: str, seconds: list[tuple[float, float]]) -> dict[str, object]:
    rounds = [Round(round(1e3 * ours, 1), round(1e3 * theirs, 1)) for ours, theirs in seconds]
    ratios = [each.ours / each.theirs for each in rounds]
    print(
        f"recovery/{name}: ratios from {min(ratios):.3f} to {max(ratios):.3f} in {len(rounds)} rounds",
        flush=True,
    )
    return summarise(f"recovery/{name}", baseline, "ms", rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="recovery", description=__doc__)
    known = [*CASES, "overhead"]
    parser.add_argument("--torchft", type=Path, required=True, help="where torchft is installed")
    parser.add_argument(
        "--rounds", type=int, default=3, help="how often each job takes its turn (default: 3)"
    )
    parser.add_argument("cases", nargs="*", default=known, help=f"some of {', '.join(known)} (default: all)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"there is no case {unknown.pop()!r}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    for number in signal.SIGTERM, signal.SIGHUP:  # The jobs must be ended then too.
        signal.signal(number, signal.default_int_handler)
    cases = {name: case for name, case in CASES.items() if name in arguments.cases}
    try:
        with tempfile.TemporaryDirectory(prefix="rankcall-bench-") as directory:
            results = list(time_recoveries(cases, Path(directory), arguments.rounds, arguments.torchft))
            if "overhead" in arguments.cases:
                results.append(time_overhead(Path(directory), arguments.rounds))
    except MeasurementError as error:
        print(f"recovery: {error}", file=sys.stderr)
        return 1
    for result in results:
        print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
