"""Finds and ends the processes that these tests started, directly or not."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from multiprocessing import forkserver, resource_tracker
from pathlib import Path

WAIT_LIMIT = 180  # Only a failing test waits this long.
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """Keeps what a killed process leaves behind among our descendants."""
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def descendants(root):
    """Those that are still running. A dead process keeps its children until its last thread has ended."""
    parents, dead = {}, set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
            parents[int(pid)] = int(parent)
            if state == "Z":
                dead.add(int(pid))
    found = [root]
    for ancestor in found:
        found += [pid for pid, parent in parents.items() if parent == ancestor]
    return [pid for pid in found[1:] if pid not in dead]


def running(module):
    """The descendants whose command names a module."""
    found = []
    for pid in descendants(os.getpid()):
        with suppress(OSError):
            if module.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(pid)
    return found


def controllers():
    return running("rankcall.torch._controller")


def agents():
    return running("rankcall.torch._agent")


def kill_at_once(pids):
    """Kills the processes so that none of them sees another die."""
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def end_descendants():
    """Spares the server that forks ranks, and its tracker."""
    spared = {forkserver._forkserver._forkserver_pid, resource_tracker._resource_tracker._pid}
    while pids := set(descendants(os.getpid())) - spared:
        kill_at_once(pids)
        time.sleep(0.01)


def until(condition, what):
    deadline = time.monotonic() + WAIT_LIMIT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result
