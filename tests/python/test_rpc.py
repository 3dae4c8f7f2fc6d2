import concurrent.futures
import functools
import queue
import threading

import pytest

import rankcall
from brpc_support import echo, failure, together
from rankcall import Transport
from rankcall.rpc import RpcServer, global_rpc_server
from support import WAIT_LIMIT, in_background, until
from test_tls import GOOD

HOLDER = """
    server, held = global_rpc_server(), []
    server.initialize()
    server.add_service(lambda request: (held.append(request), print("held")))
    input()
"""


class Held(queue.SimpleQueue):
    """Its `put` serves as a handler or a callback."""

    def take(self):
        return self.get(timeout=WAIT_LIMIT)


@pytest.fixture
def held():
    return Held()


def threads_named(job):
    return sum(thread.name == f"rankcall-rpc-{job}" for thread in threading.enumerate())


def test_every_operation_across_processes(cluster):
    program = """
        server = global_rpc_server()
        assert server is global_rpc_server(rank, table)
        server.set_connection_num(2)
        server.set_thread_num(1)
        server.set_connection_idle_timeout_sec(60)
        server.set_max_retry(1000)
        server.set_connect_timeout_ms(-1)
        server.set_connection_type(["pooled", "single", "short"][rank])
        server.set_client_timeout_ms(30000)
        server.initialize()
        server.initialize()

        def describe(request):
            head = (request.client_id, request.server_id, request.consumer_id)
            request.reply(BinaryArchive().put("array<int32, 3>", head), request.archive)

        at_once = server.add_service(describe, simplex=False)
        later = server.add_service(lambda request: threading.Thread(target=describe, args=[request]).start())
        assert [service.remote_handle(2) for service in (at_once, later)] == [1, 2]
        responses = []
        for peer in range(3):
            archives = BinaryArchive().put("int8", 65), BinaryArchive(), b"BC"
            later.send_request(peer, *archives, consumer_id=-7, callback=responses.append)
            assert at_once.call(peer).get("array<int32, 3>") == [rank, peer, 0]
        later.increase_request()
        assert later.outstanding >= 1
        later.decrease_request()
        server.remove_service(later)
        assert sorted(response.server_id for response in responses) == [0, 1, 2]
        for response in responses:
            assert (response.error, response.consumer_id) == (None, -7)
            assert response.archive.get("array<int32, 3>") == [rank, response.server_id, -7]
            assert bytes(response.archive) == b"ABC"
        server.finalize()
        assert len(at_once.start_call((rank + 1) % 3, bytes(1 << 20)).result()) == 12 + (1 << 20)
        server.finalize()
        print(server.closed, global_rpc_server() is server)
    """
    ranks = cluster(3)
    processes = [ranks.process(rank, program) for rank in range(3)]
    assert [process.output() for process in processes] == ["True False\n"] * 3


def test_settings(cluster, held):
    server = cluster(1).server(0, transport=Transport(max_body_size=1024))
    server.set_client_timeout_ms(50)
    server.set_connect_timeout_ms(-1)
    server.set_connection_idle_timeout_sec(7)
    server.set_max_retry(0)
    failure(rankcall.ArgumentError, server.set_connection_type, "pigeon")
    failure(rankcall.ArgumentError, server.set_connection_num, 65)
    failure(rankcall.ArgumentError, server.set_thread_num, 0)
    assert server.transport == Transport(
        connect_timeout=None, call_timeout=0.05, idle_timeout=7, max_retry=0, max_body_size=1024
    )
    server.initialize()
    assert failure(rankcall.Timeout, server.add_service(held.put).call, 0) == ([0], 1008)
    failure(rankcall.StateError, server.set_thread_num, 3)
    failure(rankcall.StateError, server.set_max_retry, 3)


@pytest.mark.parametrize(
    "handler, simplex, text",
    [
        (lambda request: 1 / 0, True, "ZeroDivisionError: division by zero"),
        (lambda request: request.archive.get("int8"), True, "past the archive's end"),
        (lambda request: request.fail("no\0 \udc80 way"), True, "no.* way"),
        (lambda request: request.reply(bytes(2000)), True, "limit"),
        (lambda request: None, True, "dropped without an answer"),
        ([].append, False, "returned without an answer"),
    ],
)
def test_failed_handler_fails_its_request(cluster, held, handler, simplex, text):
    _, service = cluster(1).serving(0, handler, simplex, transport=Transport(max_body_size=1024))
    assert failure(rankcall.HandlerError, service.call, 0, match=text) == ([0], 2001)
    service.send_request(0, callback=held.put)
    response = held.take()
    assert failure(rankcall.HandlerError, lambda: response.archive, match=text) == ([0], 2001)
    assert type(response.error) is rankcall.HandlerError


