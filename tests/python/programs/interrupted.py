"""Interrupts a loop of actions at random moments, for two seconds. It hangs if an interrupt is swallowed."""

import contextlib
import random
import signal
import sys
import time

import rankcall

if sys.argv[1] == "engine":
    caller = rankcall.Engine(1, lambda message: caller.reply(message.rank, message.serial, message.payload))
else:
    caller = rankcall.Controller(1, "127.0.0.1:0")
    worker = rankcall.Worker(0, caller.address)
    worker.on("echo")(lambda payload: payload)
    worker.start()
    caller.wait_for_world()

signal.signal(signal.SIGALRM, signal.default_int_handler)
end = time.monotonic() + 2
while time.monotonic() < end:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
        while True:
            caller.call("echo", b"before").check()
    except KeyboardInterrupt:
        pass
    report = None
    while report is None:
        with contextlib.suppress(rankcall.BusyError):  # An engine's thread may need a moment.
            report = caller.call("echo", b"after")
    assert report[0].data == b"after"
