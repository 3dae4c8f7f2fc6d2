import array
import dataclasses
import pickle
import select
import socket

import pytest

import rankcall
from brpc_support import failure, together
from rankcall import Transport
from rankcall.bus import SINK_ID, Message, MessageBus, MessageType, Tensor
from support import ANY_PORT, WAIT_LIMIT, in_background, until
from test_tls import GOOD

SMALL = Transport(max_body_size=4096, queue_size=1 << 14)
FILLER = Message(dst_id=1, vars={"x": bytes(3000)})
REFLECT = """
    with MessageBus(rank, table, interceptors=[1]) as bus:
        while (message := bus.recv()).type != MessageType.STOP:
            bus.send(0, Message(**{**vars(message), "dst_id": 0}))
        bus.barrier()
"""
IDLE = """
    bus = MessageBus(rank, table, interceptors=[rank], transport=rankcall.Transport(**{}))
    bus.barrier()
    input()
"""


@pytest.fixture
def alone(cleanup):
    return cleanup.enter_context(MessageBus(0, interceptors=[0, 1]))


@pytest.fixture
def reflected(cluster):
    """Gives a message as it is after a trip to another process and back."""
    ranks = cluster(2)
    peer, bus = ranks.process(1, REFLECT), ranks.bus(0)

    def reflect(**fields):
        bus.send(1, Message(dst_id=1, **fields))
        return bus.recv(0, WAIT_LIMIT)

    yield reflect
    bus.send(1, Message(dst_id=1, type=MessageType.STOP))
    bus.barrier(WAIT_LIMIT)
    assert peer.output() == ""


def stuck_send(bus):
    """Fills the queue of interceptor 1 at rank 1, and returns the future of a send that has no room."""
    for _ in range(4):
        bus.send(1, FILLER, WAIT_LIMIT)
    return bus.start_send(1, FILLER)


def test_upstream_ping_pong(cluster):
    program = """
        bus, count = MessageBus(), 0
        bus.add_interceptor(rank)
        bus.init(rank, dict(enumerate(table.split(","))), table.split(",")[rank])
        bus.barrier()
        if rank == 0:
            bus.send(1, Message(0, 1))
        while (message := bus.recv(rank)).type != MessageType.STOP:
            assert message == Message(1 - rank, rank)
            count += 1
            if rank == 0 and count == 20:
                bus.dispatch(Message(0, 0, MessageType.STOP))
                bus.send(1, Message(0, 1, MessageType.STOP))
            else:
                bus.send(message.src_id, Message(rank, message.src_id))
        bus.barrier()
        print(count)
    """
    ranks = cluster(2)
    assert [each.output() for each in [ranks.process(rank, program) for rank in (0, 1)]] == ["20\n"] * 2


def test_every_field_travels(reflected):
    for kind in set(MessageType) - {MessageType.STOP}:
        fields = dict(src_id=SINK_ID, type=kind, scope_idx=2**63 - 1, gen_step=0, num_micro_step=kind)
        assert reflected(**fields) == Message(**fields)
    assert reflected(start_micro_step=4) == Message(start_micro_step=4)


def test_variables_travel(reflected):
    np = pytest.importorskip("numpy")
    names = "bool int8 uint8 int16 int32 int64 float16 float32 float64 complex64 complex128"
    arrays = {name: np.arange(6).reshape(2, 3).astype(name) for name in names.split()}
    arrays |= {"scalar": np.array(1.5), "empty": np.zeros((2, 0)), "strided é": np.arange(12).reshape(3, 4).T}
    tensors = {"half": Tensor(b"abcd", [2], "bfloat16"), "lod": Tensor(b"abc", [3], "int8", [[0, 1, 3], []])}
    received = reflected(vars={**arrays, **tensors, "buffer": array.array("i", [4, 5])}).vars
    assert list(received) == [*arrays, *tensors, "buffer"]
    for name, sent in arrays.items():
        np.testing.assert_array_equal(received[name], sent, strict=True)
        assert received[name].flags.writeable
    assert {name: pickle.loads(pickle.dumps(received[name])) for name in tensors} == tensors
    assert (received["buffer"].dtype, received["buffer"].tolist()) == ("int32", [4, 5])
    for unfit in (np.zeros(1, "uint32"), np.zeros(1, ">i4"), np.array(["a"]), np.zeros(1, "datetime64[s]")):
        with pytest.raises(rankcall.ArgumentError):
            reflected(vars={"x": unfit})