def test_request_is_answered_once(cluster, held):
    _, service = cluster(1).serving(0, held.put)
    future = service.start_call(0)
    request = held.take()
    with pytest.raises(TypeError):
        request.reply("text")
    request.reply(b"first")
    failure(rankcall.StateError, request.reply, b"second")
    failure(rankcall.StateError, request.fail, "third")
    assert (request.service, bytes(future.result(WAIT_LIMIT))) == (service, b"first")


def test_call_is_outstanding_until_its_callback_returns(cluster, hang, caplog):
    server, service = cluster(1).serving(0, echo)
    service.send_request(0, callback=lambda response: (hang(response), 1 / 0))
    assert hang.entered.wait(WAIT_LIMIT)
    assert service.outstanding == 1
    failure(rankcall.MissingRanks, server.remove_service, service, 0.02, match="1 outstanding")
    hang.release()
    until(lambda: service.outstanding == 0 and "ZeroDivisionError" in caplog.text)
    failure(rankcall.StateError, service.decrease_request)
    server.remove_service(service, WAIT_LIMIT)
    failure(rankcall.ArgumentError, service.call, 0)


@pytest.mark.parametrize("size, thread_num, limit", [(1, 3, 3), (2, 1, 2)])
def test_handlers_are_limited_and_starve_no_callback(cluster, held, hang, size, thread_num, limit):
    until(lambda: not threads_named("handler"))
    ranks, entered = cluster(size), []
    if size == 2:
        ranks.process(1, HOLDER)
    _, service = ranks.serving(
        0, lambda request: (entered.append(request), hang(request), echo(request)), thread_num=thread_num
    )
    assert threads_named("handler") == 1
    futures = [service.start_call(0, bytes([k])) for k in range(10)]
    until(lambda: len(entered) >= limit)
    service.send_request(0, callback=held.put, timeout=0.1)
    assert type(held.take().error) is rankcall.Timeout
    assert (len(entered), threads_named("handler")) == (limit, limit)
    hang.release()
    assert [bytes(future.result(WAIT_LIMIT)) for future in futures] == [bytes([k]) for k in range(10)]


def test_close_runs_each_callback_once(cluster, held):
    server, service = cluster(1).serving(0, held.put)
    responses = []
    for k in range(50):
        service.send_request(0, consumer_id=k, callback=responses.append)
    future, request = service.start_call(0), held.take()
    server.close()
    assert sorted(response.consumer_id for response in responses) == list(range(50))
    assert {type(response.error) for response in responses} == {rankcall.ClosedError}
    with pytest.raises((rankcall.ClosedError, rankcall.PeerError)):  # It is its own peer.
        future.result(WAIT_LIMIT)
    failure(rankcall.ClosedError, request.reply)
    failure(rankcall.ClosedError, service.send_request, 0, callback=responses.append)
    assert len(responses) == 50


def test_collective_calls_name_the_missing_and_are_taken_up_again(cluster, held):
    ranks = cluster(2)
    first, second = ranks.server(0), ranks.server(1)
    assert failure(rankcall.MissingRanks, first.initialize, 0.02) == ([1], 0)
    together(first.initialize, second.initialize)
    assert failure(rankcall.MissingRanks, second.add_service, held.put, timeout=0.02)[0] == [0]
    service = first.add_service(echo, timeout=WAIT_LIMIT)
    future = service.start_call(1)
    held.take().reply(b"early")
    assert bytes(future.result(WAIT_LIMIT)) == b"early"
    second.add_service(echo, timeout=WAIT_LIMIT)
    assert bytes(service.call(1, b"late")) == b"late"
    assert failure(rankcall.MissingRanks, first.finalize, 0.02)[0] == [1]
    assert first.closed


def test_ranks_out_of_step(cluster):
    ranks = cluster(2)
    first, second = ranks.server(0), ranks.server(1)
    together(first.initialize, second.initialize)
    together(
        lambda: failure(rankcall.StateError, first.add_service, echo, match="out of step"),
        lambda: failure(rankcall.StateError, second.finalize, match="out of step"),
    )


def test_finalize_waits_for_replies_that_are_owed(cluster, held):
    ranks = cluster(2)
    program = """
        server = global_rpc_server()
        server.initialize()
        server.add_service(print).send_request(0, callback=lambda response: print(bytes(response.archive)))
        server.finalize()
    """
    peer = ranks.process(1, program)
    server, _ = ranks.serving(0, held.put)
    request, finalized = held.take(), in_background(server.finalize)
    with pytest.raises(concurrent.futures.TimeoutError):
        finalized.result(0.05)
    request.reply(b"owed")
    finalized.result(WAIT_LIMIT)
    assert peer.output() == "b'owed'\n"


