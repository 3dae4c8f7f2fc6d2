import gc
import sys
import threading

import pytest

import rankcall
from rankcall import _abi
from support import WAIT_LIMIT, in_background, next_event, until


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def raises(exception):
    def handler(_):
        raise exception

    return handler


def test_decorator_leaves_the_function_as_it_is(new_job):
    controller, (worker,) = new_job()

    @worker.on("save")
    def save(payload):
        return b"saved " + payload

    assert save(b"1") == controller.call("save", b"1")[0].data == b"saved 1"


def test_handler_runs_once_on_a_background_thread(new_job):
    controller, (worker,) = new_job()
    seen = []
    worker.on("save")(lambda payload: seen.append((payload, threading.current_thread())))
    payloads = [b"%d" % number for number in range(300)]
    assert {controller.call("save", payload).check()[0].data for payload in payloads} == {b""}
    assert [payload for payload, _ in seen] == payloads
    assert threading.main_thread() not in {thread for _, thread in seen}


@pytest.mark.parametrize(
    "handler, text",
    [
        (raises(OSError("disk full")), "OSError: disk full"),
        (raises(ValueError("€" * 9000)), "ValueError: €€€"),
        (raises(ValueError("\0\udc80")), "ValueError: \\x00\\udc80"),
        (raises(Unprintable()), "Unprintable"),
        (lambda _: sys.exit(3), "SystemExit: 3"),
        (lambda: None, "takes 0 positional arguments"),
        (lambda _: "text", "TypeError: a handler's result must be bytes, not str"),
        (lambda _: 5, "TypeError: a handler's result must be bytes, not int"),
        (lambda _: bytes(_abi.MAX_PAYLOAD + 1), f"the limit is {_abi.MAX_PAYLOAD}"),
    ],
)
def test_faulty_handler_fails_only_its_rank_and_action(new_job, handler, text):
    controller, workers = new_job(2)
    workers[0].on("save")(lambda _: None)
    workers[1].on("save")(handler)
    report = controller.call("save")
    assert (report[0].state, report[1].state, report[1].status) == ("ok", "failed", 1)
    assert text in report[1].error
    assert controller.call("echo").ok


def test_action_without_a_handler_fails(new_job):
    controller, _ = new_job()
    entry = controller.call("unheard_of")[0]
    assert entry.state == "failed" and "unheard_of" in entry.error


def test_hung_handlers_hold_up_no_other(new_job, hang):
    controller, (worker,) = new_job()
    worker.on("hang")(hang)
    for _ in range(3):
        assert controller.call("hang", timeout=0.01)[0].state == "silent"
        assert controller.call("echo", b"still here")[0].data == b"still here"


def test_threads_end_with_their_worker(new_job, hang):
    before = set(threading.enumerate())
    controller, (worker,) = new_job()
    worker.on("hang")(hang)
    controller.call("hang", timeout=0.01)
    controller.call("echo")
    hang.release()
    worker.close()
    controller.close()
    until(lambda: set(threading.enumerate()) <= before)


def test_poll_runs_handlers_on_the_polling_thread(new_job):
    controller, (worker,) = new_job()
    worker.on("save", at_poll=True)(lambda _: threading.current_thread().name.encode())
    assert worker.poll() == 0
    call = in_background(controller.call, "save")
    assert until(worker.poll) == 1
    assert call.result(WAIT_LIMIT)[0].data == b"MainThread"


def test_a_poll_runs_only_the_action_that_still_waits(new_job):
    controller, (worker,) = new_job()
    seen = []
    worker.on("save", at_poll=True)(seen.append)
    assert controller.call("save", b"stale", timeout=0.05)[0].state == "silent"
    assert controller.call("echo").ok
    call = in_background(controller.call, "save", b"wanted")
    assert until(worker.poll) == 1
    assert call.result(WAIT_LIMIT).ok
    assert seen == [b"wanted"]


def test_exception_at_poll_goes_to_the_report_alone(new_job):
    controller, (worker,) = new_job()
    worker.on("save", at_poll=True)(raises(OSError("disk full")))
    call = in_background(controller.call, "save")
    until(worker.poll)
    assert call.result(WAIT_LIMIT)[0].error == "OSError: disk full"


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_exit_at_poll_also_reaches_the_loop(new_job, kind):
    controller, (worker,) = new_job()
    worker.on("stop", at_poll=True)(raises(kind()))
    call = in_background(controller.call, "stop")
    with pytest.raises(kind):
        until(worker.poll)
    assert call.result(WAIT_LIMIT)[0].error == kind.__name__


def test_idle_poll_calls_nothing(new_job):
    """That is what keeps it within a microsecond or two, on any machine."""
    _, (worker,) = new_job()
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        worker.poll()
    finally:
        sys.setprofile(None)
    assert called == ["poll"]


@pytest.mark.parametrize("at_poll", [False, True])
def test_handler_may_close_its_worker_and_still_answer(new_job, at_poll):
    controller, (worker,) = new_job()
    worker.on("stop", at_poll=at_poll)(lambda _: worker.close() or b"bye")
    call = in_background(controller.call, "stop")
    if at_poll:
        until(worker.poll)
    assert call.result(WAIT_LIMIT)[0].data == b"bye"
    assert next_event(controller, "lost").rank == 0


def test_close_does_not_wait_for_a_hung_handler(new_job, hang):
    controller, (worker,) = new_job()
    worker.on("hang")(hang)
    call = in_background(controller.call, "hang")
    assert hang.entered.wait(WAIT_LIMIT)
    worker.close()
    assert call.result(WAIT_LIMIT)[0].state in ("lost", "failed")


def test_worker_needs_no_reference(new_controller):
    controller, stop = new_controller(), threading.Event()

    def start():
        worker = rankcall.Worker(0, controller.address)
        worker.on("stop")(lambda _: stop.set() or worker.close())
        worker.start()

    start()
    gc.collect()
    controller.wait_for_world(WAIT_LIMIT)
    assert controller.call("stop").ok and stop.is_set()


def test_worker_outlasts_its_controller(new_job, cleanup):
    first, (worker,) = new_job()
    assert first.call("echo", b"1")[0].data == b"1"
    first.close()
    second = cleanup.enter_context(rankcall.Controller(1, first.address))
    second.wait_for_world(WAIT_LIMIT)
    worker.wait_joined(WAIT_LIMIT)
    assert second.call("echo", b"2")[0].data == b"2"


def test_wait_joined_runs_out(new_job, new_worker):
    controller, _ = new_job()
    with pytest.raises(rankcall.Timeout):
        new_worker(controller, 0).start().wait_joined(0.12)  # The rank is taken.


@pytest.mark.parametrize("job", ["old", None])
def test_refusal(new_controller, new_worker, job):
    controller = new_controller(job="new")
    with pytest.raises(rankcall.RefusedError, match="job"):
        new_worker(controller, job=job).start().wait_joined(WAIT_LIMIT)
    new_worker(controller, job="new").start().wait_joined(WAIT_LIMIT)


def test_calls_out_of_order(new_controller, new_worker):
    worker = new_worker(new_controller())
    with pytest.raises(rankcall.StateError, match="not been started"):
        worker.wait_joined()
    assert worker.start() is worker
    with pytest.raises(rankcall.StateError):
        worker.start()