def test_without_numpy(cluster):
    program = """
        sys.modules["numpy"] = None
        with MessageBus(rank, table, interceptors=[0]) as bus:
            bus.send(0, Message(vars={"x": memoryview(b"abcd").cast("h", [2, 1])}))
            tensor = bus.recv().vars["x"]
        print(tensor, bytes(tensor.data))
    """
    assert cluster(1).process(0, program).output() == "<Tensor int16 [2, 1]> b'abcd'\n"


def test_started_sends_keep_their_order(cluster):
    ranks = cluster(2)
    bus = ranks.bus(0)
    futures = [bus.start_send(1, Message(dst_id=1, scope_idx=k)) for k in range(300)]
    assert not futures[0].done()
    del futures[::2]  # Their work goes on.
    program = """
        bus = MessageBus(rank, table, interceptors=[1])
        print([bus.recv().scope_idx for _ in range(300)])
        bus.barrier()
    """
    peer = ranks.process(1, program)
    assert [future.result(WAIT_LIMIT) for future in futures] == [None] * 150
    bus.barrier(WAIT_LIMIT)
    assert peer.output() == f"{list(range(300))}\n"


def test_dispatch_recv_and_fileno(alone):
    def readable():
        return bool(select.select([alone], [], [], 0)[0])

    assert (alone.recv(timeout=0), alone.recv(1, 0.01), readable()) == (None, None, False)
    for k, dst_id in enumerate([1, 0, 1]):
        alone.dispatch(Message(dst_id=dst_id, scope_idx=k))
    assert readable()
    assert [alone.recv(0).scope_idx, alone.recv().scope_idx, alone.recv().scope_idx] == [1, 0, 2]
    assert not readable()
    alone.barrier(WAIT_LIMIT)


def test_init(cluster, cleanup):
    (address,) = cluster(1).table
    bus = cleanup.enter_context(MessageBus())
    assert not bus.is_init()
    failure(rankcall.StateError, bus.send, 0, Message())
    failure(rankcall.StateError, bus.barrier)
    failure(rankcall.ArgumentError, bus.init, 0, [address], cluster(1).table[0], match="the table has")
    failure(rankcall.ArgumentError, bus.init, 1, [address])
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    failure(rankcall.NetworkError, bus.init, 0, f"127.0.0.1:{taken.getsockname()[1]}", match="in use")
    assert not bus.is_init()
    bus.init(2, {2: address}, address)
    assert bus.is_init()
    failure(rankcall.StateError, bus.init, 2, {2: address})
    failure(rankcall.ArgumentError, bus.send, 1, Message())


def test_failures_name_the_rank(cluster):
    ranks = cluster(3)
    bus, _ = ranks.bus(0), ranks.bus(1)
    assert failure(rankcall.RefusedError, bus.send, 1, Message(dst_id=9), match="interceptor 9") == (
        [1],
        1003,
    )
    bus.close()
    hasty = ranks.bus(0, transport=Transport(connect_timeout=0.05))
    assert failure(rankcall.NetworkError, hasty.send, 2, Message()) == ([2], 112)


def test_full_queue_holds_a_send_until_there_is_room(cluster):
    ranks = cluster(2)
    bus, peer = ranks.bus(0, transport=SMALL), ranks.bus(1, transport=SMALL)
    future = stuck_send(bus)
    assert failure(rankcall.Timeout, future.result, 0.05) == ([], 0)
    assert failure(rankcall.Timeout, bus.send, 1, FILLER, 0.05) == ([1], 1008)
    failure(rankcall.BusyError, peer.dispatch, FILLER)
    peer.recv()
    until(future.done)
    future.cancel()
    assert future.result(0) is None


