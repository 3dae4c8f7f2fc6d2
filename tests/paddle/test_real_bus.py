"""rankcall.bus with Paddle's FleetExecutor as the other ranks."""

import re
import select
import signal
from pathlib import Path

import numpy as np
import pytest
import raw_brpc

import rankcall
from rankcall.bus import Message, MessageBus, MessageType, Tensor
from support import WAIT_LIMIT, in_background, until

# As in peers/executor.py.
UPSTREAM, NODE, DOWNSTREAM = 9, 10, 11
MICRO_BATCHES, BUFFER = 6, 2

READY, USELESS = MessageType.DATA_IS_READY, MessageType.DATA_IS_USELESS
SNAPPY, LZ4 = 1, 4
SHORT_WAIT = 0.2  # For what must not happen. A slow machine can only make a test miss it.


@pytest.fixture
def job(addresses, real, cleanup):
    """Starts a rank for each word, "real" or "ours". The table is left in `job.table`."""

    def start(kinds, **settings):
        table = start.table = addresses(len(kinds.split()))
        ranks = [
            real("executor", rank, *table) if kind == "real" else ours(rank, **settings)
            for rank, kind in enumerate(kinds.split())
        ]
        for rank in ranks:
            assert isinstance(rank, MessageBus) or rank.line() == "listening"
        return ranks

    def ours(rank, **settings):
        transport = rankcall.Transport(**settings)
        bus = MessageBus(rank, start.table, interceptors=[UPSTREAM, DOWNSTREAM], transport=transport)
        return cleanup.enter_context(bus)

    start.ours = ours
    return start


def join(paddle, bus, command):
    paddle.tell(command)
    bus.barrier(WAIT_LIMIT)
    assert paddle.line() == "done"


def pass_through(bus, scope, variables):
    """Gives the variables that rank 0 sends on for a micro-batch."""
    bus.send(0, Message(UPSTREAM, NODE, MessageType.DATA_WITH_VARS, scope, variables), WAIT_LIMIT)
    made = bus.recv(DOWNSTREAM, WAIT_LIMIT)
    assert (made.src_id, made.type, made.scope_idx) == (NODE, MessageType.DATA_WITH_VARS, scope)
    assert bus.recv(UPSTREAM, WAIT_LIMIT) == Message(NODE, UPSTREAM, USELESS, scope)
    bus.send(0, Message(DOWNSTREAM, NODE, USELESS, scope), WAIT_LIMIT)
    return made.vars


def bytes_over_loopback():
    return int(re.search(r"lo: *(\d+)", Path("/proc/self/net/dev").read_text())[1])


@pytest.mark.parametrize("kinds", ["real ours", "ours real", "real ours real", "ours real ours"])
def test_barriers_wait_for_whichever_rank_is_last(job, kinds):
    def enter(rank):
        if isinstance(rank, MessageBus):
            return in_background(rank.barrier, WAIT_LIMIT)
        rank.tell("init")
        return in_background(rank.line)

    ranks = job(kinds)
    for last in ranks:
        waits = [enter(rank) for rank in ranks if rank is not last]
        with pytest.raises(TimeoutError):
            waits[0].result(SHORT_WAIT)
        assert not any(wait.done() for wait in waits)
        assert {wait.result(WAIT_LIMIT) for wait in [*waits, enter(last)]} == {None, "done"}

    def hurry(rank):
        if isinstance(rank, MessageBus):
            return {rank.barrier(WAIT_LIMIT) for _ in range(30)}
        rank.tell("\n".join(["init"] * 30))
        return {rank.line() for _ in range(30)}

    hurrying = [in_background(hurry, rank) for rank in ranks]
    assert set().union(*(each.result(WAIT_LIMIT) for each in hurrying)) == {None, "done"}


@pytest.mark.parametrize("kinds", ["real ours", "ours real"])
def test_a_barrier_that_timed_out_counts_once_and_a_killed_rank_is_named(job, kinds):
    ranks, its_rank = job(kinds), kinds.split().index("real")
    paddle, bus = ranks[its_rank], ranks[1 - its_rank]
    for _ in range(3):
        with pytest.raises(rankcall.MissingRanks) as missing:
            bus.barrier(0.05)
        assert missing.value.ranks == [its_rank]
    join(paddle, bus, "init")
    paddle.tell("init")
    assert not select.select([paddle.stdout], [], [], SHORT_WAIT)[0]
    bus.barrier(WAIT_LIMIT)
    assert paddle.line() == "done"

    paddle.send_signal(signal.SIGSTOP)
    until(lambda: all(") T " in stat.read_text() for stat in Path(f"/proc/{paddle.pid}").glob("task/*/stat")))
    sent = bus.start_send(its_rank, Message(UPSTREAM, NODE))
    met = in_background(bus.barrier)
    paddle.kill()
    for work in sent, met:
        with pytest.raises(rankcall.PeerError, match=job.table[its_rank]) as gone:
            work.result(WAIT_LIMIT)
        assert (gone.value.ranks, gone.value.brpc_code) == ([its_rank], 1009)


