"""Times steps inside a Guard and steps without one, by turns, and writes the times to times.json.

Each round has a Guard of its own, so that no thread or process of ours runs beside the unguarded steps.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch.multiprocessing import start_processes

from rankcall import snapshot
from rankcall.torch import Guard, init_process_group
from recovery import gpt
from recovery.link import WORLD

WARM_UP_STEPS = 3  # These give the keeper's two buffers their pages, and are not timed.
TIMED_STEPS = 6


def time_step(model: Any, optimizer: Any, steps: Iterable[int]) -> float:
    """Returns the mean seconds from the end of a step to the end of the next, which includes a snapshot."""
    times = []
    for step in steps:
        gpt.update(optimizer, gpt.loss(model, step, dist.get_rank()))
        if step + 1 in (WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS):
            dist.barrier()
            times.append(time.monotonic())
    return (times[1] - times[0]) / TIMED_STEPS


def time_guarded(model: Any, optimizer: Any, directory: Path) -> float:
    with Guard(directory, {"model": model, "optimizer": optimizer}) as guard:
        seconds = time_step(model, optimizer, guard.steps(WARM_UP_STEPS + TIMED_STEPS))
        status = snapshot.status(guard._recorder._keeper)  # type: ignore[attr-defined]
        # The snapshot after the last step is not timed, and may still be under way.
        if not status["committed"] == status["step"] >= guard.step - 1:
            raise RuntimeError(f"only {status['committed']} of {guard.step} steps were recorded")
    return seconds


def run_rank(rank: int, rounds: int, directory: Path) -> None:
    init_process_group("gloo", (directory / "store").as_uri(), rank=rank, world_size=WORLD)
    model = gpt.distribute(gpt.new_model(), "ddp")
    optimizer = gpt.new_optimizer(model)
    # One step is enough for the last Guard's processes to end.
    unguarded_steps = range(WARM_UP_STEPS - 1, WARM_UP_STEPS + TIMED_STEPS)
    times = [
        (time_guarded(model, optimizer, directory / str(index)), time_step(model, optimizer, unguarded_steps))
        for index in range(rounds)
    ]
    if rank == 0:
        (directory / "times.json").write_text(json.dumps(times))


def main(rounds: str, directory: str) -> None:
    """The ranks are forked, so that PyTorch is imported only once."""
    gpt.finish_imports()
    start_processes(run_rank, (int(rounds), Path(directory)), WORLD, start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
