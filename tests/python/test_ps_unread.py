"""What becomes of the calls of a parameter server's client whose futures nobody reads."""

import threading
import weakref

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import DECLARED, DENSE, SPARSE, frozen  # noqa: E402
from rankcall import ps  # noqa: E402
from support import ANY_PORT, WAIT_LIMIT, in_background, until  # noqa: E402


def test_every_flush_after_a_failed_push_raises(network):
    nobody, hasty = f"127.0.0.1:{network.ports()[0]}", rankcall.Transport(connect_timeout=0.01)
    for order in [(0, 1), (1, 0)] * 10:
        with ps.Client(DECLARED, nobody, transport=hasty) as client:
            client.push_dense(DENSE, np.ones(100))
            flushes = client.flush(), client.flush()
            for which in order:
                assert failure(rankcall.NetworkError, flushes[which].result)[0] == [0]


SAVES = """
    def save(client):
        client.push_dense_param(DENSE, np.ones(100))
        client.save(DENSE, "final")
        print("started")
"""
NORMAL_ENDS = {
    "block": "with ps.Client(DECLARED, servers) as client: save(client)",
    "exit in a block": "with ps.Client(DECLARED, servers) as client: save(client); sys.exit()",
    "finalize": "client = ps.Client(DECLARED, servers); save(client); client.finalize(); os._exit(0)",
    "program": "save(ps.Client(DECLARED, servers))",
    "prompt": "sys.ps1, sys.last_value = '>>> ', KeyError(); save(ps.Client(DECLARED, servers))",
}


@pytest.mark.parametrize("end", NORMAL_ENDS.values(), ids=NORMAL_ENDS)
def test_normal_end_finishes_a_save(ps_job, end):
    with frozen(ps_job):
        process = ps_job.process(f"{SAVES}    {end}")
        assert process.line() == "started"
    process.output()
    client = ps_job.client()
    client.clear(DENSE)
    client.load(DENSE, "final").result()
    assert client.pull_dense(DENSE).result().sum() == 100


def test_exit_finishes_a_save_before_it_closes_the_programs_own_server(ps_job):
    program = f"""
        server = ps.Server(DECLARED, "127.0.0.1:0", data_dir={str(ps_job.data_dir)!r})
        ps.Client(DECLARED, server.address).save(DENSE, "final")
    """
    ps_job.process(program).output()
    ps_job.client().load(DENSE, "final").result()


def test_exit_with_a_failure_in_a_block_waits_for_no_server(ps_job):
    with frozen(ps_job):
        process = ps_job.process(f"{SAVES}    with ps.Client(DECLARED, servers) as c: save(c); sys.exit(3)")
        assert process.finish() == (3, "started\n", "")


def test_exit_reports_the_unread_failure_of_each_client(ps_job):
    program = """
        for path in ("../first", "../second"):
            ps.Client(DECLARED, servers).save(DENSE, path)
    """
    errors = ps_job.process(program).finish()[2]
    assert "../first" in errors and "../second" in errors


FAILING_CALLS = {
    "save": lambda client, _: client.save(DENSE, "../absent"),
    "load": lambda client, _: client.load(DENSE, "absent"),
    "merge": lambda client, _: client.load(DENSE, "absent", merge=True),
    "export": lambda client, file: client.recv_and_save_table(SPARSE, file / "absent"),
}


@pytest.mark.parametrize("call", FAILING_CALLS.values(), ids=FAILING_CALLS)
def test_finalize_raises_a_failure_unless_it_has_been_read(ps_job, call):
    dropped, polled, read = (ps_job.client() for _ in range(3))
    call(dropped, ps_job.config)
    until(call(polled, ps_job.config).done)
    for raising in (call(read, ps_job.config).result, dropped.finalize, polled.finalize):
        with pytest.raises(rankcall.Error, match=r"absent|tables\.txt"):
            raising()
    read.finalize()
    assert dropped.closed and polled.closed and read.closed


def test_done_frees_the_librarys_future_of_a_pull(ps_job):
    regions = [np.empty(100, np.float32)]
    held, pull = weakref.ref(regions[0]), ps_job.client().pull_dense(DENSE, regions)
    regions.clear()
    until(pull.done)
    assert held() is None


def test_handler_answers_while_its_client_finalizes(ps_job):
    entered = threading.Event()

    def handler(_):
        entered.set()
        until(lambda: receiver.closed)

    receiver, sender = ps_job.client(listen=ANY_PORT, handler=handler), ps_job.client(id=1)
    sender.connect_clients([receiver.address])
    sent = sender.send_to_client(0, 100)
    assert entered.wait(WAIT_LIMIT)
    finalized = in_background(receiver.finalize)
    sent.result()
    finalized.result(WAIT_LIMIT)
