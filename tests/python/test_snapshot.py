"""rankcall.snapshot, with keepers and ranks in this process."""

from __future__ import annotations

import array
import logging
import threading
from typing import Any

import pytest

import rankcall
from rankcall import snapshot
from rankcall.snapshot import EVERYONE, Piece
from snapshot_support import Job, committed, on_each
from support import WAIT_LIMIT, in_background, until


def test_a_restart_reads_what_was_saved(snapshot_job: Job) -> None:
    numbers = array.array("d", [1.5, 2.5])
    with snapshot_job.alone() as first:
        assert first.newest() is None
        assert first.save(1, {"old": b"gone"})
        assert first.save(2, {"numbers": numbers, "odd": memoryview(b"abcdef")[::2], "émpty": b""})
        committed(first).close()
    with snapshot_job.rank().newest() as generation:
        assert (generation.step, generation.world_size) == (2, 1)
        assert generation.pieces() == {"numbers": 16, "odd": 3, "émpty": 0}
        assert (generation.read("odd"), generation.read("émpty")) == (b"ace", b"")
        generation.read_into("numbers", loaded := array.array("d", [0, 0]))
        assert loaded == numbers


def test_data_may_change_in_size_and_in_holders(snapshot_job: Job) -> None:
    rank, data, holders = snapshot_job.alone(), bytearray(b"x"), [0]
    for step in range(1, 4):
        data += b"y" * 5000 * step  # It can grow, so no view of it is left.
        rank.save(step, {"data": data}, holders={"data": holders})
        with committed(rank) as generation:
            assert generation.read("data") == data
    holders[0] = 1
    with pytest.raises(rankcall.ArgumentError, match="data"):
        rank.save(4, {"data": data}, holders={"data": holders})


