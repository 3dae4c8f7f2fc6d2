"""Every operation of the parameter server's client, against two servers in other processes."""

import queue
import socket
import struct
import threading

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import BARRIER, CTR, DECLARED, DENSE, GEO, SMALL_QUEUE, SPARSE, STEP, TEXT, ctr_rows  # noqa: E402
from rankcall import ps  # noqa: E402
from support import ANY_PORT, WAIT_LIMIT, in_background, until  # noqa: E402

KEYS = np.arange(10)


@pytest.fixture
def client(ps_job):
    return ps_job.client()


def test_dense_as_in_paddles_test(client):
    client.push_dense_param(DENSE, np.arange(100)).result()
    assert client.pull_dense(DENSE).result().tolist() == list(range(100))
    client.push_dense(DENSE, [1] * 100).result()
    pulled = client.pull_dense(DENSE).result()
    assert (pulled.dtype, pulled.tolist()) == (np.float32, list(range(-1, 99)))


def test_dense_regions_lie_end_to_end(client):
    matrix = np.arange(60.0).reshape(6, 10)
    client.push_dense_param(DENSE, [np.asfortranarray(matrix), np.empty(0), np.arange(60, 100)])
    client.push_dense(DENSE, (np.ones(99), np.array(2.0)))
    out = [np.empty((7, 7), np.float32), np.empty(51, np.float32)]
    assert client.pull_dense(DENSE, out).result() is out
    assert [*out[0].flat, *out[1]] == [*range(-1, 98), 97]


def test_sparse_as_in_paddles_test(client):
    assert client.shape(SPARSE) == (0, 10, 13)
    client.push_sparse(SPARSE, KEYS, np.ones((10, 13)))
    before = client.pull_sparse(SPARSE, KEYS)
    client.push_sparse(SPARSE, KEYS, np.ones(130))
    out = np.empty((10, 10), np.float32)
    assert client.pull_sparse(SPARSE, KEYS, out).result() is out
    assert np.array_equal(out, before.result() - 1)


def test_repeated_keys_are_pushed_in_turn_and_fetched_once(client):
    client.push_sparse(CTR, [3, 8, 3], ctr_rows((1, 0, 1), (1, 1, 5), (2, 1, 2)))
    client.start_profiler().result()
    pulled = client.pull_sparse(CTR, np.tile([[3, 8], [9, 3]], (500, 1, 1))).result()
    assert pulled.shape == (500, 2, 2, 5)
    assert (pulled == [[[3, 1, -3, 0, 0], [1, 1, -5, 0, 0]], [[0] * 5, [3, 1, -3, 0, 0]]]).all()
    entries = [entry for entry in client.stop_profiler().result() if entry.table == CTR]
    assert [(entry.server, entry.calls) for entry in entries] == [(0, 1), (1, 1)]
    assert all(0 < entry.bytes < 100 and entry.seconds > 0 for entry in entries)


def test_keys_of_every_kind(client):
    client.push_sparse_param(GEO, [1, 2**63 + 1, -1], [[1, 1], [2, 2], [3, 3]])

    def pull(keys):
        return client.pull_sparse(GEO, keys).result()[..., 0].tolist()

    assert pull(np.array([2**64 - 1, 2**63 + 1, 2**63], np.uint64)) == [3, 2, 0]
    assert pull(np.array([-1, 0, -(2**63) + 1, 0, 1])[::2]) == [3, 2, 1]
    assert pull(np.array([-1, 1], np.int8)) == pull(np.array([-1, 1], ">i8")) == [3, 1]
    assert (pull([]), pull(1), pull(range(2)), pull([[2**64 - 1], [1]])) == ([], 1, [0, 1], [[3], [1]])
    client.push_sparse(GEO, [], []).result()


