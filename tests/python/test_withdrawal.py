"""An action that has ended does not act later."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

import rankcall
from support import WAIT_LIMIT, next_event, until


@pytest.fixture
def pair():
    with (
        rankcall.Controller(1, "127.0.0.1:0") as controller,
        rankcall.Worker(0, controller.address) as worker,
    ):
        worker.start()
        controller.wait_for_world(WAIT_LIMIT)
        yield controller, worker


def test_actions_that_timed_out_before_a_poll_neither_run_nor_block(pair):
    controller, worker = pair
    worker.on("checkpoint", at_poll=True)(lambda payload: None)
    worker.on("abort")(lambda payload: None)
    for _ in range(70):
        controller.call("checkpoint", timeout=0.005)
    assert controller.call("abort").ok
    assert not controller.stacks().missing
    assert len(worker._poll_queue) <= 1
    assert worker.poll() == 0


def test_a_handler_sees_its_id_and_its_cancellation_and_a_retry_waits_for_it(pair):
    controller, worker = pair
    seen, release = [], threading.Event()

    @worker.on("checkpoint")
    def _(payload, unused=None):
        request = worker.current_request()
        seen.append((request.name, request.id, request.cancelled))
        if payload == b"first":
            controller.cancel()
            until(lambda: request.cancelled)
            release.wait(WAIT_LIMIT)
            seen.append("returned")

    assert controller.call("checkpoint", b"first", id="save-1").result == "cancelled"
    assert controller.call("checkpoint", b"stale", timeout=0.2).ranks("silent") == [0]
    release.set()
    assert controller.call("checkpoint", b"retry").ok
    assert seen == [("checkpoint", "save-1", False), "returned", ("checkpoint", None, False)]
    with pytest.raises(rankcall.StateError, match="not running"):
        worker.current_request()


def close_an_object(address, begun):
    with rankcall.Controller(1, address) as controller:
        controller.wait_for_world(WAIT_LIMIT)
        closer = threading.Thread(target=lambda: begun.wait(WAIT_LIMIT) and controller.close())
        closer.start()
        with contextlib.suppress(rankcall.ClosedError):
            assert controller.call("save", id="save-1").result == "cancelled"
        closer.join()


def terminate_the_command(address, begun):
    arguments = [os.environ["RANKCALL_COMMAND"], "controller", "--listen", address, "--world", "1"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b'{"name":"save","id":"save-1"}\n')
        process.stdin.flush()
        begun.wait(WAIT_LIMIT)
        process.terminate()
        assert b'"result":"cancelled"' in process.stdout.read()


@pytest.mark.parametrize("call_and_leave", [close_an_object, terminate_the_command])
def test_the_next_controller_gets_the_result_of_a_handler_whose_controller_left(pair, call_and_leave):
    controller, worker = pair
    begun, release = threading.Event(), threading.Event()

    @worker.on("save")
    def _(payload):
        begun.set()
        release.wait(WAIT_LIMIT)
        return b"cancelled" if worker.current_request().cancelled else b"saved"

    controller.close()
    call_and_leave(controller.address, begun)
    with rankcall.Controller(1, controller.address) as successor:
        successor.wait_for_world(WAIT_LIMIT)
        release.set()
        assert [rank.data for rank in successor.call("save", id="save-1")] == [b"saved"]


RANK = """
import rankcall, sys
ran = []
worker = rankcall.Worker(0, sys.argv[1])
worker.on("rollback")(ran.append)
worker.on("count")(lambda _: b"%d" % len(ran))
worker.start()
sys.stdin.read()
"""


@pytest.mark.parametrize("size", [0, 8 << 20])
@pytest.mark.parametrize(("state", "heartbeat_timeout", "timeout"), [("lost", 1, 60), ("silent", 60, 0.2)])
def test_a_stopped_worker_does_not_run_what_ended_meanwhile(state, heartbeat_timeout, timeout, size):
    controller = rankcall.Controller(1, "127.0.0.1:0", heartbeat_timeout=heartbeat_timeout)
    command = [sys.executable, "-c", RANK, controller.address]
    with controller, subprocess.Popen(command, stdin=subprocess.PIPE) as rank:
        controller.wait_for_world(WAIT_LIMIT)
        rank.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(rank.pid, os.WUNTRACED)
            report = controller.call("rollback", bytes(size), timeout=timeout)
        finally:
            rank.send_signal(signal.SIGCONT)
        assert report.ranks(state, "undelivered") == [0]
        controller.wait_for_world(WAIT_LIMIT)
        assert controller.call("count")[0].data == b"0"


@pytest.mark.parametrize("join", ["", "worker.wait_joined()"])
@pytest.mark.parametrize("leave", ["", "os._exit(1)"])
def test_a_fault_survives_an_immediate_exit(join, leave):
    start = "import os, rankcall, sys; worker = rankcall.Worker(0, sys.argv[1]).start()"
    program = "\n".join([start, join, "worker.raise_fault('out of memory')", leave])
    with rankcall.Controller(1, "127.0.0.1:0") as controller:
        subprocess.run([sys.executable, "-c", program, controller.address], timeout=WAIT_LIMIT, check=False)
        assert next_event(controller, "fault").text == "out of memory"
