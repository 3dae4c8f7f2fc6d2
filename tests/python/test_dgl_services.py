"""The server and the client of dgl.distributed, with each other. tests/dgl has them meet DGL's."""

import os
import threading

import pytest

import rankcall
from dgl_support import frame
from rankcall import dgl
from rankcall.dgl import Client, RPCMessage, Server, Tensor, _client, _server, _services
from support import WAIT_LIMIT, in_background, until

HELLO, NOTE, SLOW = 901231, 1, 2


@pytest.fixture
def new_file(network, tmp_path):
    def write(machines=1, num_servers=1):
        path = tmp_path / "ip_config.txt"
        path.write_text("".join(f"127.0.0.1 {network.ports(num_servers)[0]}\n" for _ in range(machines)))
        return path

    return write


class Job:
    """Servers that echo HELLO on threads of their own, and clients that have registered, by id."""

    def __init__(self, network, path, clients, machines, num_servers):
        self.servers = [
            network.keep(Server(id, path, num_servers, clients)) for id in range(machines * num_servers)
        ]
        for server in self.servers:
            server.on(HELLO)(lambda *state: state)
        self.serving = [in_background(server.serve) for server in self.servers]
        joining = [
            in_background(Client, path, num_servers, timeout=WAIT_LIMIT, plain=False) for _ in range(clients)
        ]
        self.clients = sorted(
            (network.keep(each.result()) for each in joining), key=lambda each: each.client_id
        )

    def end(self):
        for each in [in_background(client.finalize, WAIT_LIMIT) for client in self.clients] + self.serving:
            each.result(WAIT_LIMIT)


@pytest.fixture
def new_job(network, new_file):
    return lambda clients=1, machines=1, num_servers=1: Job(
        network, new_file(machines, num_servers), clients, machines, num_servers
    )


def test_twenty_clients_get_their_hello_back_as_in_dgls_own_test(new_job):
    zeros = Tensor(bytes(8_000_000), [1000, 1000], "int64")
    job = new_job(20)
    assert [(client.client_id, client.num_clients) for client in job.clients] == [
        (id, 20) for id in range(20)
    ]
    for client in job.clients:
        text, number, tensor = client.call(0, HELLO, "hello world!", 2, zeros, timeout=WAIT_LIMIT)
        assert (text, number, tensor.shape, str(tensor.dtype)) == ("hello world!", 2, (1000, 1000), "int64")
        assert bytes(tensor.data) == bytes(zeros.data)
    job.end()


def test_every_server_agrees_on_the_ids(new_job):
    job = new_job(clients=3, machines=2, num_servers=2)
    assert [each.address for each in job.clients] == sorted(each.address for each in job.clients)
    for server in job.servers:
        server.on(NOTE)(lambda server=server: server.server_id)
        for client in job.clients:
            assert client.call(server.server_id, NOTE, timeout=WAIT_LIMIT) == (server.server_id,)
    job.end()


def test_a_late_response_comes_to_the_next_receive(new_job):
    job, released = new_job(), threading.Event()
    job.servers[0].on(SLOW)(lambda word: released.wait(WAIT_LIMIT) and word)
    (client,) = job.clients
    serial = client.send_request(0, SLOW, "wanted")
    assert client.recv_response(0.1) is None
    with pytest.raises(rankcall.Timeout, match="server 0 has not answered"):
        client.call(0, SLOW, "given up", timeout=0.01)
    released.set()
    assert client.call(0, SLOW, "third", timeout=WAIT_LIMIT) == ("third",)
    assert client.recv_response(WAIT_LIMIT) == (0, SLOW, serial, ("wanted",))
    assert client.recv_response(0) is None


def test_one_client_cannot_pass_a_barrier_by_coming_twice(new_job):
    job = new_job(2)
    early, late = job.clients
    for _ in range(2):
        with pytest.raises(rankcall.Timeout):
            early.barrier(0.06)
    late.barrier(WAIT_LIMIT)
    early.barrier(WAIT_LIMIT)
    with pytest.raises(rankcall.Timeout):
        early.barrier(0.06)