def test_rank_killed_during_a_call(cluster, held):
    ranks = cluster(2)
    victim = ranks.process(1, HOLDER)
    server, service = ranks.serving(0, echo)
    service.send_request(1, callback=held.put)
    assert victim.line() == "held"
    call = in_background(failure, rankcall.PeerError, service.call, 1, match="rank 1")
    assert victim.line() == "held"
    victim.kill()
    assert call.result(WAIT_LIMIT) == ([1], 1009)
    assert failure(rankcall.PeerError, lambda: held.take().archive, match="rank 1") == ([1], 1009)
    assert failure(rankcall.PeerError, server.finalize, WAIT_LIMIT, match="rank 1")[0] == [1]


def test_tls(cluster):
    ranks, secure = cluster(2), Transport(tls=GOOD)
    (_, service), _ = together(*(functools.partial(ranks.serving, k, echo, transport=secure) for k in (0, 1)))
    assert bytes(service.call(1, b"private")) == b"private"
    ranks = cluster(2)
    ranks.bus(0)  # It listens without TLS.
    tls_server = ranks.server(1, transport=Transport(tls=GOOD, connect_timeout=0.1))
    assert failure(rankcall.NetworkError, tls_server.initialize, WAIT_LIMIT)[0] == [0]


def test_global_server(cluster, cleanup, monkeypatch):
    monkeypatch.delenv("PADDLE_TRAINER_ENDPOINTS", raising=False)
    monkeypatch.setenv("PADDLE_TRAINER_ID", "one")
    failure(rankcall.ArgumentError, global_rpc_server, match="PADDLE_TRAINER_ID")
    failure(rankcall.ArgumentError, global_rpc_server, 0, match="PADDLE_TRAINER_ENDPOINTS")
    server = cleanup.enter_context(global_rpc_server(1, cluster(2).table))
    assert global_rpc_server() is server
    failure(rankcall.ArgumentError, global_rpc_server, 0)
    failure(rankcall.StateError, server.add_service, echo)
    failure(rankcall.StateError, server.finalize)
    assert not server.closed


def test_bad_arguments(cluster):
    server, service = cluster(1).serving(0, echo)
    _, foreign = cluster(1).serving(0, echo)
    for call, error in [
        (lambda: RpcServer(0, []), rankcall.ArgumentError),
        (lambda: RpcServer(1, server.table), rankcall.ArgumentError),
        (lambda: RpcServer(1, {1: server.table[0]}), rankcall.ArgumentError),
        (lambda: RpcServer(0, server.table, thread_num=1.5), TypeError),
        (lambda: server.add_service(None), TypeError),
        (lambda: server.add_service(echo, simplex=1), TypeError),
        (lambda: server.remove_service(1), TypeError),
        (lambda: server.remove_service(foreign), rankcall.ArgumentError),
        (lambda: server.finalize(-1), rankcall.ArgumentError),
        (lambda: service.call(1), rankcall.ArgumentError),
        (lambda: service.call(0, "text"), TypeError),
        (lambda: service.call(0, consumer_id=2**31), rankcall.ArgumentError),
        (lambda: service.call(0, bytes(65 << 20)), rankcall.ArgumentError),
        (lambda: service.send_request(0, callback=None), TypeError),
        (lambda: service.send_request(1, callback=pytest.fail), rankcall.ArgumentError),
        (lambda: service.remote_handle(1), rankcall.ArgumentError),
    ]:
        with pytest.raises(error):
            call()
    assert (service.outstanding, bytes(service.call(0, b"fine"))) == (0, b"fine")


def test_a_handler_never_begins_for_a_call_that_has_timed_out(cluster, held):
    def handle(request):
        held.put(request)
        proceed.wait(WAIT_LIMIT)
        request.reply()

    proceed = threading.Event()
    server, service = cluster(1).serving(0, handle, thread_num=1)
    first = service.start_call(0)
    running = held.take()
    assert not running.withdrawn
    for _ in range(3):
        failure(rankcall.Timeout, service.call, 0, timeout=0.05)
    first.cancel()
    until(lambda: running.withdrawn)  # Withdrawals keep their order, so the earlier ones have come too.
    proceed.set()
    service.call(0, timeout=WAIT_LIMIT)
    assert held.qsize() == 1
    server.finalize(WAIT_LIMIT)