def test_partial_push(client):
    assert client.servers_of(CTR, [[4, 5], [19, 10]]).tolist() == [[0, 1], [1, 0]]
    client.push_sparse_partial(CTR, 1, [5], ctr_rows((1, 0, 2))).result()
    with pytest.raises(rankcall.ArgumentError, match="key 4 belongs to server 0"):
        client.push_sparse_partial(CTR, 1, [5, 4], ctr_rows((1, 0, 2), (1, 0, 2)))
    assert client.pull_sparse(CTR, [4, 5]).result()[:, 2].tolist() == [0, -2]


def test_each_trainer_pulls_the_geo_rows_that_changed(ps_job, client):
    client.push_sparse_param(GEO, range(5), np.full((5, 2), 10)).result()
    program = """
        with ps.Client(DECLARED, servers, id=1) as client:
            client.push_sparse(GEO, [0, 1, 3], [[1, 2], [3, 4], [5, 6]])
    """
    ps_job.process(program).output()
    client.push_sparse(GEO, [3], [[1, 1]]).result()
    for trainer in (client, ps_job.client(id=1)):
        even, odd = (trainer.pull_geo_param(GEO, server).result() for server in range(2))
        assert (even.keys.tolist(), even.values.tolist()) == ([0], [[11, 12]])
        assert dict(zip(odd.keys.tolist(), odd.values.tolist())) == {1: [13, 14], 3: [16, 17]}
        assert trainer.pull_geo_param(GEO, 1).result().values.shape == (0, 2)


def test_global_step(ps_job, client):
    ps_job.client(id=1).push_global_step(STEP, 2**40).result()
    client.push_global_step(STEP)
    assert client.table_stat(STEP).result().steps == 2**40 + 1


def test_shrink_clear_and_statistics(client):
    client.push_sparse(CTR, [0, 1, 7, 8], ctr_rows((1, 0, 0), (1, 1, 0), (4, 4, 0), (1, 0, 0)))
    client.push_dense(DENSE, np.ones(100))
    assert client.table_stat(CTR).result() == ps.Stat(rows=4, extended=1, steps=0)
    client.shrink(CTR).result()
    assert client.pull_sparse(CTR, [0, 1, 7, 8]).result()[:, 0] == pytest.approx([0, 0.98, 3.92, 0])
    client.clear(CTR).result()
    assert (client.table_stat(CTR).result().rows, client.pull_dense(DENSE).result().sum()) == (0, -100)
    client.clear(ps.ALL_TABLES).result()
    assert not client.pull_dense(DENSE).result().any()


def test_save_and_load(ps_job, client, cleanup):
    def contents(client):
        return client.pull_dense(DENSE).result().tolist(), client.pull_sparse(SPARSE, KEYS).result().tolist()

    random = np.random.default_rng(0)
    client.push_dense(DENSE, random.random(100))
    client.push_sparse(SPARSE, KEYS, random.random((10, 13)))
    client.save(ps.ALL_TABLES, "all").result()
    client.save(SPARSE, ps_job.data_dir / "one").result()
    dense, sparse = saved = contents(client)
    client.clear(ps.ALL_TABLES).result()
    client.load(SPARSE, "one").result()
    assert contents(client) == ([0] * len(dense), sparse)
    client.load(ps.ALL_TABLES, "all").result()
    assert contents(client) == saved

    only = cleanup.enter_context(ps.Server(DECLARED, ANY_PORT, data_dir=ps_job.data_dir))
    with ps.Client(DECLARED, only.address) as other:
        other.load(ps.ALL_TABLES, "all").result()
        assert contents(other) == saved


def test_save_mode_chooses_the_rows(client):
    client.push_sparse(CTR, [1, 7], ctr_rows((1, 0, 0), (4, 4, 0)))
    client.save(CTR, "base", ps.SaveMode.BASE).result()
    client.clear(CTR).result()
    client.load(CTR, "base").result()
    assert client.pull_sparse(CTR, [1, 7]).result()[:, 0].tolist() == [0, 4]