def test_requests_without_a_response_are_served_before_the_end(new_job):
    job, notes = new_job(clients=2, num_servers=2), []
    job.servers[1].on(NOTE)(notes.append)
    for number in range(2000):
        job.clients[1].send_request(1, NOTE, number)
    job.end()
    assert notes == list(range(2000))


def test_a_health_check_takes_no_clients_slot(network, new_file):
    path = new_file()
    server = network.keep(Server(0, path, 1, 1))
    serving = in_background(server.serve)
    probe = network.raw_sender(server)
    probe.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    with pytest.raises(ConnectionResetError):
        probe.recv(1)
    Client(path, timeout=WAIT_LIMIT).finalize(WAIT_LIMIT)
    serving.result(WAIT_LIMIT)


def test_server_gives_up_on_a_client_that_died_before_registering(network, new_file):
    server = network.keep(Server(0, new_file(), 1, 2, slot_timeout=0.01))
    network.raw_sender(server).close()
    with pytest.raises(dgl.PeerError, match="no sender took its slot"):
        server.serve(WAIT_LIMIT)


def test_no_server(new_file):
    with pytest.raises(rankcall.Timeout, match="not been reached"):
        Client(new_file(), timeout=0.1)


def test_server_says_that_a_client_is_missing_or_gave_up(network, new_file):
    def progress():
        with pytest.raises(rankcall.Timeout) as caught:
            server.serve(0.01)
        return str(caught.value)

    server = network.keep(Server(0, new_file(), 1, 2))
    client = network.sender(server.address)
    client.send(RPCMessage(_services.REGISTER, 0, -1, 0, *_services.encode(("127.0.0.1:1",))), 0)
    until(lambda: progress() == "1 of 2 clients have registered")
    client.finalize()
    with pytest.raises(dgl.PeerError, match="has no id yet: it left"):
        server.serve(WAIT_LIMIT)


@pytest.mark.parametrize(
    "service, state, words",
    [
        (77, (), "has no handler"),
        (HELLO, (os.getcwd,), "more than plain data"),
        (NOTE, (1,), "missing a required argument: 'second'"),
    ],
)
def test_a_bad_request_is_refused_to_its_client(new_job, caplog, service, state, words):
    job = new_job()
    job.servers[0].on(NOTE)(lambda first, second: None)
    (client,) = job.clients
    with pytest.raises(rankcall.RefusedError, match=words) as caught:
        client.call(0, service, *state, timeout=WAIT_LIMIT)
    assert caught.value.ranks == [0] and words in caplog.text
    serial = client.send_request(0, service, *state)
    assert client.call(0, HELLO, 1, timeout=WAIT_LIMIT) == (1,)
    with pytest.raises(rankcall.RefusedError, match=f"request {serial} for service {service}: .*{words}"):
        client.recv_response(0)
    assert client.recv_response(0) is None
    job.end()


def test_a_barrier_raises_the_failures_of_requests_that_want_no_response(new_job):
    job = new_job()
    for _ in range(3):
        job.clients[0].send_request(0, 77)
    with pytest.raises(rankcall.RefusedError, match="no handler; later requests that failed too: 2"):
        job.clients[0].barrier(WAIT_LIMIT)
    job.end()


@pytest.mark.parametrize("server_id", [0, 1])
def test_the_exit_step_ends_the_job_and_then_raises_a_failure(new_job, server_id):
    job = new_job(num_servers=2)
    job.clients[0].send_request(server_id, 77)
    with pytest.raises(rankcall.RefusedError, match=f"server {server_id} refused"):
        job.clients[0].finalize(WAIT_LIMIT)
    job.end()


def test_a_server_serves_a_client_that_is_behind_for_as_long_as_it_takes(new_job, monkeypatch):
    monkeypatch.setattr(_server, "SHUTDOWN_TIMEOUT_SECONDS", 0)
    job, notes = new_job(clients=2, num_servers=2), []
    first, behind = job.clients
    job.servers[1].on(NOTE)(notes.append)
    leaving = in_background(first.finalize, WAIT_LIMIT)
    behind.barrier(WAIT_LIMIT)
    until(lambda: job.servers[1]._stopping)
    for number in range(100):  # They stand for requests that the shutdown has overtaken.
        behind.send_request(1, NOTE, number)
    behind.close()
    for each in [leaving, *job.serving]:
        each.result(WAIT_LIMIT)
    assert notes == list(range(100))


