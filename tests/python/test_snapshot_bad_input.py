"""rankcall.snapshot refuses bad input at once, names the cause, and stays usable."""

from __future__ import annotations

import pickle
from typing import Any

import pytest

from rankcall import ArgumentError, ClosedError, StateError, snapshot
from rankcall.snapshot import Keeper, Piece, Rank
from snapshot_support import Job, committed


@pytest.mark.parametrize(
    "make, error, cause",
    [
        (lambda job: Keeper(""), ArgumentError, "job"),
        (lambda job: Keeper(b"job"), TypeError, "job"),
        (lambda job: Keeper("x" * 1025), ArgumentError, "1024"),
        (lambda job: Keeper(job, listen="no port"), ArgumentError, "no port"),
        (lambda job: Keeper(job, linger=0), ArgumentError, "linger"),
        (lambda job: Keeper(job, memory_limit=0), ArgumentError, "memory_limit"),
        (lambda job: Keeper(job, control_port=1 << 16), ArgumentError, "control_port"),
        (lambda job: Rank(job + "\0", 0, 1), ArgumentError, "NUL"),
        (lambda job: Rank(job, 1, 1), ArgumentError, "rank"),
        (lambda job: Rank(job, "0", 1), TypeError, "rank"),
        (lambda job: Rank(job, 0, 1 << 32), ArgumentError, "world_size"),
        (lambda job: Rank(job, 0, 1, keepers="127.0.0.1:1"), TypeError, "keepers"),
        (lambda job: Rank(job, 0, 1, keepers=[None]), TypeError, "address"),
        (lambda job: Piece(1, 1), TypeError, "name"),
        (lambda job: Piece("a", -1), ArgumentError, "size of piece 'a'"),
        (lambda job: Piece("a", 1, True), TypeError, "holders"),
        (lambda job: Piece("a", 1, [1 << 32]), ArgumentError, "rank"),
        (lambda job: snapshot.status(""), ArgumentError, "job"),
        (lambda job: snapshot.newest(job, timeout=-1), ArgumentError, "timeout"),
        (lambda job: snapshot.stop(None), TypeError, "job"),
    ],
)
def test_settings(snapshot_job: Job, make: Any, error: type[Exception], cause: str) -> None:
    with pytest.raises(error, match=cause):
        make(snapshot_job.name)


def test_saving(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.save(1, {})
    for call, error, cause in [
        (lambda: rank.save(1, {}), (ArgumentError, StateError), "step"),
        (lambda: rank.save(1 << 63, {}), ArgumentError, "step"),
        (lambda: rank.save(2.0, {}), TypeError, "step"),
        (lambda: rank.save(2, b"bytes"), TypeError, "data"),
        (lambda: rank.save(2, {"a": "text"}), TypeError, "piece 'a'"),
        (lambda: rank.save(2, {1: b""}), TypeError, "name"),
        (lambda: rank.save(2, {"x" * 1025: b""}), ArgumentError, "1024"),
        (lambda: rank.save(2, {"a": b""}, holders={"b": [0]}), ArgumentError, "'b'"),
        (lambda: rank.save(2, {"a": b""}, holders=["a"]), TypeError, "holders"),
        (lambda: rank.save(2, {}, force=1), TypeError, "force"),
        (lambda: rank.save(2, {}, timeout="1"), TypeError, "timeout"),
        (lambda: rank.reserve([]), StateError, None),
        (rank.commit, StateError, None),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert rank.begin(2)
    for pieces, error, cause in [
        (None, TypeError, "pieces"),
        ({"a": 1}, TypeError, "a Piece"),
        ([Piece("twice", 1)] * 2, ArgumentError, "twice"),
    ]:
        with pytest.raises(error, match=cause):
            rank.reserve(pieces)
    with rank.reserve([Piece("a", 1)]) as spans:
        with pytest.raises(StateError):
            rank.reserve([Piece("a", 1)])
        with pytest.raises(KeyError):
            spans["b"]
        spans["a"].view[0] = 7
    assert committed(rank).read("a") == b"\7"


def test_reading(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.save(1, {"state": b"four"})
    generation = committed(rank)
    for call, error, cause in [
        (lambda: generation.read("other"), ArgumentError, "other"),
        (lambda: generation.read(["state"]), TypeError, "name"),
        (lambda: generation.read("state", 1), ArgumentError, "rank"),
        (lambda: generation.pieces(1 << 32), ArgumentError, "rank"),
        (lambda: generation.read_into("state", bytearray(5)), ArgumentError, "5"),
        (lambda: generation.read_into("state", bytes(4)), ArgumentError, "writable"),
        (lambda: generation.read_into("state", memoryview(bytearray(8))[::2]), ArgumentError, "contiguous"),
        (lambda: generation.read_into("state", None), TypeError, "buffer"),
        (lambda: snapshot.newest(snapshot_job.name).read("state"), ArgumentError, "whose pieces"),
        (lambda: pickle.dumps(generation), TypeError, "pickled"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert generation.read("state") == b"four"
    for _ in range(2):
        generation.close()
        rank.close()
    for call in (generation.pieces, generation.wait, rank.newest, rank.commit, rank.status):
        with pytest.raises(ClosedError):
            call()
