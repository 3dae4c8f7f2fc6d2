"""Runs our program and a baseline by turns, and prints one JSON object per case.

    compare.py --ours "PROGRAM..." --theirs "PROGRAM..." --baseline NAME --case NAME "ARGUMENTS..." ...

Each program is run with a case's arguments appended. The first word of its last line of output must be the
time that it measured, in the unit given by --unit. Taking turns, and taking the median of each round's ratio,
keeps a machine's drift out of the result.
"""

from __future__ import annotations

import argparse
import json
import math
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass

RUN_TIMEOUT_SECONDS = 300


class MeasurementError(Exception):
    """A program failed, or did not print a time."""


@dataclass(frozen=True)
class Round:
    ours: float
    theirs: float


def measure(command: list[str]) -> float:
    try:
        run = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True, timeout=RUN_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise MeasurementError(str(error)) from error
    try:
        time = float(run.stdout.strip().splitlines()[-1].split()[0])
    except (IndexError, ValueError):
        time = math.nan
    if not 0 < time < math.inf:
        raise MeasurementError(f"{shlex.join(command)} printed {run.stdout!r}, not a time above zero")
    return time


def take_turns(ours: list[str], theirs: list[str], count: int) -> list[Round]:
    """Measures both programs `count` times, swapping which goes first."""
    rounds = []
    for index in range(count):
        if index % 2 == 0:
            rounds.append(Round(ours=measure(ours), theirs=measure(theirs)))
        else:
            rounds.append(Round(theirs=measure(theirs), ours=measure(ours)))
    return rounds


def summarise(case: str, baseline: str, unit: str, rounds: list[Round]) -> dict[str, object]:
    return {
        "case": case,
        "baseline": baseline,
        "unit": unit,
        "ours": statistics.median(each.ours for each in rounds),
        "theirs": statistics.median(each.theirs for each in rounds),
        "ratio": round(statistics.median(each.ours / each.theirs for each in rounds), 3),
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--ours", type=shlex.split, required=True, help="our command, quoted as for a shell")
    parser.add_argument("--theirs", type=shlex.split, required=True, help="the baseline's command")
    parser.add_argument("--baseline", required=True, help="what to call the baseline in the output")
    parser.add_argument("--unit", default="ns", help="of the times that the programs print (default: ns)")
    parser.add_argument("--rounds", type=int, default=9, help="turns for each program per case (default: 9)")
    parser.add_argument("--case", nargs=2, action="append", required=True, metavar=("NAME", "ARGUMENTS"))
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    results = []
    for name, words in arguments.case:
        extra = shlex.split(words)
        try:
            rounds = take_turns(arguments.ours + extra, arguments.theirs + extra, arguments.rounds)
        except MeasurementError as error:
            print(f"compare.py: {name}: {error}", file=sys.stderr)
            return 1
        ratios = [each.ours / each.theirs for each in rounds]
        print(
            f"{name}: ratios from {min(ratios):.2f} to {max(ratios):.2f} in {len(rounds)} rounds", flush=True
        )
        results.append(summarise(name, arguments.baseline, arguments.unit, rounds))
    for result in results:
        print(json.dumps(result))
    return 0


if __name__ == "__main__":
    sys.exit(main())
