"""Blocks in the call that its argument names until Ctrl-C, prints the time, and then goes on working."""

import contextlib
import signal
import sys
import threading
import time

import rankcall

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.


def send(message):
    if message.name == "hang":
        threading.Event().wait()
    if message.name == "echo":
        engine.reply(message.rank, message.serial)


controller = rankcall.Controller(2, "127.0.0.1:0")
worker = rankcall.Worker(0, controller.address)
worker.on("hang")(lambda _: threading.Event().wait())
worker.on("echo")(lambda payload: payload)
worker.start()
assert controller.next_event().kind == "joined"
engine = rankcall.Engine(1, send)

CALLS = {
    "call": lambda: controller.call("hang", ranks=[0]),
    "wait_for_world": controller.wait_for_world,
    "next_event": controller.next_event,
    "wait_joined": lambda: rankcall.Worker(0, controller.address).start().wait_joined(),  # The rank is taken.
    "engine": lambda: engine.call("unanswered"),
    "hung_send": lambda: rankcall.Engine(1, send).call("hang"),
}


def announce_when_blocked():
    """That this runs at all shows that the call has released the GIL."""
    while True:
        time.sleep(0.1)
        if sys._current_frames()[threading.main_thread().ident].f_code.co_filename != __file__:
            return print("blocked")


try:
    threading.Thread(target=announce_when_blocked, daemon=True).start()
    CALLS[sys.argv[1]]()
except KeyboardInterrupt:
    print(time.monotonic())

controller.call("echo", ranks=[0]).check()
while True:
    with contextlib.suppress(rankcall.BusyError):  # A cancelled action's thread may need a moment.
        engine.call("echo").check()
        break
