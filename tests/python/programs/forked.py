"""Prints what a forked child gets from each use of the library. The child then exits in the ordinary way."""

import os
import sys
import warnings

import rankcall

warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

with rankcall.Controller(1, "127.0.0.1:0") as controller, rankcall.Worker(0, controller.address) as worker:
    worker.on("echo")(lambda payload: payload)
    worker.start()
    controller.wait_for_world()
    engine = rankcall.Engine(1, print)
    report = controller.call("echo", b"from before")

    if not os.fork():
        for use in (
            lambda: controller.call("echo"),
            controller.wait_for_world,
            worker.poll,
            lambda: worker.set_progress(1),
            lambda: engine.call("echo"),
            lambda: rankcall.Controller(1, "127.0.0.1:0"),
            lambda: rankcall.Worker(0, controller.address),
            lambda: rankcall.Engine(1, print),
        ):
            try:
                print(use())
            except rankcall.ForkedError as error:
                print(error)
        print(report[0].data.decode())
        sys.exit(7)

    print(os.waitstatus_to_exitcode(os.wait()[1]), controller.call("echo").result)
