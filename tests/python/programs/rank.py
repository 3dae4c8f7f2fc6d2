"""A worker that takes its place from the environment, and obeys each line of its input."""

import ctypes
import os
import signal
import sys

import rankcall


def hold_the_gil():
    """Until there is another byte of input. Calls through PyDLL do not release it."""
    libc = ctypes.PyDLL(None)
    libc.write(1, b"holding\n", 8)
    libc.read(0, ctypes.create_string_buffer(1), 1)


def wait_in_a_collective():
    signal.pause()


def fork():
    if not os.fork():
        sys.stdin.read()
        os._exit(0)
    print("forked")


with rankcall.Worker.from_env() as worker:
    worker.on("pid")(lambda _: b"%d" % os.getpid())
    worker.on("die")(lambda _: os.kill(os.getpid(), signal.SIGKILL))
    worker.start()
    for line in sys.stdin:
        globals()[line.strip()]()
