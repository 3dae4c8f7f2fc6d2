"""A rank's answers to orders, with a stand-in for the disk."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import WAIT_LIMIT, until

from rankcall.torch._replica import Replica
from rankcall.torch._rescue import Condition, Order, Outcome

WRITE = Order("cause", writer=0)


def settled(replica):
    until(lambda: replica.handle_order(WRITE).condition is not Condition.WRITING, "the write to end")
    return replica.status


def test_an_update_in_progress_finishes_unread_and_is_the_last():
    written = []
    replica = Replica(0, 7, written.append, WAIT_LIMIT)
    assert replica.begin_update()
    assert replica.handle_order(WRITE).condition is Condition.UPDATING
    replica.finish_update()
    assert not replica.begin_update()
    assert settled(replica) == (Condition.SAVED, 8, "")
    replica.handle_order(WRITE)
    assert written == [8]


def test_a_torn_rank_does_not_write_even_if_told_to():
    replica = Replica(0, 7, lambda _: None, WAIT_LIMIT)
    replica.begin_update()
    replica.abandon_update()
    assert replica.handle_order(WRITE).condition is Condition.TORN


def test_a_failed_write_says_why():
    def write(_):
        raise OSError("disk full")

    assert settled(Replica(0, 7, write, WAIT_LIMIT)) == (Condition.FAILED, 7, "OSError: disk full")


def test_a_write_that_hangs_is_given_up():
    release = threading.Event()
    status = settled(Replica(0, 7, lambda _: release.wait(), 0.05))
    release.set()
    assert status == (Condition.FAILED, 7, "its write took more than 0.05 s")


def test_a_writer_outstays_an_outcome_until_its_write_ends():
    release, outcome = threading.Event(), Outcome(7, "another rank saved")
    replica = Replica(0, 7, lambda _: release.wait(WAIT_LIMIT), WAIT_LIMIT)
    replica.handle_order(WRITE)
    with ThreadPoolExecutor() as pool:
        leaving = pool.submit(replica.await_outcome)
        replica.handle_order(Order("cause", outcome=outcome))
        left_early = leaving.done()
        release.set()
        assert not left_early and leaving.result() == outcome


@pytest.mark.parametrize("stopped_first", [False, True])
def test_a_rank_either_retires_or_stops(stopped_first):
    replica = Replica(0, 7, lambda _: None, WAIT_LIMIT)
    if stopped_first:
        assert replica.stop("first")
    assert replica.retire() is not stopped_first
    assert not replica.stop("second")
    assert replica.cause == ("first" if stopped_first else None)
