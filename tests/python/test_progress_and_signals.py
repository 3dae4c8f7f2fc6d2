"""Overdue steps, a phase's own limit, and actions that a signal answers."""

import math
import os
import signal

import pytest

import rankcall
from support import WAIT_LIMIT, next_event, until

GIL_HOLDER = """
import ctypes, faulthandler, os, signal, sys, rankcall
reading, writing = os.pipe()
faulthandler.register(signal.SIGUSR1, writing, all_threads=False)
worker = rankcall.Worker(0, sys.argv[1])
worker.handle_with_signal("dump_main_stack", signal.SIGUSR1, output=reading)
worker.handle_with_signal("kill", signal.SIGKILL)
worker.start()
def hold_the_gil(mutex=ctypes.create_string_buffer(64)):
    while True:
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)
hold_the_gil()
"""


def test_an_overdue_step_names_the_ranks_furthest_behind(new_job):
    controller, workers = new_job(2, overdue_after=0.01, heartbeat_timeout=2)
    for step in range(1, 10):
        for worker in workers:
            worker.set_progress(step)
    workers[0].set_progress(10)
    event = next_event(controller, "overdue")
    assert (event.rank, event.step, event.ranks) == (None, 9, (1,))
    assert event.text.startswith("no progress for ")


def test_a_phases_limit_needs_no_progress_limit(new_job):
    controller, workers = new_job(2, heartbeat_timeout=2)
    workers[1].set_progress(4, "loading", limit=math.inf)
    workers[1].set_progress(4, "evaluation", limit=0.01)
    event = next_event(controller, "stalled")
    assert (event.step, event.ranks) == (4, (1,))
    assert event.text == 'the phase "evaluation" has passed its limit of 10ms'


def test_signals_show_and_end_a_rank_that_holds_the_gil(new_controller, python):
    controller = new_controller()
    python("-c", GIL_HOLDER, controller.address)
    controller.wait_for_world(WAIT_LIMIT)

    def shown():
        stacks = controller.stacks(timeout=0.01)
        if stacks.missing:
            stacks.add_signalled(controller.call("dump_main_stack", timeout=WAIT_LIMIT))
        return stacks.signalled and str(stacks).endswith("in hold_the_gil") and stacks

    assert str(until(shown)).splitlines() == [
        "rank 0: only a signal got an answer, as when the GIL is held",
        "rank 0, main thread:",
        "  <string>:12 in <module>",
        "  <string>:11 in hold_the_gil",
    ]
    assert controller.call("kill", timeout=WAIT_LIMIT).ranks("lost") == [0]


def test_a_signal_and_a_handler_replace_each_other_and_the_pipe_is_released(new_job):
    controller, (worker,) = new_job()
    reading, writing = os.pipe()
    for _ in range(2):
        worker.handle_with_signal("echo", signal.SIGWINCH, output=reading)
    os.close(reading)
    assert "nothing was written" in controller.call("echo", b"x")[0].error
    worker.on("echo")(lambda payload: payload)
    assert controller.call("echo", b"x")[0].data == b"x"
    worker.close()
    with pytest.raises(BrokenPipeError), open(writing, "wb", buffering=0) as pipe:
        pipe.write(b"x")


@pytest.mark.parametrize(
    "use, text",
    [
        (lambda worker: worker.set_progress(1, limit=0), "above 0"),
        (lambda worker: worker.set_progress(1, limit=math.nan), "above 0"),
        (lambda worker: worker.set_progress(1, limit="1"), "seconds"),
        (lambda worker: worker.handle_with_signal("x", 0), "from 1 to 64"),
        (lambda worker: worker.handle_with_signal("", signal.SIGWINCH), "name"),
        (lambda worker: worker.handle_with_signal("x", signal.SIGWINCH, output=2**30), "descriptor"),
    ],
)
def test_bad_input(new_controller, new_worker, use, text):
    with pytest.raises((TypeError, rankcall.ArgumentError), match=text):
        use(new_worker(new_controller()))
