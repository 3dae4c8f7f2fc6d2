import array
import json
import signal
import urllib.request

import pytest

import rankcall
from rankcall import _abi
from rankcall._library import invoke
from support import ANY_PORT, PROGRAMS, WAIT_LIMIT, in_background, next_event, states, until


def test_call_gathers_every_answer(new_job):
    controller, _ = new_job(3)
    report = controller.call("echo", b"a\0b")
    assert (report.ok, report.name, report.result) == (True, "echo", "ok")
    assert [(each.rank, each.status, each.sends, each.data) for each in report] == [
        (rank, 0, 1, b"a\0b") for rank in range(3)
    ]


def test_call_on_some_ranks(new_job):
    controller, _ = new_job(3)
    assert states(controller.call("echo", ranks=iter([2, 0, 2]))) == {0: "ok", 2: "ok"}


def test_a_call_that_another_threads_close_overtakes_says_that_it_is_closed(new_job):
    controller, _ = new_job(1)

    def ranks_after_half_a_close():
        controller._closed = True
        invoke("controller_close", controller._handle)
        yield 0

    with pytest.raises(rankcall.ClosedError):
        controller.call("echo", ranks=ranks_after_half_a_close())


def test_a_payload_for_each_rank(new_job):
    controller, _ = new_job(3)
    report = controller.call("echo", {2: b"two", 0: bytearray(b"zero")})
    assert {each.rank: each.data for each in report} == {0: b"zero", 2: b"two"}


@pytest.mark.parametrize("payload", [b"", memoryview(b"abcdef")[::2], array.array("i", [1, 2])])
def test_any_buffer_is_a_payload(new_job, payload):
    controller, _ = new_job()
    assert controller.call("echo", payload)[0].data == bytes(payload)


def test_largest_payload_goes_both_ways(new_job):
    controller, _ = new_job()
    payload = (bytes(range(251)) * 50_000)[: _abi.MAX_PAYLOAD]
    arrived_whole = controller.call("echo", payload)[0].data == payload
    assert arrived_whole


def test_wait_for_world_names_the_missing(new_controller, new_worker):
    controller = new_controller(5)
    new_worker(controller, 1).start()
    next_event(controller, "joined")
    for timeout in (0, 0.12):
        with pytest.raises(rankcall.MissingRanks, match="0,2-4") as raised:
            controller.wait_for_world(timeout)
        assert raised.value.ranks == [0, 2, 3, 4]
    assert isinstance(raised.value, TimeoutError)


def test_waits_of_zero_see_what_has_happened(new_job):
    controller, (worker,) = new_job()
    worker.wait_joined(WAIT_LIMIT)
    for _ in range(100):
        controller.wait_for_world(0)
        worker.wait_joined(0)
    assert controller.next_event(0).kind == "joined"
    assert controller.next_event(0) is None


def test_absent_rank_is_lost_at_once(new_controller):
    assert states(new_controller().call("echo")) == {0: "lost"}


@pytest.mark.parametrize("of_controller, of_call", [(0.1, None), (None, 0.1)])
def test_slow_rank_is_silent(new_job, hang, of_controller, of_call):
    controller, (worker,) = new_job(timeout=of_controller)
    worker.on("hang")(hang)
    entry = controller.call("hang", timeout=of_call)[0]
    assert (entry.state, entry.status, entry.reply_time) == ("silent", None, None)


@pytest.mark.parametrize("of_controller, of_call", [("fail_fast", None), (None, "fail_fast")])
def test_fail_fast_does_not_wait_for_the_rest(new_job, hang, of_controller, of_call):
    controller, workers = new_job(2, policy=of_controller)
    workers[0].on("save")(hang)
    workers[1].on("save")(lambda _: 1 / 0)
    report = controller.call("save", policy=of_call)
    assert states(report) == {0: "pending", 1: "failed"}
    assert report.cause


def test_running_action_can_be_read_and_cancelled(new_job, hang):
    controller, workers = new_job(2)
    assert controller.report() is None
    workers[1].on("echo")(hang)
    call = in_background(controller.call, "echo")
    running = until(lambda: (report := controller.report()) is not None and report.counts["ok"] and [report])
    assert (running[0].result, states(running[0])) == ("running", {0: "ok", 1: "pending"})
    with pytest.raises(rankcall.BusyError):
        controller.call("echo")

    controller.cancel()
    assert call.result(WAIT_LIMIT).result == controller.report().result == "cancelled"
    assert controller.call("echo", ranks=[0]).ok


