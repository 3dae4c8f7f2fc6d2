"""Times a pull and an epoch of a DistDGL job, with rankcall's communicator and with DGL's, by turns."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from compare import Round, summarise

from .graphsage import Size, partition
from .launch import Job

# The features, the batch and the fanouts are those of DGL's own example for ogbn-products.
SIZE = Size(nodes=200_000, degree=15, features=100, training_nodes=8000, batch=1000, fanouts=[10, 25])
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9


def time_pull(job: Job) -> float:
    job.trainers[0].tell("pull")
    return float(job.trainers[0].answer()["seconds"]) * 1000


def time_epoch(job: Job) -> float:
    return float(max(answer["seconds"] for answer in job.run("epoch"))) * 1000


def compare(case: str, measure: Callable[[Job], float], ours: Job, theirs: Job) -> dict[str, object]:
    rounds = []
    for index in range(ROUNDS + 1):
        times = {job: measure(job) for job in ((ours, theirs), (theirs, ours))[index % 2]}
        rounds.append(Round(ours=times[ours], theirs=times[theirs]))
    return summarise(case, "DGL", "ms", rounds[1:])  # The first only warms up.


def main() -> None:
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        partition(str(home / "parts"), SIZE)
        jobs = [
            Job(cleanup, home / name, home / "parts", SIZE, 4 * [name], embedding=False)
            for name in ("rankcall", "dgl")
        ]
        for job in jobs:
            print(f"a batch has {job.run('prepare_pulls')[0]['rows']:.0f} remote rows", file=sys.stderr)
        results = [compare("dgl/pull", time_pull, *jobs), compare("dgl/epoch", time_epoch, *jobs)]
        for job in jobs:
            job.finish()
    for result in results:
        print(json.dumps(result))


main()
