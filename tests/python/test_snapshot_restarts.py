"""Ranks that are processes are killed and started again."""

from __future__ import annotations

from typing import Any

import pytest

from rankcall import snapshot
from snapshot_support import Job, committed
from support import PROGRAMS, WAIT_LIMIT, Python

WORLD = 3
STOP_AT = 10


def launch(python: Any, job: Job, keepers: dict[str, snapshot.Keeper], **variables: int) -> list[Python]:
    """Deals the ranks out to the machines, which are the keys of `keepers`."""
    machines = list(keepers)
    addresses = [keeper.address for keeper in keepers.values() if keeper.address]
    return [
        python(
            PROGRAMS / "snapshot_rank.py",
            job.name,
            rank,
            WORLD,
            machines[rank % len(machines)],
            *addresses,
            **variables,
        )
        for rank in range(WORLD)
    ]


def kill_on_the_way(python: Any, job: Job, keepers: dict[str, snapshot.Keeper]) -> None:
    ranks = launch(python, job, keepers, STOP_AT=STOP_AT)
    assert [(rank.line(), rank.line()) for rank in ranks] == [("0", "committed")] * WORLD
    for rank in ranks:
        rank.end()


def run_to_the_end(python: Any, job: Job, keepers: dict[str, snapshot.Keeper]) -> tuple[int, tuple[str, ...]]:
    """The step that all ranks resumed from, and their results."""
    starts, results = zip(*(rank.output().split() for rank in launch(python, job, keepers)))
    assert all(keeper.wait(WAIT_LIMIT) for keeper in keepers.values())
    (start,) = set(starts)
    return int(start), results


def test_killed_ranks_and_a_lost_machine_change_no_result(python: Any, cleanup: Any) -> None:
    job = Job(cleanup)
    start, expected = run_to_the_end(python, job, {"": job.keeper()})
    assert start == 0 and len(set(expected)) == WORLD

    job = Job(cleanup)
    keepers = {"": job.keeper()}
    kill_on_the_way(python, job, keepers)
    start, results = run_to_the_end(python, job, keepers)
    assert start >= STOP_AT and results == expected

    job = Job(cleanup)
    keepers = {machine: job.keeper(machine) for machine in "abc"}
    kill_on_the_way(python, job, keepers)
    keepers.pop("a").close()
    keepers["d"] = job.keeper("d")  # Every rank is now on another machine than before.
    start, results = run_to_the_end(python, job, keepers)
    assert start >= STOP_AT and results == expected


def test_two_lost_machines_are_reported_and_nothing_is_overwritten(python: Any, snapshot_job: Job) -> None:
    keepers = {machine: snapshot_job.keeper(machine) for machine in "abc"}
    kill_on_the_way(python, snapshot_job, keepers)
    for machine in "ab":
        keepers[machine].close()
        keepers[machine] = snapshot_job.keeper(machine)
    addresses = [keeper.address for keeper in keepers.values()]
    ranks = [
        snapshot_job.rank(rank, WORLD, machine=machine, keepers=addresses)
        for rank, machine in enumerate(keepers)
    ]
    for rank in ranks:
        with pytest.raises(snapshot.LostError):
            rank.newest()
    with pytest.raises(snapshot.LostError):
        ranks[0].save(1000, {})


def test_a_rank_that_dies_just_after_a_save_loses_nothing(python: Any, snapshot_job: Job) -> None:
    snapshot_job.keeper()
    program = """
import os, sys
from rankcall import snapshot
snapshot.Rank(sys.argv[1], 0, 1).save(7, {"state": b"last"})
os._exit(0)
"""
    python("-c", program, snapshot_job.name).output()
    with snapshot_job.rank().newest() as generation:
        assert (generation.step, generation.read("state")) == (7, b"last")


def test_a_new_keeper_gets_nothing_from_a_rank_of_the_one_before(python: Any, snapshot_job: Job) -> None:
    program = "import sys; from rankcall import snapshot; snapshot.Keeper(sys.argv[1]).wait()"
    first, rank = python("-c", program, snapshot_job.name), snapshot_job.rank()
    rank.save(1, {"state": b"gone"})
    generation = committed(rank)
    rank.begin(2)
    (span,) = rank.reserve([snapshot.Piece("state", 4)])
    first.end()
    snapshot_job.keeper()
    span.view[:] = b"late"
    for call in (rank.commit, lambda: rank.save(3, {}), lambda: generation.read("state"), rank.finish):
        with pytest.raises(snapshot.NoKeeper):
            call()
    assert snapshot_job.rank().newest() is None