def test_a_send_that_times_out_or_is_cancelled_never_arrives(cluster):
    ranks = cluster(2)
    bus, peer = ranks.bus(0, transport=SMALL), ranks.bus(1, transport=SMALL)
    stuck = stuck_send(bus)
    for timeout in (0, 0.01, 0.01):
        failure(rankcall.Timeout, bus.send, 1, Message(dst_id=1, scope_idx=7), timeout)
    cancelled = bus.start_send(1, Message(dst_id=1, scope_idx=7))
    cancelled.cancel()
    failure(rankcall.Cancelled, cancelled.result, WAIT_LIMIT)
    assert {message.scope_idx for message in iter(lambda: peer.recv(timeout=0), None)} == {0}
    stuck.result(WAIT_LIMIT)


def test_a_send_that_cannot_be_withdrawn_is_not_cancelled(cluster, cleanup):
    ranks = cluster(2)
    mute = cleanup.enter_context(socket.create_server(("127.0.0.1", int(ranks.table[1].split(":")[1]))))
    future = ranks.bus(0).start_send(1, Message())
    assert cleanup.enter_context(mute.accept()[0]).recv(1)
    future.cancel()
    assert failure(rankcall.PeerError, future.result, WAIT_LIMIT, match="outcome unknown") == ([1], 115)


def test_cancel(cluster):
    future = cluster(2).bus(0).start_send(1, Message())
    waits = [in_background(failure, rankcall.Cancelled, future.result) for _ in range(4)]
    future.cancel()
    assert [wait.result(WAIT_LIMIT) for wait in waits] == [([1], 125)] * 4


def test_close_ends_all_waits(cluster):
    bus = cluster(2).bus(0)
    calls = [bus.recv, bus.barrier, bus.start_send(1, Message()).result, lambda: bus.send(1, Message())]
    waits = [in_background(failure, rankcall.ClosedError, call) for call in calls]
    assert bus.recv(timeout=0.05) is None
    bus.close()
    for wait in waits:
        wait.result(WAIT_LIMIT)
    failure(rankcall.ClosedError, bus.is_init)


def test_barrier_names_the_missing_and_is_taken_up_again(cluster):
    program = """
        bus = MessageBus(rank, table)
        try:
            bus.barrier(0.05) if rank == 1 else None
        except rankcall.MissingRanks as error:
            print(error.ranks)
        bus.barrier()
        bus.barrier()
    """
    ranks = cluster(4)
    bus = ranks.bus(0)
    assert failure(rankcall.MissingRanks, bus.barrier, 0.01) == ([1, 2, 3], 0)
    peers = [ranks.process(1, program)]
    assert peers[0].line() == "[2, 3]"
    assert failure(rankcall.MissingRanks, bus.barrier, 0.01) == ([2, 3], 0)
    peers += [ranks.process(rank, program) for rank in (2, 3)]
    bus.barrier(WAIT_LIMIT)
    bus.barrier(WAIT_LIMIT)
    assert [peer.output() for peer in peers] == [""] * 3


def test_arrivals_as_paddle_makes_them_count_once(cluster):
    ranks = cluster(3)
    bus = ranks.bus(0)
    program = """
        bus = MessageBus(rank, table)
        bus.send(0, Message(src_id=1, control=True))
        bus.send(0, Message(src_id=1, control=True))
        print("sent")
        input()
    """
    assert ranks.process(1, program).line() == "sent"
    assert failure(rankcall.MissingRanks, bus.barrier, 0.05) == ([2], 0)
    ranks.bus(2)  # It only takes the release.
    bus.increase_barrier_count(2)
    bus.barrier(WAIT_LIMIT)


def test_rank_killed_during_a_send(cluster):
    ranks = cluster(2)
    victim = ranks.process(1, IDLE.format(dict(max_body_size=4096, queue_size=SMALL.queue_size)))
    bus = ranks.bus(0, transport=SMALL)
    bus.barrier(WAIT_LIMIT)
    future = stuck_send(bus)
    assert not future.done()
    victim.kill()
    assert failure(rankcall.PeerError, future.result, WAIT_LIMIT, match="rank 1") == ([1], 1009)


