"""Plays one parity scenario and compares the trace with the scenario's `expect`.

check.py SCENARIO [EMULATOR [OPTION...]] PLAYER
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SECS_TOLERANCE = 1
MAX_DIFFERENCES_SHOWN = 20
MAX_VALUE_WIDTH = 400

Step = dict[str, Any]


def show(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"))
    return text if len(text) <= MAX_VALUE_WIDTH else text[:MAX_VALUE_WIDTH] + "..."


def differences(place: str, got: object, want: object) -> Iterator[str]:
    """Yields one line for each innermost place at which two JSON values differ."""
    if isinstance(got, dict) and isinstance(want, dict):
        for key in sorted(got.keys() | want.keys()):
            if key not in want:
                yield f"{place}.{key}: got {show(got[key])}, want nothing"
            elif key not in got:
                yield f"{place}.{key}: got nothing, want {show(want[key])}"
            else:
                yield from differences(f"{place}.{key}", got[key], want[key])
    elif isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        for index, pair in enumerate(zip(got, want)):
            yield from differences(f"{place}[{index}]", *pair)
    elif type(got) is not type(want) or got != want:
        yield f"{place}: got {show(got)}, want {show(want)}"


def without_secs(step: Step) -> Step:
    return {key: value for key, value in step.items() if key != "secs"}


def compare(trace: list[Step], expect: list[Step], timed: bool) -> Iterator[str]:
    if len(trace) != len(expect):
        yield f"the trace has {len(trace)} steps, want {len(expect)}"
    for index, (got, want) in enumerate(zip(trace, expect)):
        yield from differences(f"steps[{index}]", without_secs(got), without_secs(want))
        if timed and "secs" in want and abs(got.get("secs", float("inf")) - want["secs"]) > SECS_TOLERANCE:
            yield f"steps[{index}].secs: got {got.get('secs')}, want {want['secs']} within {SECS_TOLERANCE}"


def check(path: Path, player: list[str]) -> list[str]:
    """Returns what is wrong with the player's run; nothing if it matches."""
    scenario = json.loads(path.read_text(encoding="utf-8"))
    if "expect" not in scenario:
        return ['the scenario lacks "expect"']
    run = subprocess.run([*player, str(path)], stdout=subprocess.PIPE, text=True, check=False)
    problems = [f"the player ended with status {run.returncode}"] if run.returncode != 0 else []
    try:
        trace = json.loads(run.stdout)
    except json.JSONDecodeError:
        return [*problems, f"the player's output is not JSON: {show(run.stdout)}"]
    return [*problems, *compare(trace, scenario["expect"], scenario.get("timed", False))]


def main() -> int:
    parser = argparse.ArgumentParser(description="Plays one parity scenario and checks its trace.")
    parser.add_argument("scenario", type=Path)
    parser.add_argument("player", nargs=argparse.REMAINDER, help="the player, after its emulator if any")
    arguments = parser.parse_args()
    if not arguments.player:
        parser.error("name the player")
    try:
        problems = check(arguments.scenario, arguments.player)
    except (OSError, json.JSONDecodeError) as error:
        problems = [str(error)]
    for problem in problems[:MAX_DIFFERENCES_SHOWN]:
        print(f"{arguments.scenario.name}: {problem}")
    if len(problems) > MAX_DIFFERENCES_SHOWN:
        print(f"and {len(problems) - MAX_DIFFERENCES_SHOWN} more")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
