"""What a parameter server starts with, and how a client treats one that is not the server that it expects."""

import socket
import struct

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import DECLARED, DENSE, GEO, SPARSE  # noqa: E402
from rankcall import ps  # noqa: E402
from support import WAIT_LIMIT  # noqa: E402

TRAINED = list(range(100)), [[1, 2], [3, 4]]


def contents(client):
    return client.pull_dense(DENSE).result().tolist(), client.pull_sparse(GEO, [0, 1]).result().tolist()


@pytest.fixture
def client(ps_servers):
    """A client that has trained the servers and saved them to "good"."""
    ps_servers.start()
    client = ps_servers.client()
    client.push_dense_param(DENSE, TRAINED[0])
    client.push_sparse(GEO, [0, 1], TRAINED[1])
    client.save(ps.ALL_TABLES, "good").result()
    return client


@pytest.mark.parametrize("is_new", [False, True])
def test_restarted_server_is_named_until_a_load(ps_servers, client, is_new):
    ps_servers.restart(1)
    if is_new:
        client = ps_servers.client()
    calls = [
        lambda: client.pull_dense(DENSE),
        lambda: client.push_sparse(GEO, [1], [[1, 1]]),
        lambda: client.save(ps.ALL_TABLES, "good"),
    ]
    with pytest.raises(rankcall.Error, match="server 1"):  # This may still meet the old connection.
        calls[0]().result()
    for call in calls:
        assert failure(rankcall.RefusedError, call().result, match="server 1 has lost")[0] == [1]
    client.load(ps.ALL_TABLES, "good").result()
    assert contents(client) == TRAINED


def test_servers_start_from_all_tables_of_a_save_or_from_some(ps_servers, client):
    ps_servers.restart(0, 1, load=ps_servers.data_dir / "good")
    assert contents(ps_servers.client()) == TRAINED
    ps_servers.restart(0, 1, load="good", load_tables=[SPARSE, GEO])
    later = ps_servers.client()
    assert contents(later) == ([0] * 100, TRAINED[1])
    assert [later.is_initial(table).result() for table in (DENSE, GEO)] == [True, False]


def test_server_whose_save_is_absent_does_not_start_and_frees_its_address(ps_servers, client):
    failure(rankcall.ArgumentError, ps_servers.restart, 1, load="absent", match="absent")
    ps_servers.restart(1, load="good")
    assert contents(ps_servers.client()) == TRAINED


def test_table_is_initial_until_a_push_and_after_a_clear(ps_servers):
    ps_servers.start()
    client = ps_servers.client()
    assert client.is_initial(GEO).result() is True
    client.push_sparse(GEO, [1], [[1, 1]])
    assert client.is_initial(GEO).result() is False
    client.clear(GEO)
    assert client.is_initial(GEO).result() is True


WRONG_CLIENTS = {
    "swapped": (DECLARED, [1, 0], "it is server 1 of 2, and this client has it as server 0 of 2"),
    "short": (DECLARED, [0], "it is server 0 of 2, and this client has it as server 0 of 1"),
    "other rate": ([ps.Dense(DENSE, 100, learning_rate=2)], [0, 1], "its table 0 is"),
}


@pytest.mark.parametrize("tables, order, text", WRONG_CLIENTS.values(), ids=WRONG_CLIENTS)
def test_client_with_other_servers_or_tables_is_refused(ps_servers, client, tables, order, text):
    with ps.Client(tables, [ps_servers.addresses[index] for index in order]) as wrong:
        for call in (wrong.pull_dense(DENSE), wrong.clear(DENSE), wrong.save(DENSE, "good")):
            failure(rankcall.RefusedError, call.result, match=text)
    assert contents(client) == TRAINED


def field(number, data):
    """One short field of bytes in protobuf's encoding."""
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def save_as_paddle_does(address, path):
    """Asks one server to save all tables and, as Paddle's client does, ignores what it answers."""
    meta = field(1, field(1, b"paddle.distributed.PsService") + field(2, b"service")) + bytes([4 << 3, 1])
    save_all, all_tables = bytes([1 << 3, 6]), bytes([2 << 3, 255, 255, 255, 255, 15])
    message = save_all + all_tables + field(3, path.encode()) + field(3, b"0")
    host, port = address.split(":")
    with socket.create_connection((host, int(port)), WAIT_LIMIT) as connection:
        connection.sendall(b"PRPC" + struct.pack(">II", len(meta + message), len(meta)) + meta + message)
        assert connection.recv(4, socket.MSG_WAITALL) == b"PRPC"


def test_servers_with_peers_save_together_for_paddles_client(ps_servers):
    ps_servers.start()
    ps_servers.restart(0, 1, servers=None, peers=ps_servers.addresses)
    for address in ps_servers.addresses:
        save_as_paddle_does(address, "fleet")
    client = ps_servers.client()
    client.load(ps.ALL_TABLES, "fleet").result()
    client.stop_server().result()
    assert all(server.wait(WAIT_LIMIT) for server in ps_servers.running.values())


def test_wait_raises_for_a_save_that_paddles_client_asked_for_in_vain(ps_servers):
    ps_servers.start(count=1, data_dir=None)
    server = ps_servers.running[0]
    save_as_paddle_does(server.address, "fleet")
    assert not server.wait(0)
    ps_servers.client().stop_server().result()
    failure(rankcall.RefusedError, server.wait, WAIT_LIMIT, match='"fleet".*data directory')
