"""What the package does to the process that it lives in."""

import signal
import time

import pytest

from support import PROGRAMS, WAIT_LIMIT, assert_demo_output, next_event, states

BLOCKING_CALLS = ["call", "wait_for_world", "next_event", "wait_joined", "engine", "hung_send"]


@pytest.mark.parametrize("call", BLOCKING_CALLS)
def test_blocking_call_releases_the_gil_and_answers_ctrl_c(python, call):
    program = python(PROGRAMS / "blocked.py", call)
    assert program.line() == "blocked"
    sent = time.monotonic()
    program.send_signal(signal.SIGINT)
    assert float(program.output()) - sent < 5  # It takes under 0.1 s, unless the machine is busy.


@pytest.mark.parametrize("caller", ["controller", "engine"])
def test_ctrl_c_at_any_moment_is_raised_and_breaks_nothing(python, caller):
    assert python(PROGRAMS / "interrupted.py", caller).output() == ""


def test_busy_gil_does_not_stop_heartbeats(new_controller, python):
    controller = new_controller(2, heartbeat_timeout=2)
    busy, stopped = (
        python(PROGRAMS / "rank.py", RANK=rank, RANKCALL_CONNECT=controller.address) for rank in (0, 1)
    )
    controller.wait_for_world(WAIT_LIMIT)
    busy.tell("hold_the_gil")
    assert busy.line() == "holding"
    assert states(controller.call("pid", ranks=[0], timeout=0.5)) == {0: "silent"}

    stopped.send_signal(signal.SIGSTOP)  # Its loss shows that the timeout has passed for both.
    assert next_event(controller, "lost").rank == 1
    assert controller.status()["ranks"][0]["state"] == "connected"
    busy.tell()
    assert controller.call("pid", ranks=[0]).ok


def test_import_starts_nothing(python):
    program = """
import os, sys
before = set(sys.modules)
import rankcall
def look():
    print("librankcall" in open("/proc/self/maps").read(), len(os.listdir("/proc/self/task")) > 1)
look()
print({"torch", "numpy", "multiprocessing"} & set(sys.modules) - before)
rankcall.Engine(1, print)
look()
"""
    assert python("-c", program).output().splitlines() == ["False False", "set()", "True True"]


def test_loading_leaves_the_timer_slack_of_the_caller_alone(python):
    program = """
import ctypes, rankcall
SET, GET, prctl = 29, 30, ctypes.CDLL(None).prctl
prctl(SET, ctypes.c_ulong(12345))
rankcall.Engine(1, print)
print(prctl(GET))
"""
    assert python("-c", program).output() == "12345\n"


@pytest.mark.parametrize("method, pools", [("fork", 10), ("spawn", 1), ("forkserver", 1)])
def test_multiprocessing_and_the_job_leave_each_other_alone(python, method, pools):
    assert python(PROGRAMS / "children.py", method, pools).output() == "['joined']\n"


def test_handler_of_sigchld_may_run_on_the_threads_of_the_library(python):
    assert python(PROGRAMS / "child_signals.py").output() == "True\n"


def test_python_whose_handlers_could_crash_is_refused_before_the_library_loads(python):
    program = """
import sys, rankcall
sys.version_info = (3, 9, 23)
try:
    rankcall.Engine(1, print)
except rankcall.LibraryError as error:
    print("needs Python 3.10" in str(error), "librankcall" in open("/proc/self/maps").read())
"""
    assert python("-c", program).output() == "True False\n"


def test_forked_child_is_told_to_spawn(python):
    *errors, report, parent = python(PROGRAMS / "forked.py").output().splitlines()
    assert ['"spawn"' in error for error in errors] == [True] * 8
    assert (report, parent) == ("from before", "7 ok")


def test_child_forked_after_the_import_alone_has_full_use(python):
    program = """
import os, rankcall
if not os.fork():
    print(rankcall.Controller(1, "127.0.0.1:0").call("save")[0].state)
else:
    os.wait()
"""
    assert python("-c", program).output() == "lost\n"


def test_forked_child_does_not_hide_a_death(new_controller, python):
    controller = new_controller(heartbeat_timeout=10 * WAIT_LIMIT)
    rank = python(PROGRAMS / "rank.py", RANK=0, RANKCALL_CONNECT=controller.address)
    controller.wait_for_world(WAIT_LIMIT)
    rank.tell("fork")
    assert rank.line() == "forked"
    rank.kill()
    assert next_event(controller, "lost").rank == 0


@pytest.mark.parametrize(
    "ending, status, last_error",
    [("return", 0, []), ("exit", 5, []), ("raise", 1, ["RuntimeError: the program's own"])],
)
def test_exit_with_objects_open(python, ending, status, last_error):
    code, _, errors = python(PROGRAMS / "left_open.py", ending).finish()
    assert (code, errors.splitlines()[-1:]) == (status, last_error), errors


def test_signal_handler_may_close_the_object_that_is_waiting(python):
    program = """
import signal, rankcall
controller = rankcall.Controller(1, "127.0.0.1:0")
signal.signal(signal.SIGALRM, lambda *_: controller.close())
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    controller.wait_for_world()
except rankcall.ClosedError as error:
    print(error)
"""
    assert python("-c", program).output() == "the controller is closed\n"


def test_demo(python):
    assert_demo_output(python("-m", "rankcall", "demo").output())