def test_recv_and_save_table(ps_job, client, tmp_path):
    client.push_sparse(SPARSE, KEYS, np.ones((10, 13)))
    client.recv_and_save_table(SPARSE, tmp_path / "model").result()
    rows = client.pull_sparse(SPARSE, range(12)).result()
    assert rows.any() and (tmp_path / "model/embedding").read_bytes().endswith(rows.tobytes())
    failure(rankcall.FileError, client.recv_and_save_table(SPARSE, ps_job.config).result, match="tables.txt")


def test_stop_server(ps_job, client):
    client.stop_server().result()
    assert [server.wait(WAIT_LIMIT) for server in ps_job.servers] == [0, 0]


def test_wait_of_a_server_ends_with_a_stop_or_a_close():
    with ps.Server(DECLARED, ANY_PORT) as stopped, ps.Server(DECLARED, ANY_PORT) as closed:
        assert not stopped.wait(0)
        waits = [in_background(server.wait) for server in (stopped, closed)]
        with ps.Client(DECLARED, [stopped.address]) as client:
            client.stop_server().result()
        closed.close()
        assert [wait.result(WAIT_LIMIT) for wait in waits] == [True, True]


def test_barrier_waits_for_the_trainers_that_have_not_left(ps_job, client):
    trainer = ps_job.process("""
        with ps.Client(DECLARED, servers, id=1) as client:
            input()
            client.push_dense(DENSE, np.ones(100))
            client.barrier(BARRIER, ps.BarrierType.RECV_BARRIER).result()
            client.barrier(BARRIER, ps.BarrierType.LEAVE).result()
    """)
    barrier = client.barrier(BARRIER)
    failure(rankcall.Timeout, barrier.result, 0.05)
    trainer.tell()
    barrier.result()
    assert client.pull_dense(DENSE).result().sum() == -100
    client.barrier(BARRIER).result()
    trainer.output()


def test_killed_trainer_does_not_hold_a_barrier(ps_job, client):
    trainer = ps_job.process("""
        print(ps.Client(DECLARED, servers, id=1).push_global_step(STEP).result())
        input()
    """)
    trainer.line()
    barrier = client.barrier(BARRIER)
    trainer.kill()
    assert failure(rankcall.PeerError, barrier.result, WAIT_LIMIT, match="gone without leaving")[0] == [1]


def test_synchronous_table_and_a_late_trainer(cleanup):
    tables = [ps.Dense(0, 1, learning_rate=1, sync=True), ps.Barrier(1, 2)]
    patient = cleanup.enter_context(ps.Server(tables, ANY_PORT, barrier_timeout=None))
    clients = [cleanup.enter_context(ps.Client(tables, [patient.address], id=id)) for id in range(2)]
    for client, gradient in zip(clients, (1, 5)):
        client.push_dense(0, [gradient]).result()
    assert clients[0].pull_dense(0).result() == [0]
    for barrier in [client.barrier(1) for client in clients]:
        barrier.result()
    assert clients[0].pull_dense(0).result() == [-3]

    with (
        ps.Server(tables, ANY_PORT, barrier_timeout=0.01) as hasty,
        ps.Client(tables, hasty.address) as alone,
    ):
        assert failure(rankcall.MissingRanks, alone.barrier(1).result)[0] == [1]


def test_errors_name_the_server_and_the_cause(ps_job):
    client = ps_job.client(transport=rankcall.Transport(connect_timeout=0.2))
    second = f"server 1.*{ps_job.addresses[1]}"
    unknown = ps_job.client([*DECLARED, ps.Geo(9, 1, 1)]).pull_sparse(9, [1])
    assert failure(rankcall.RefusedError, unknown.result, match=f"{second}.*no table 9")[0] == [1]
    assert failure(rankcall.RefusedError, client.load(DENSE, "absent").result, match="absent")[0] == [0, 1]
    failure(rankcall.RefusedError, client.save(DENSE, "../outside").result, match="data directory")
    assert not (ps_job.data_dir.parent / "outside").exists()
    ps_job.servers[1].kill()
    ps_job.servers[1].wait()
    with pytest.raises((rankcall.PeerError, rankcall.NetworkError), match=second) as caught:
        client.pull_dense(DENSE).result()
    assert caught.value.ranks == [1]


