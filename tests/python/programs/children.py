"""Runs pools of children, started as its argument says, beside a job that keeps the library busy."""

import multiprocessing
import sys
import threading
import warnings

import rankcall

warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)


def square(number):
    return sum(len(bytes(number)) for _ in range(number))


def keep_calling(controller, stop):
    while not stop.is_set():
        controller.call("echo", bytes(100_000)).check()


def main():
    with (
        rankcall.Controller(1, "127.0.0.1:0") as controller,
        rankcall.Worker(0, controller.address) as worker,
    ):
        worker.on("echo")(lambda payload: payload)
        worker.start()
        controller.wait_for_world()
        stop = threading.Event()
        caller = threading.Thread(target=keep_calling, args=(controller, stop))
        caller.start()
        try:
            for _ in range(int(sys.argv[2])):
                pool = multiprocessing.get_context(sys.argv[1]).Pool(2)
                assert pool.map(square, range(50)) == [number**2 for number in range(50)]
                pool.close()
                pool.join()
        finally:
            stop.set()
            caller.join()
        print([event.kind for event in iter(lambda: controller.next_event(0), None)])


if __name__ == "__main__":
    main()
