import threading
import time

import pytest

import rankcall
from support import WAIT_LIMIT


@pytest.fixture
def join(cleanup):
    def start(rank, controllers, save):
        worker = cleanup.enter_context(rankcall.Worker(rank, ",".join(each.address for each in controllers)))
        worker.on("save")(save)
        worker.start()
        return worker

    return start


def test_a_standby_finishes_the_action(new_controller, join, hang):
    first, standby, runs = new_controller(2), new_controller(2), []

    def save(payload):
        runs.append(payload)
        hang(payload)
        return b"saved"

    join(0, [first, standby], save)
    victim = join(1, [first, standby], lambda _: b"before")
    first.wait_for_world(WAIT_LIMIT)
    with pytest.raises(rankcall.Timeout):
        standby.wait_for_command(0)
    interrupted = threading.Thread(target=first.call, args=("save", b"x"), kwargs={"id": "a"})
    interrupted.start()
    assert hang.entered.wait(WAIT_LIMIT)
    first.cancel()
    interrupted.join()
    victim.close()
    first.close()
    join(1, [standby], lambda _: b"after")

    standby.wait_for_command(WAIT_LIMIT)
    assert standby.recent() == [rankcall.Recent("a", "save", ok=[], failed=[], running=[0])]
    with pytest.raises(rankcall.ArgumentError, match="another payload"):
        standby.call("save", b"y", id="a")
    hang.release()
    report = standby.call("save", b"x", id="a")
    assert [(r.data, r.recalled, r.restarted) for r in report] == [
        (b"saved", True, False),
        (b"after", False, True),
    ]
    assert report.id == "a"
    assert str(report).endswith("restarted: 1")
    assert runs == [b"x"]
    assert standby.call("save").id is None


def test_the_older_controller_is_told(new_controller, join):
    older, newer = new_controller(2), new_controller(2)
    join(1, [newer], bytes).wait_joined(WAIT_LIMIT)
    join(0, [older, newer], bytes)
    assert older.next_event(WAIT_LIMIT).kind == "joined"
    older.call("save", ranks=[0], min_ranks=1).check()
    time.sleep(0.002)  # No worker has joined both controllers yet, so their clocks decide which is newer.
    newer.call("save", ranks=[1], min_ranks=1).check()

    while older.next_event(WAIT_LIMIT).kind != "superseded":
        pass
    with pytest.raises(rankcall.Superseded):
        older.call("save")
    newer.wait_for_world(WAIT_LIMIT)


@pytest.mark.parametrize(
    ("id", "error"), [("", rankcall.ArgumentError), ("x" * 256, rankcall.ArgumentError), (7, TypeError)]
)
def test_a_bad_id_is_refused(new_controller, id, error):
    with pytest.raises(error, match="id"):
        new_controller().call("save", id=id)


def test_a_minority_acts_only_if_the_caller_allows_it(new_controller, join):
    standby = new_controller(2)
    join(0, [standby, new_controller(2)], bytes).wait_joined(WAIT_LIMIT)
    with pytest.raises(rankcall.StateError, match="1 of 2, and the call needs 2"):
        standby.call("save", ranks=[0])
    assert standby.stacks().missing == {1: "lost"}
    assert standby.status()["role"] == "waiting"
    assert standby.call("save", ranks=[0], min_ranks=1).ok
