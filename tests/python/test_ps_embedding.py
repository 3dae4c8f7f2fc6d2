"""What rankcall.ps does to the process that it lives in."""

import weakref

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import DENSE, GEO, SMALL_QUEUE, STEP, frozen  # noqa: E402
from support import PROGRAMS, WAIT_LIMIT, in_background  # noqa: E402


def test_calls_wait_for_room_and_an_earlier_failure_is_kept(ps_job):
    client = ps_job.client(transport=SMALL_QUEUE)
    keys, ones = np.zeros(200, int), np.ones((200, 2))  # The queue has room for one such push.
    with frozen(ps_job):
        failure(rankcall.Timeout, client.push_global_step(STEP, timeout=0.01).result)
        client.push_sparse(GEO, keys, ones)
        failure(rankcall.Timeout, client.push_sparse, GEO, keys, ones, timeout=0.01, match="server 0")
        loop = in_background(lambda: [client.push_sparse(GEO, keys, ones) for _ in range(99)])
    loop.result(WAIT_LIMIT)
    assert client.pull_sparse(GEO, [0]).result().tolist() == [[100 * 200] * 2]
    failure(rankcall.Timeout, client.flush().result, match="server 0")


def test_pull_keeps_its_arrays_until_its_future_is_freed(ps_job):
    client = ps_job.client()
    client.push_dense_param(DENSE, np.ones(100)).result()
    memory = np.zeros((2, 100), np.float32)
    regions = [[row[:]] for row in memory]
    kept, dropped = (weakref.ref(each[0]) for each in regions)
    with frozen(ps_job):
        futures = [client.pull_dense(DENSE, each) for each in regions]
        for each in regions:
            each.clear()
        assert kept() is not None and dropped() is not None
        futures.pop()
        assert dropped() is None
    futures[0].result()
    client.pull_dense(DENSE).result()  # The dropped pull's replies come before these.
    assert (memory.sum(axis=1).tolist(), kept()) == ([100, 0], None)


def test_every_wait_answers_ctrl_c(ps_job):
    program = """
        def interrupt(wait, *arguments):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.07)
                wait(*arguments)
            except KeyboardInterrupt:
                return
            raise AssertionError("it did not block")

        def leave(client):
            with client:
                pass

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        client, leaving = ps.Client(DECLARED, servers, transport=SMALL_QUEUE), ps.Client(DECLARED, servers)
        push = (GEO, np.zeros(200, int), np.ones((200, 2)))
        client.push_sparse(*push)
        interrupt(client.push_sparse, *push)
        interrupt(client.flush().result)
        pull = client.pull_sparse(GEO, [0])
        interrupt(pull.result)
        interrupt(ps.Server(DECLARED, "127.0.0.1:0").wait)
        leaving.push_global_step(STEP)
        interrupt(leave, leaving)
        print(leaving.closed)
        print(pull.result().tolist(), client.pull_sparse(GEO, [0]).result().tolist())
    """
    with frozen(ps_job):
        process = ps_job.process(program)
        assert process.line() == "True"
    assert process.output() == "[[200.0, 200.0]] [[200.0, 200.0]]\n"


def test_exception_that_ends_a_block_or_the_program_waits_for_no_server(ps_job):
    program = """
        try:
            with ps.Client(DECLARED, servers) as client:
                client.push_global_step(STEP)
                raise KeyError
        except KeyError:
            print(client.closed)
        server = ps.Server(DECLARED, "127.0.0.1:0")
        client = ps.Client(DECLARED, servers, listen="127.0.0.1:0", handler=print)
        pending = client.push_global_step(STEP), client.pull_dense(DENSE), client.flush()
        raise KeyError("the end")
    """
    with frozen(ps_job):
        status, output, errors = ps_job.process(program).finish()
    assert (status, output) == (1, "True\n")
    assert errors.endswith("KeyError: 'the end'\n")


def test_forked_child_is_told_to_spawn(ps_job):
    program = """
        import warnings
        warnings.simplefilter("ignore")
        with ps.Server(DECLARED, "127.0.0.1:0") as server, ps.Client(DECLARED, server.address) as client:
            pull = client.pull_dense(DENSE)
            if not os.fork():
                for call in (pull.result, server.wait, client.flush, lambda: client.pull_dense(DENSE)):
                    try:
                        call()
                    except rankcall.ForkedError:
                        print("refused")
            else:
                print(os.wait()[1], pull.result().size, client.pull_dense(DENSE).result().size)
    """
    assert ps_job.process(program).output() == "refused\n" * 4 + "0 100 100\n"


def test_import_without_numpy_names_the_extra(python):
    program = 'import sys; sys.modules["numpy"] = None; import rankcall; print("fine"); import rankcall.ps'
    _, output, errors = python("-c", program).finish()
    assert output == "fine\n" and "pip install numpy" in errors


def test_worker_beside_a_loaded_server_keeps_up_its_heartbeats(new_controller, python, tmp_path):
    program, controller = PROGRAMS / "ps_load.py", new_controller(heartbeat_timeout=1)
    server = python(program, "serve", controller.address, tmp_path)
    address = server.line()
    controller.wait_for_world(WAIT_LIMIT)
    clients = [python(program, role, address) for role in ("dense", "sparse", "sparse", "save")]
    for client in clients:
        assert client.line() == "working"
    events = list(iter(lambda: controller.next_event(3), None))  # The load lasts three timeouts more.
    for client in clients:
        client.tell()
    assert all(int(client.output()) > 0 for client in clients)
    events += iter(lambda: controller.next_event(0), None)
    assert [event.kind for event in events] == ["joined"]
    assert controller.call("ping", timeout=WAIT_LIMIT).ok