@pytest.mark.parametrize("dead", [0, 2])
def test_rank_killed_during_a_barrier(cluster, dead):
    ranks = cluster(3)
    victim = ranks.process(dead, IDLE.format({}))
    buses = [ranks.bus(rank) for rank in range(3) if rank != dead]
    together(*(bus.barrier for bus in buses))
    waits = [in_background(failure, rankcall.PeerError, bus.barrier, match=f"rank {dead}") for bus in buses]
    victim.kill()
    assert [wait.result(WAIT_LIMIT)[0] for wait in waits] == [[dead]] * 2


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zlib"])
def test_compression_shrinks_what_is_sent(cluster, cleanup, compression):
    ranks, message = cluster(2), Message(vars={"x": Tensor(bytes(1 << 16), [1 << 15], "bfloat16")})
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    ranks.table[1] = f"127.0.0.1:{listener.getsockname()[1]}"
    bus = ranks.bus(0, transport=Transport(compression=compression))
    bus.send(0, message)
    assert bus.recv() == message
    bus.start_send(1, message)
    head = cleanup.enter_context(listener.accept()[0]).recv(8, socket.MSG_WAITALL)
    assert head[:4] == b"PRPC" and int.from_bytes(head[4:], "big") < 1 << 13


def test_tls(cluster):
    ranks, secure = cluster(3), Transport(tls=GOOD)
    bus, peer = ranks.bus(0, transport=secure), ranks.bus(1, transport=secure)
    plain = ranks.bus(2, transport=Transport(connect_timeout=0.1, max_retry=0))
    with pytest.raises((rankcall.NetworkError, rankcall.PeerError), match="rank 1"):
        plain.send(1, Message(2, 1))
    bus.send(1, Message(0, 1))
    assert (peer.recv(), peer.recv(timeout=0)) == (Message(0, 1), None)


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda _: MessageBus(table=ANY_PORT), rankcall.ArgumentError),
        (lambda _: MessageBus(0, "nonsense"), rankcall.ArgumentError),
        (lambda _: MessageBus(0, {2**40: ANY_PORT}), rankcall.ArgumentError),
        (lambda _: MessageBus(0, [5]), TypeError),
        (lambda _: MessageBus(0, {ANY_PORT}), TypeError),
        (lambda _: MessageBus(interceptors=[1, 1]), rankcall.ArgumentError),
        (lambda _: MessageBus(transport={}), TypeError),
        (lambda _: Transport(compression="lz4"), rankcall.ArgumentError),
        (lambda _: Transport(call_timeout=-1), rankcall.ArgumentError),
        (lambda _: Transport(idle_timeout="1"), TypeError),
        (lambda _: Transport(max_retry=-1), rankcall.ArgumentError),
        (lambda _: Transport(tls=True), TypeError),
        (lambda _: setattr(SMALL, "insecure", True), dataclasses.FrozenInstanceError),
        (lambda _: Tensor(b"abc", [1], "int16"), rankcall.ArgumentError),
        (lambda _: Tensor(b"a", [1], "char"), rankcall.ArgumentError),
        (lambda bus: bus.send(2**32, Message()), rankcall.ArgumentError),
        (lambda bus: bus.send(0, b"bytes"), TypeError),
        (lambda bus: bus.send(0, Message(), -1), rankcall.ArgumentError),
        (lambda bus: bus.send(0, Message(dst_id=2**64)), rankcall.ArgumentError),
        (lambda bus: bus.send(0, Message(type=9)), rankcall.ArgumentError),
        (lambda bus: bus.send(0, Message(vars={"x": [1]})), TypeError),
        (lambda bus: bus.send(0, Message(vars={"x\0": b"x"})), rankcall.ArgumentError),
        (lambda bus: bus.send(0, Message(vars={"x": bytes(65 << 20)})), rankcall.ArgumentError),
        (lambda bus: bus.send(0, Message(vars={str(k): b"" for k in range(4097)})), rankcall.ArgumentError),
        (lambda bus: bus.dispatch(Message(dst_id=5)), rankcall.ArgumentError),
        (lambda bus: bus.dispatch(Message(control=True)), rankcall.ArgumentError),
        (lambda bus: bus.recv(5), rankcall.ArgumentError),
        (lambda bus: bus.barrier(float("nan")), rankcall.ArgumentError),
        (pickle.dumps, TypeError),
    ],
)
def test_bad_arguments(alone, call, error):
    with pytest.raises(error):
        call(alone)
    assert alone.recv(timeout=0) is None