def test_cancel_touches_neither_waits_nor_later_actions(new_controller, new_worker):
    controller = new_controller()
    wait = in_background(controller.wait_for_world)
    for _ in range(100):
        controller.cancel()
    assert not wait.done()
    new_worker(controller).start()
    wait.result(WAIT_LIMIT)
    assert controller.stacks().report.ok


def test_close_ends_a_running_call(new_job, hang):
    controller, (worker,) = new_job()
    worker.on("hang")(hang)
    call = in_background(controller.call, "hang")
    assert hang.entered.wait(WAIT_LIMIT)
    controller.close()
    assert call.result(WAIT_LIMIT).result == "cancelled"


def test_close_frees_the_port():
    with rankcall.Controller(1, ANY_PORT) as first, pytest.raises(rankcall.NetworkError, match="in use"):
        rankcall.Controller(1, first.address)
    assert first.closed
    with rankcall.Controller(1, first.address) as second:
        assert (second.address, second.closed) == (first.address, False)


def test_killed_rank_is_lost_and_may_return(new_controller, python):
    controller = new_controller(2)
    ranks = [python(PROGRAMS / "rank.py", RANK=rank, RANKCALL_CONNECT=controller.address) for rank in (0, 1)]
    controller.wait_for_world(WAIT_LIMIT)
    assert {controller.next_event(0)[:2] for _ in ranks} == {("joined", 0), ("joined", 1)}

    ranks[1].send_signal(signal.SIGKILL)
    lost = next_event(controller, "lost")
    assert lost.rank == 1 and lost.text
    assert states(controller.call("pid")) == {0: "ok", 1: "lost"}

    ranks[1] = python(PROGRAMS / "rank.py", RANK=1, RANKCALL_CONNECT=controller.address)
    assert next_event(controller, "returned").rank == 1
    assert [int(each.data) for each in controller.call("pid")] == [rank.pid for rank in ranks]


def test_rank_that_dies_in_its_handler_is_lost(new_controller, python):
    controller = new_controller()
    python(PROGRAMS / "rank.py", RANK=0, RANKCALL_CONNECT=controller.address)
    controller.wait_for_world(WAIT_LIMIT)
    assert states(controller.call("die")) == {0: "lost"}


@pytest.mark.parametrize(
    "raised, received",
    [("loss is NaN", "loss is NaN"), ("a\0b\udc80", "a\\x00b\\udc80"), ("€" * 5000, "€" * (4096 // 3))],
    ids=["plain", "not text", "long"],
)
def test_fault(new_job, raised, received):
    controller, workers = new_job(2)
    workers[1].raise_fault(raised)
    event = next_event(controller, "fault")
    assert (event.rank, event.text) == (1, received)


def test_stall_names_the_ranks_behind(new_controller, new_worker):
    controller = new_controller(3, progress_limit=0.2)
    for rank, step in enumerate([7, 8, 7]):
        worker = new_worker(controller, rank)
        worker.set_progress(step, "backward")
        worker.start()
    event = until(lambda: (event := next_event(controller, "stalled")).count == 2 and event)
    assert event == rankcall.Event("stalled", None, "backward", 7, (0, 2), 2)


def test_status_is_what_the_server_gives(new_job):
    controller, _ = new_job(100, status_listen=ANY_PORT)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{controller.status_address}/status", timeout=WAIT_LIMIT) as response:
        served = json.load(response)
    for status in (served, controller.status()):
        assert [rank["state"] for rank in status["ranks"]] == ["connected"] * 100


def test_no_status_server_unless_asked(new_controller):
    assert new_controller().status_address is None


def test_a_reply_past_the_limit_on_all_replies_fails_its_rank():
    controller = rankcall.Controller(1, "127.0.0.1:0", max_reply_bytes=4)
    with controller, rankcall.Worker(0, controller.address) as worker:
        worker.on("echo")(lambda payload: payload)
        worker.start().wait_joined(WAIT_LIMIT)
        assert controller.call("echo", b"1234").ok
        assert "limited to 4 bytes" in controller.call("echo", b"12345")[0].error