def test_a_real_producer_stops_while_its_buffer_is_full(job):
    bus, paddle = job("ours real")
    paddle.tell("produce")
    bus.barrier(WAIT_LIMIT)
    for scope in range(MICRO_BATCHES):
        if scope >= BUFFER:
            assert bus.recv(timeout=SHORT_WAIT) is None
            bus.send(1, Message(DOWNSTREAM, NODE, USELESS, scope - BUFFER), WAIT_LIMIT)
        assert bus.recv(timeout=WAIT_LIMIT) == Message(NODE, DOWNSTREAM, READY, scope)


def test_a_real_consumer_frees_each_micro_batch(job):
    paddle, bus = job("real ours")
    join(paddle, bus, "consume")
    for first in range(0, MICRO_BATCHES, BUFFER):
        scopes = range(first, first + BUFFER)
        for scope in scopes:
            bus.send(0, Message(UPSTREAM, NODE, READY, scope), WAIT_LIMIT)
        for scope in scopes:
            assert bus.recv(timeout=WAIT_LIMIT) == Message(NODE, UPSTREAM, USELESS, scope)


def test_steps_and_tensors_come_back_as_they_went(job):
    paddle, bus = job("real ours")
    join(paddle, bus, "relay")
    steps = {"start_micro_step": 2, "num_micro_step": 3}
    bus.send(0, Message(UPSTREAM, NODE, READY, 4, **steps), WAIT_LIMIT)
    assert bus.recv(DOWNSTREAM, WAIT_LIMIT) == Message(NODE, DOWNSTREAM, READY, 4, **steps)
    assert bus.recv(UPSTREAM, WAIT_LIMIT).type == USELESS

    arrays = {
        "large": np.random.default_rng(0).random((512, 1024)),
        "scalar": np.array(-5, "int64"),
        "empty": np.empty((3, 0), "float32"),
    }
    ragged = Tensor(np.arange(5, dtype="int32"), [5, 1], "int32", lod=[[0, 1, 3], [0, 2, 3, 5]])
    join(paddle, bus, "relay ragged " + " ".join(arrays))
    back = pass_through(bus, 3, {"ragged": ragged, **arrays})
    assert back["ragged"] == ragged
    for name, array in arrays.items():
        np.testing.assert_array_equal(back[name], array, strict=True)


def test_the_numbers_of_the_data_types_are_paddles(job):
    paddle, bus = job("real ours")
    names = "bool int16 int32 int64 float16 float32 float64 uint8 int8 complex64 complex128"
    join(paddle, bus, f"compute bfloat16 {names}")
    x = np.array([[0, 1, 2], [3, 64, 127]], "float32")
    cast = pass_through(bus, 0, {"x": x})
    assert cast["bfloat16"] == Tensor((x.view("uint32") >> 16).astype("uint16"), x.shape, "bfloat16")
    for name in names.split():
        np.testing.assert_array_equal(cast[name], x.astype(name), strict=True)


def test_paddle_reads_every_kind_of_compression(job):
    paddle, bus = job("real ours")
    join(paddle, bus, "compute total")
    for scope, compression in enumerate(["none", "snappy", "gzip", "zlib"]):
        bus.close()
        bus = job.ours(1, compression=compression)
        x = np.tile(np.arange(64, dtype="float32") + scope, (4096, 1))
        before = bytes_over_loopback()
        assert pass_through(bus, scope, {"x": x})["total"] == x.sum()
        assert (bytes_over_loopback() - before < x.nbytes / 4) == (compression != "none")


def test_both_servers_give_the_same_codes(job):
    job("real ours")
    service, method = "paddle.distributed.MessageService", "IncreaseBarrierCount"
    for rank, address in enumerate(job.table):
        control = bytes([1 << 3, 2 * (1 - rank), 2 << 3, 2 * rank, 4 << 3, 1])  # From the other rank.
        for code, request in [
            (0, (service, method, control)),
            (0, ("MessageService", method, control)),
            (1001, ("Other", method, control)),
            (1002, ("paddle.distributed.Other", method, control)),
            (1002, (service, "Other", control)),
            (1002, ("MessageService", "Other", control)),
            (1003, (service, method, b"\xff")),
            (1003, (service, method, control, SNAPPY)),
            (1003, (service, method, control, LZ4)),
        ]:
            assert raw_brpc.call(address, *request) == (code, b"" if code else b"\x08\x01"), (rank, request)
        # Our client sends this probe before it retries a call, and waits for its answer.
        probe_code, _ = raw_brpc.call(address, "rankcall.Calls", "Withdraw", call_id=0)
        assert probe_code in (0, 1002), rank


def test_an_unknown_interceptor_ends_paddle_and_the_send_says_so(job):
    paddle, bus = job("real ours")
    join(paddle, bus, "consume")
    with pytest.raises(rankcall.PeerError, match="rank 0"):
        bus.send(0, Message(UPSTREAM, 99, READY), WAIT_LIMIT)
    status, _, errors = paddle.finish()
    assert status == -signal.SIGABRT
    assert "interceptor id 99" in errors
