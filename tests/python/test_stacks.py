import subprocess
import sys

import pytest

from support import PROGRAMS, WAIT_LIMIT, until


def test_odd_rank_comes_first(new_controller, python):
    controller = new_controller(5)
    ranks = [
        python(PROGRAMS / "rank.py", RANK=rank, RANKCALL_CONNECT=controller.address) for rank in range(4)
    ]
    for rank in (0, 1, 3):
        ranks[rank].tell("wait_in_a_collective")

    def settled():
        stacks = controller.stacks(timeout=WAIT_LIMIT)
        places = [(group.ranks, group.frames[-1].function) for group in stacks.groups]
        return places == [([2], "<module>"), ([0, 1, 3], "wait_in_a_collective")] and stacks

    stacks = until(settled)
    assert stacks.missing == {4: "lost"}
    lines = str(stacks).splitlines()
    assert [line for line in lines if not line.startswith(" ")] == [
        "rank 4: no stacks: lost",
        "rank 2, main thread:",
        "ranks 0-1,3, main thread:",
    ]
    file, number, _ = stacks.groups[-1].frames[-1]
    assert lines[-1] == f"  {PROGRAMS / 'rank.py'}:{number} in wait_in_a_collective"
    with open(file) as source:
        assert source.readlines()[number - 1].strip() == "signal.pause()"


def test_hung_handler_is_shown(new_job, hang):
    controller, workers = new_job(2)
    workers[1].on("hang")(hang)
    controller.call("hang", ranks=[1], timeout=0.01)
    assert hang.entered.wait(WAIT_LIMIT)
    groups = controller.stacks(ranks=[1], timeout=WAIT_LIMIT).groups
    (hung,) = [group for group in groups if group.thread.startswith("rankcall")]
    assert (hung.ranks, hung.main) == ([1], False)
    assert hang.__name__ in [frame.function for frame in hung.frames]


@pytest.mark.parametrize(
    "answer",
    [b"", b"\xff", b"7", b"[{}]", b'[{"main": 1, "name": 2, "frames": [[1]]}]', b"[" * 100_000],
    ids=len,
)
def test_answer_of_another_kind_of_worker(new_job, answer):
    controller, workers = new_job(2)
    workers[1].on("dump_stacks")(lambda _: answer)
    stacks = controller.stacks(timeout=WAIT_LIMIT)
    assert stacks.missing == {1: "its answer is not a list of Python stacks"}
    assert stacks.groups[0].ranks == [0]


def test_a_dump_does_not_deadlock_with_the_garbage_collector():
    program = """
import gc, threading
from rankcall import _stacks
for _ in range(100):  # Listing their frames makes enough objects to start a collection.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
gc.collect()
cycle = [threading.local()]
cycle.append(cycle)
del cycle
gc.set_threshold(50)
_stacks.dump(())
"""
    subprocess.run([sys.executable, "-c", program], timeout=WAIT_LIMIT, check=True)