def test_save_and_reserve_take_turns(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.save(1, {"saved": b"1"})
    assert rank.begin(2)
    with rank.reserve([Piece("reserved", 2)]) as spans:
        spans["reserved"].view[:] = b"22"
    assert committed(rank).read("reserved") == b"22"
    rank.save(3, {"saved": b"3"})
    assert committed(rank).pieces() == {"saved": 1}


def test_ranks_share_the_copying_of_what_they_all_hold(snapshot_job: Job) -> None:
    ranks, model = snapshot_job.pair(), bytes(range(251)) * 5000

    def write(rank: snapshot.Rank) -> int:
        data = {"model": model, "own": b"rank %d" % rank.rank}
        assert rank.begin(1)
        with rank.reserve([Piece("model", len(model), EVERYONE), Piece("own", 6)]) as spans:
            for span in spans:
                span.view[:] = data[span.name][span.offset : span.offset + span.size]
        return spans[0].size

    assert sum(on_each(ranks, write)) == len(model)
    with committed(ranks[1]) as generation:
        assert generation.read("model") == model
        assert (generation.read("own"), generation.read("own", 0)) == (b"rank 1", b"rank 0")


def test_views_can_be_kept_while_the_layout_repeats(snapshot_job: Job) -> None:
    rank, kept = snapshot_job.alone(), {}
    for step in range(1, 9):
        assert rank.begin(step)
        spans = rank.reserve([Piece("a", 100), Piece("b", 1)])
        assert [span.address % 64 for span in spans] == [0, 0]
        if spans.layout not in kept:
            kept[spans.layout] = memoryview(spans[-1].view)
        kept[spans.layout][0] = step
        rank.commit()
        with committed(rank) as generation:
            assert generation.read("b") == bytes([step])
    assert len(kept) <= 3


def test_a_block_that_raises_aborts_its_step(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.save(1, {"state": b"good"})
    assert rank.begin(2)
    with pytest.raises(ZeroDivisionError), rank.reserve([Piece("state", 4)]) as spans:
        spans[0].view[:] = b"evil"
        raise ZeroDivisionError
    assert rank.newest().read("state") == b"good"
    assert rank.begin(3)
    with rank.reserve([]):
        rank.abort()
    assert rank.newest().step == 1


@pytest.mark.parametrize("end", ["commit", "abort", "close"])
def test_a_late_use_of_a_span_raises(snapshot_job: Job, end: str) -> None:
    rank = snapshot_job.alone()
    rank.begin(1)
    (span,) = rank.reserve([Piece("state", 4)])
    view = span.view
    getattr(rank, end)()
    with pytest.raises(ValueError, match="released"):
        view[0] = 1
    with pytest.raises(rankcall.StateError, match="has ended"):
        span.view[0] = 1


def test_a_block_whose_rank_was_closed_does_not_seem_committed(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.begin(1)
    with pytest.raises(rankcall.ClosedError), rank.reserve([]):
        rank.close()


@pytest.mark.parametrize("raises", [False, True])
def test_leaving_the_block_keeps_the_state(snapshot_job: Job, raises: bool) -> None:
    keeper, rank = snapshot_job.keeper(), snapshot_job.rank()
    rank.save(1, {"state": b"kept"})
    committed(rank).close()
    rank.__exit__(*((KeyError, KeyError(), None) if raises else (None, None, None)))
    until(lambda: keeper.status()["state"] == "idle")
    assert snapshot.newest(snapshot_job.name).read("state", 0) == b"kept"


def test_finish_ends_the_keeper(snapshot_job: Job, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.INFO, "rankcall")
    keeper, rank = snapshot_job.keeper(), snapshot_job.rank()
    rank.save(1, {"state": b"dropped"})
    assert keeper.address is None and not keeper.wait(0)
    rank.finish()
    assert keeper.wait(WAIT_LIMIT)
    until(lambda: caplog.records)
    with pytest.raises(snapshot.NoKeeper, match="no keeper"):
        snapshot.newest(snapshot_job.name)


def test_a_generation_is_let_go_with_its_last_reference(snapshot_job: Job) -> None:
    rank = snapshot_job.alone()
    rank.save(1, {"state": b"x"})
    generation = committed(rank)
    assert rank.status()["held"] == [1]
    del generation
    until(lambda: not rank.status()["held"])


def test_going_back_needs_a_discard(snapshot_job: Job) -> None:
    with snapshot_job.alone() as first:
        first.save(5, {})
        committed(first).close()
    second = snapshot_job.rank()
    with pytest.raises(rankcall.Error, match="5"):
        second.save(1, {})
    second.discard()
    assert second.save(1, {})


def test_the_calls_by_name(snapshot_job: Job) -> None:
    name, keeper = snapshot_job.name, snapshot_job.keeper("a")
    assert snapshot.status(name, machine="a") == keeper.status()
    assert snapshot.status(name, machine="a")["address"] == keeper.address
    with pytest.raises(snapshot.NoKeeper):
        snapshot.stop(name)
    snapshot.stop(name, machine="a")
    with pytest.raises(snapshot.KeeperStopped):
        keeper.wait(WAIT_LIMIT)


def test_each_kind_of_trouble_has_its_exception(snapshot_job: Job) -> None:
    keeper = snapshot_job.keeper(memory_limit=8 << 20)
    with pytest.raises(snapshot.KeeperRunning):
        snapshot_job.keeper(memory_limit=12 << 20)  # The idle keeper takes over this limit.
    with snapshot_job.rank() as large, pytest.raises(snapshot.NoMemory, match=r"16 MiB more.* 12 MiB"):
        large.save(1, {"state": bytes(16 << 20)})
    survivor = snapshot_job.rank(0, 2)
    with snapshot_job.rank(1, 2) as other:
        other.wait_joined()
    with pytest.raises(snapshot.RunEnded, match="rank 1"):
        survivor.finish()
    with snapshot_job.rank() as orphan, pytest.raises(snapshot.NoKeeper):
        orphan.wait_joined()
        keeper.close()
        orphan.finish()


WAITS = {
    "wait_joined": lambda rank, timeout: rank.wait_joined(timeout),
    "newest": lambda rank, timeout: rank.newest(timeout),
    "save": lambda rank, timeout: rank.save(1, {}, timeout=timeout),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_timeout_says_what_was_awaited(snapshot_job: Job, wait: Any) -> None:
    rank = snapshot_job.rank(0, 2)
    for timeout in (0, 0.12):
        with pytest.raises(rankcall.Timeout, match="keeper"):
            wait(rank, timeout)
    snapshot_job.keeper()

    def names_the_rank() -> bool:
        with pytest.raises(rankcall.Timeout) as raised:
            wait(rank, 0.02)
        return "rank 1" in str(raised.value)

    until(names_the_rank)


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
@pytest.mark.parametrize("on_main_thread", [True, False])
def test_closing_ends_a_wait(snapshot_job: Job, wait: Any, on_main_thread: bool) -> None:
    rank = snapshot_job.rank()
    threading.Timer(0.08, rank.close).start()
    with pytest.raises(rankcall.ClosedError):
        wait(rank, None) if on_main_thread else in_background(wait, rank, None).result(WAIT_LIMIT)


def test_a_large_piece_is_saved_and_read_from_any_thread(snapshot_job: Job) -> None:
    rank, data = snapshot_job.alone(), bytes(range(251)) * 40000
    rank.save(1, {"data": data})
    with committed(rank) as generation:
        other = in_background(generation.read, "data")
        own = generation.read("data")
        assert own == data == other.result(WAIT_LIMIT)
        own.append(0)  # No view of it is left.


def test_numpy_arrays(snapshot_job: Job) -> None:
    numpy = pytest.importorskip("numpy")
    rank, matrix = snapshot_job.alone(), numpy.arange(6.0).reshape(2, 3)
    with pytest.raises(rankcall.ArgumentError, match="Python objects"):
        rank.save(1, {"objects": numpy.array([{}])})
    records = numpy.zeros(1, [("Odd", "i4")])
    rank.save(1, {"transposed": matrix.T, "scalar": numpy.float32(2), "none": matrix[:0], "records": records})
    with committed(rank) as generation:
        assert generation.pieces() == {"transposed": 48, "scalar": 4, "none": 0, "records": 4}
        generation.read_into("transposed", loaded := numpy.empty((3, 2)))
        assert (loaded == matrix.T).all()
        with pytest.raises(rankcall.ArgumentError, match="contiguous"):
            generation.read_into("transposed", matrix.T)
