"""Gives the library's threads timer slack, unless the program uses a system that slack would slow down.

Timer slack is how long the kernel may extend a thread's sleep. It never delays the wake-up by a socket. The
Go runtime sleeps briefly in two places, and slack helps with the first and hurts with the second:

- Its monitor thread (sysmon) sleeps for 20 microseconds at a time while any goroutine runs. With slack it
  wakes far less often, which about halves the CPU time of an action on Python workers.
- Its scheduler sleeps before it steals a goroutine from a busy thread. A brpc call often waits for that, so
  slack adds milliseconds to the call.

A thread inherits its slack from the thread that starts it, and only a privileged process can change the slack
of another thread. So the choice is made once, when the library is loaded. It follows what the program has
imported by then, and not which object the program makes first.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Iterator

SLACK_NS = 2_000_000

_BRPC_PACKAGES = [f"{__package__}.{name}" for name in ("bus", "ps", "rpc")]
_PR_SET_TIMERSLACK, _PR_GET_TIMERSLACK = 29, 30


@contextlib.contextmanager
def for_new_threads() -> Iterator[None]:
    """Threads that start inside the block inherit the slack. Afterwards the caller has its own again."""
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)
    original = prctl(_PR_GET_TIMERSLACK, 0, 0, 0, 0)  # It is -1 if refused, and 0 on a real-time thread.
    uses_brpc = any(package in sys.modules for package in _BRPC_PACKAGES)
    if uses_brpc or not 0 < original < SLACK_NS:
        yield
        return
    try:
        prctl(_PR_SET_TIMERSLACK, SLACK_NS, 0, 0, 0)
        yield
    finally:
        prctl(_PR_SET_TIMERSLACK, original, 0, 0, 0)