def test_failure_of_a_dropped_push_is_raised_once(ps_servers):
    ps_servers.start(transport=SMALL_QUEUE)
    client, too_large = ps_servers.client(), (GEO, np.arange(1000), np.ones((1000, 2)))
    client.push_sparse(*too_large)
    failure(rankcall.RefusedError, client.flush().result, match="past the limit")
    client.flush().result()

    client.push_sparse(*too_large)
    until(client.flush().done)  # Nobody reads this one.
    client.flush()
    failure(rankcall.RefusedError, client.flush().result, match="past the limit")
    client.flush().result()

    with pytest.raises(rankcall.RefusedError, match="past the limit"), client:
        client.push_sparse(*too_large)
    assert client.closed
    failure(rankcall.ClosedError, client.pull_dense, DENSE)


@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "utf-16"])
def test_paddles_text(tmp_path, encoding):
    text = TEXT.replace("\n", "\r\n")
    if encoding:
        (tmp_path / "tables").write_bytes(text.encode(encoding))
        text = tmp_path / "tables"
    mixed = [text, ps.Dense(9, 7)]
    with ps.Server(text, ANY_PORT) as server, ps.Client(text, server.address) as client:
        assert len(client.pull_dense(DENSE).result()) == 100
    with ps.Server(mixed, ANY_PORT) as server, ps.Client(mixed, server.address) as client:
        assert [len(client.pull_dense(table).result()) for table in (DENSE, 9)] == [100, 7]


def test_messages_between_clients(ps_job):
    inbox = queue.SimpleQueue()
    client = ps_job.client(listen=ANY_PORT, handler=inbox.put)
    other = ps_job.process("""
        def answer(message):
            if not message.data:
                raise KeyError("empty")
            client.send_to_client(message.sender, message.type + 1, message.data[::-1]).result()

        with ps.Client(DECLARED, servers, id=1, listen="127.0.0.1:0", handler=answer) as client:
            print(ps.pack_address(client.address, 1))
            client.connect_clients([input(), client.address])
            print("connected")
            input()
    """)
    packed = [int(other.line()), ps.pack_address(client.address, 0)]
    client.connect_clients(packed, call_timeout=WAIT_LIMIT, connect_timeout=None, max_retry=0)
    other.tell(client.address)
    other.line()
    for sent in [client.send_to_client(1, 100 + i, bytearray([i, 0])) for i in range(20)]:
        sent.result()
    assert [inbox.get_nowait() for _ in range(20)] == [(101 + i, 1, bytes([0, i])) for i in range(20)]
    refused = client.send_to_client(1, 7)
    assert failure(rankcall.RefusedError, refused.result, match="client 1.*KeyError: 'empty'")[0] == [1]
    failure(rankcall.ArgumentError, client.send_to_client, 2, 7, match="no client 2")


def test_slow_handler_holds_up_no_other_sender(ps_job):
    both = threading.Barrier(2)
    receiver = ps_job.client(listen=ANY_PORT, handler=lambda _: both.wait(WAIT_LIMIT))
    senders = [ps_job.client(id=id) for id in (1, 2)]
    for sender in senders:
        sender.connect_clients([receiver.address])
    for sent in [sender.send_to_client(0, 100) for sender in senders]:
        sent.result()


def test_packed_addresses():
    (inet_addr,) = struct.unpack("<I", socket.inet_aton("127.0.0.200"))
    packed = inet_addr << 32 | 8500 << 12 | 4095
    assert ps.pack_address("127.0.0.200:8500", 4095) == packed
    assert ps.unpack_address(packed) == ("127.0.0.200:8500", 4095)
