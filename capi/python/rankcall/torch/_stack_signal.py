"""A signal that makes the main thread write its own stack, which needs no GIL."""

from __future__ import annotations

import faulthandler
import functools
import os
import re
import signal
from pathlib import Path

from .. import Worker
from .._stacks import SIGNAL_ACTION


def offer_main_stack(worker: Worker) -> None:
    """Lets the worker's controller ask for the main thread's stack, unless no real-time signal is free."""
    if registered := _register(os.getpid()):
        number, output = registered
        worker.handle_with_signal(SIGNAL_ACTION, number, output=output)


@functools.cache
def _register(_pid: int) -> tuple[int, int] | None:
    """Returns the signal and the pipe that gets the stack. A forked child needs a pipe of its own.

    The handler stays for the life of the process, because a signal that came after it had gone would kill.
    """
    status = Path("/proc/self/status").read_text(errors="replace")
    masks = [int(mask, 16) for mask in re.findall(r"(?m)^Sig(?:Blk|Ign|Cgt):\s*(\w+)", status)]
    # Libraries take real-time signals from either end of the range, and mostly from the lower.
    for number in range(signal.SIGRTMAX - 4, signal.SIGRTMIN, -1):
        if not any(mask >> (number - 1) & 1 for mask in masks):
            reading, writing = os.pipe()
            os.set_blocking(writing, False)
            # Reading another thread's frames while that thread runs could crash the process.
            faulthandler.register(number, writing, all_threads=False)
            return number, reading
    return None