def test_finalize_does_not_succeed_while_a_server_has_requests_left(new_job, monkeypatch):
    monkeypatch.setattr(_client, "SHUTDOWN_TIMEOUT_SECONDS", 0.1)
    job, release = new_job(num_servers=2), threading.Event()
    job.servers[1].on(SLOW)(lambda: release.wait(WAIT_LIMIT) and None)
    job.clients[0].send_request(1, SLOW)
    with pytest.raises(rankcall.Timeout, match="not all servers have ended"):
        job.clients[0].finalize(1)
    release.set()


@pytest.mark.parametrize(
    "service, state, server_id, words",
    [
        (_services.REGISTER, ("no address",), 0, "not an address"),
        (_services.REGISTER, (7,), 0, "names no address"),
        (_services.REGISTER, ("127.0.0.1:1",), 3, "meant for server 3"),
        (_services.SHUT_DOWN, (0, False), 0, "not all clients have registered"),
    ],
)
def test_bad_first_request(network, new_file, service, state, server_id, words):
    server = network.keep(Server(0, new_file(), 1, 2))
    network.sender(server.address).send(RPCMessage(service, 0, -1, server_id, *_services.encode(state)), 0)
    with pytest.raises(dgl.PeerError, match=words):
        server.serve(WAIT_LIMIT)


@pytest.mark.parametrize(
    "handler, kind",
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: {1, 2}, rankcall.ArgumentError),
        (lambda: Tensor(bytes(8), [1], "complex64"), rankcall.ArgumentError),
    ],
    ids=["raises", "returns more than plain data", "returns a tensor that cannot be sent"],
)
def test_a_handlers_failure_reaches_both_ends_and_serving_goes_on(new_job, handler, kind):
    job = new_job()
    job.servers[0].on(NOTE)(handler)
    with pytest.raises(rankcall.HandlerError, match=f"for service {NOTE}: {kind.__name__}"):
        job.clients[0].call(0, NOTE, timeout=WAIT_LIMIT)
    assert isinstance(job.serving[0].exception(WAIT_LIMIT), kind)
    job.serving = [in_background(job.servers[0].serve)]
    assert job.clients[0].call(0, HELLO, timeout=WAIT_LIMIT) == ()
    job.end()


def test_dead_client_is_named(network, new_file):
    server, own = network.keep(Server(0, new_file(), 1, 1)), network.receiver()
    serving = in_background(server.serve)
    sender, wire = network.pair()
    sender.send(RPCMessage(_services.REGISTER, 0, -1, 0, *_services.encode((own.address[6:],))), 0)
    with network.raw_sender(server) as client:
        client.sendall(frame(wire.recv_from(0, WAIT_LIMIT)))
        assert _services.decode(own.recv_message_from(0, WAIT_LIMIT)) == (0,)
    with pytest.raises(dgl.PeerError, match=r"client 0: .* without the end signal"):
        serving.result(WAIT_LIMIT)


def test_a_call_ends_when_its_server_does(new_job):
    job = new_job(num_servers=2)
    job.servers[1].on(NOTE)(job.servers[1].close)
    job.clients[0].call(1, HELLO, timeout=WAIT_LIMIT)
    with pytest.raises(dgl.PeerError, match="server 1: it has stopped"):
        job.clients[0].call(1, NOTE, timeout=WAIT_LIMIT)
    assert job.clients[0].call(0, HELLO, timeout=WAIT_LIMIT) == ()


def test_a_client_that_leaves_early_hangs_nobody(new_job):
    job = new_job(clients=2, num_servers=2)
    with pytest.raises(KeyError), job.clients[1]:
        raise KeyError
    leaving = in_background(job.clients[0].finalize)
    assert str(job.serving[0].exception(WAIT_LIMIT)) == "client 1: it left without the exit step"
    job.servers[0].close()
    assert leaving.exception(WAIT_LIMIT).peer == 0
    assert job.serving[1].exception(WAIT_LIMIT).peer == 0


def test_dgls_own_services_cannot_be_replaced(new_job):
    with pytest.raises(rankcall.ArgumentError, match="DGL's own"):
        new_job().servers[0].on(_services.BARRIER)
