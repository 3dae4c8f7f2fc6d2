"""Interrupts each wait of rankcall.snapshot, and sees that the job can go on. Its argument is the job."""

import signal
import sys
import threading
from typing import Callable

from rankcall import snapshot

job = sys.argv[1]
signal.signal(signal.SIGALRM, signal.default_int_handler)


def interrupt(*waits: Callable[[], object]) -> None:
    for wait in waits:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.08)  # Past the first slice.
            wait()
            raise AssertionError("it did not block")
        except KeyboardInterrupt:
            pass


keeper, rank = snapshot.Keeper(job), snapshot.Rank(job, 0, 2)
interrupt(
    keeper.wait, rank.wait_joined, rank.newest, lambda: rank.begin(1), lambda: rank.save(1, {"a": b"1"})
)

late = snapshot.Rank(job, 1, 2)
reserving = threading.Thread(target=lambda: late.begin(1) and late.reserve([]))
reserving.start()
rank.save(1, {"a": b"1"})
reserving.join()
generation = rank.hold()
reader = threading.Thread(target=lambda: print(generation.read("a").decode()))  # It must survive the cancels.
reader.start()
buffer = bytearray(1)
interrupt(generation.wait, generation.pieces, lambda: generation.read_into("a", buffer))
late.commit()
reader.join()
assert buffer == b"\0"

interrupt(rank.finish)
late.finish()
rank.finish()
