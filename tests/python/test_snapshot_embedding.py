"""What rankcall.snapshot does to the process that it lives in."""

from __future__ import annotations

from typing import Any

import pytest

from rankcall import snapshot
from snapshot_support import Job
from support import PROGRAMS, until

SAVED = """
import os, sys, warnings, rankcall
from rankcall import snapshot
rank = snapshot.Rank(sys.argv[1], 0, 1)
rank.save(1, {"state": b"kept"})
generation = rank.hold()
generation.wait()
rank.begin(2)
spans = rank.reserve([snapshot.Piece("state", 4)])
view = spans[0].view
"""


def test_every_wait_answers_ctrl_c(python: Any, snapshot_job: Job) -> None:
    assert python(PROGRAMS / "snapshot_blocked.py", snapshot_job.name).output() == "1\n"


def test_an_exit_with_everything_open_keeps_the_state(python: Any, snapshot_job: Job) -> None:
    keeper = snapshot_job.keeper()
    program = """
import threading
view[:] = b"evil"
unrelated = snapshot.Keeper(sys.argv[1] + "-other")
def wait():
    try:
        snapshot.Rank(sys.argv[1] + "-other", 0, 2).newest()
    except rankcall.ClosedError:
        pass
threading.Thread(target=wait, daemon=True).start()
"""
    assert python("-c", SAVED + program, snapshot_job.name).output() == ""
    until(lambda: not keeper.status()["held"])
    assert snapshot.newest(snapshot_job.name).read("state", 0) == b"kept"


def test_a_large_read_works_in_an_atexit_function(python: Any, snapshot_job: Job) -> None:
    snapshot_job.keeper()
    program = """
import atexit
rank.abort()
rank.save(3, {"large": bytes(5 << 20)})
atexit.register(lambda: print(len(rank.hold().read("large")) >> 20))
"""
    assert python("-c", SAVED + program, snapshot_job.name).output() == "5\n"


# Each makes `derived` from `view`, and `kept` is all that it refers to.
DERIVED = {
    "as a slice or NumPy does": "kept = derived = view[:]",
    "as PyTorch does": "kept, derived = view, (ctypes.c_char * 4).from_address(spans[0].address)",
}


@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
def test_what_was_made_from_a_span_outlives_its_rank(python: Any, snapshot_job: Job, derive: str) -> None:
    snapshot_job.keeper()
    program = f"""
import ctypes, gc
def is_mapped(address):
    ranges = (line.split()[0].split("-") for line in open("/proc/self/maps"))
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)
{derive}
address = spans[0].address
derived[:] = b"good"
rank.commit()
generation = rank.hold()
generation.wait()
rank.close()
del rank, spans, view
gc.collect()
derived[:] = b"evil"
print(generation.read("state").decode(), is_mapped(address))
del derived, kept
print(is_mapped(address))
"""
    assert python("-c", SAVED + program, snapshot_job.name).output() == "good True\nFalse\n"


def test_what_was_made_from_a_span_outlives_its_buffer(python: Any, snapshot_job: Job) -> None:
    snapshot_job.keeper()
    program = """
rank.abort()
kept = []
for step in range(3, 9):  # The piece outgrows every buffer.
    rank.begin(step)
    with rank.reserve([snapshot.Piece("state", 1 << 16 + step)]) as spans:
        kept.append(spans[0].view[:])
        kept[-1][-1] = step
    assert all(each[-1] <= step for each in kept)
print(rank.hold().read("state")[-1])
"""
    assert python("-c", SAVED + program, snapshot_job.name).output() == "8\n"


def test_a_forked_child_is_refused_and_harms_nothing(python: Any, snapshot_job: Job) -> None:
    snapshot_job.keeper()
    program = """
warnings.simplefilter("ignore")
view[:] = b"mine"
if not os.fork():
    for call in (rank.commit, rank.newest, generation.wait, lambda: snapshot.status(sys.argv[1])):
        try:
            call()
        except rankcall.ForkedError:
            print("refused")
    try:
        view[:] = b"evil"
    except ValueError:
        print("released")
    rank.close()
    generation.close()
    sys.exit()
assert os.wait()[1] == 0
rank.commit()
print(generation.read("state").decode(), rank.hold().read("state").decode())
"""
    output = python("-c", SAVED + program, snapshot_job.name).output()
    assert output.split() == [*["refused"] * 4, "released", "kept", "mine"]


def test_a_forked_child_does_not_hide_the_death_of_its_parent(python: Any, snapshot_job: Job) -> None:
    keeper = snapshot_job.keeper()
    program = """
warnings.simplefilter("ignore")
if os.fork():
    os._exit(0)
print("forked")
input()
"""
    parent = python("-c", SAVED + program, snapshot_job.name)
    assert parent.line() == "forked"
    until(lambda: not keeper.status()["ranks"] and not keeper.status()["held"])


def test_import_starts_nothing(python: Any) -> None:
    program = """
import sys, rankcall.snapshot
print("librankcall" in open("/proc/self/maps").read(), {"numpy", "torch"} & set(sys.modules))
"""
    assert python("-c", program).output() == "False set()\n"
