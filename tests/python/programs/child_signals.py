"""Handles SIGCHLD as a DataLoader does, from after the library has loaded, while children end."""

import os
import signal
import threading
import time

import rankcall

CHILDREN = 300


def keep_calling(controller: rankcall.Controller, stop: threading.Event) -> None:
    while not stop.is_set():
        controller.call("echo", bytes(100_000)).check()


def main() -> None:
    # Python's threads block the signal during each call of the library, and the kernel then picks one of
    # Go's. Blocking it throughout makes that happen every time.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    with (
        rankcall.Controller(1, "127.0.0.1:0") as controller,
        rankcall.Worker(0, controller.address) as worker,
    ):
        worker.on("echo")(lambda payload: payload)
        worker.start()
        controller.wait_for_world()
        handled = []
        signal.signal(signal.SIGCHLD, lambda *_: handled.append(True))
        stop = threading.Event()
        caller = threading.Thread(target=keep_calling, args=(controller, stop))
        caller.start()
        try:
            for _ in range(CHILDREN):
                os.waitpid(os.posix_spawnp("true", ["true"], os.environ), 0)
                for _ in range(10):
                    os.kill(os.getpid(), signal.SIGCHLD)
                    time.sleep(0.0001)
        finally:
            stop.set()
            caller.join()
        print(bool(handled))


main()
