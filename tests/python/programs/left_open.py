"""Ends as its argument says, with objects open and threads inside their calls."""

import contextlib
import sys
import threading

import rankcall

inside = threading.Semaphore(0)


def hang(_):
    inside.release()
    threading.Event().wait()


def for_ever(function, *arguments):
    def run():
        with contextlib.suppress(rankcall.ClosedError):
            while True:
                function(*arguments)

    threading.Thread(target=run, daemon=True).start()


def start_job():
    controller = rankcall.Controller(1, "127.0.0.1:0")
    worker = rankcall.Worker(0, controller.address)
    worker.on("echo")(lambda payload: payload)
    worker.on("hang")(hang)
    worker.start()
    controller.wait_for_world()
    return controller


busy, stuck = start_job(), start_job()
for_ever(busy.call, "echo")
for_ever(busy.next_event)
for_ever(stuck.call, "hang")
for_ever(rankcall.Engine(1, hang).call, "save")
for_ever(rankcall.Engine(1, lambda _: inside.release()).call, "save")
rankcall.Worker(0, busy.address)
for _ in range(3):
    inside.acquire()

if sys.argv[1] == "exit":
    sys.exit(5)
if sys.argv[1] == "raise":
    raise RuntimeError("the program's own")
