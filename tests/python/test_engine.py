import json
import queue

import pytest

import rankcall
from rankcall import _lifetime
from support import WAIT_LIMIT, in_background, states, until


@pytest.fixture
def new_engine(cleanup):
    """`send` is also given the engine."""

    def make(world_size, send, **options):
        engine = rankcall.Engine(world_size, lambda message: send(engine, message), **options)
        return cleanup.enter_context(engine)

    return make


@pytest.fixture
def outbox():
    return queue.SimpleQueue()


def echo(engine, message):
    engine.reply(message.rank, message.serial, message.payload)


def test_messages_and_replies_from_another_thread(new_engine, outbox):
    engine = new_engine(3, lambda _, message: outbox.put(message))
    assert engine.report() is None
    call = in_background(engine.call, "save", b"step")
    messages = [outbox.get(timeout=WAIT_LIMIT) for _ in range(3)]
    serial = messages[0].serial
    assert messages == [rankcall.Message(rank, serial, "save", b"step") for rank in range(3)]
    assert (engine.report().name, engine.report().result) == ("save", "running")
    with pytest.raises(rankcall.BusyError):
        engine.call("other")

    assert engine.reply(0, serial, b"a\0b")
    assert engine.reply(1, serial, status=7)
    assert engine.reply(2, serial, error="disk full")
    report = call.result(WAIT_LIMIT)
    assert (report.name, report.result) == ("save", "failed")
    assert [(each.status, each.data, each.error) for each in report] == [
        (0, b"a\0b", ""),
        (7, b"", ""),
        (1, b"", "disk full"),
    ]


def test_payloads_and_ranks(new_engine):
    engine = new_engine(3, echo)
    assert {each.rank: each.data for each in engine.call("save", {2: b"c", 0: b"a"})} == {0: b"a", 2: b"c"}
    assert states(engine.call("save", ranks=[1])) == {1: "ok"}


def test_the_default_policy_is_isolate(new_engine):
    assert json.loads(new_engine(1, echo).call("save").to_json())["policy"] == "isolate"


def test_a_rank_with_a_new_link_is_sent_the_action_again(new_engine, outbox):
    engine = new_engine(1, lambda _, message: outbox.put(message))
    call = in_background(engine.call, "save", b"step")
    first = outbox.get(timeout=WAIT_LIMIT)
    engine.link_up(0)
    assert outbox.get(timeout=WAIT_LIMIT) == first
    assert engine.reply(0, first.serial)
    assert states(call.result(WAIT_LIMIT)) == {0: "ok"}


@pytest.mark.parametrize(("evidence", "grace"), [("certain", None), ("unknown", 0.01)])
def test_a_rank_whose_link_stays_down_is_lost(new_engine, outbox, evidence, grace):
    def send(engine, message):
        if not outbox.empty():
            raise ConnectionError
        outbox.put(message)
        engine.link_down(message.rank, evidence)

    engine = new_engine(1, send, link_grace=grace, timeout=10 * WAIT_LIMIT)
    assert states(in_background(engine.call, "save").result(WAIT_LIMIT)) == {0: "lost"}
    with pytest.raises(rankcall.ArgumentError, match="'likely'"):
        engine.link_down(0, True)


def test_large_world(new_engine):
    assert new_engine(5000, echo).call("save").counts["ok"] == 5000


def test_late_reply_is_not_taken_for_a_later_action(new_engine, outbox):
    engine = new_engine(1, lambda _, message: outbox.put(message))
    assert not engine.reply(0, 0)
    assert states(engine.call("first", timeout=0.02)) == {0: "silent"}
    late = outbox.get_nowait()
    assert not engine.reply(0, late.serial)

    call = in_background(engine.call, "second")
    current = outbox.get(timeout=WAIT_LIMIT)
    assert not engine.reply(0, late.serial, b"late")
    assert not engine.reply(0, current.serial + 2**16, b"the same in 16 bits")
    assert engine.reply(0, current.serial, b"in time")
    assert call.result(WAIT_LIMIT)[0].data == b"in time"


def test_silent_ranks_are_retried(new_engine):
    sent = []

    def send(engine, message):
        sent.append(message.rank)
        if message.rank == 0 or sent.count(1) == 3:
            echo(engine, message)

    report = new_engine(2, send, timeout=0.25).call("save", retries=2)
    assert [(each.state, each.sends) for each in report] == [("ok", 1), ("ok", 3)]


def test_without_reply_sent_is_ok(new_engine):
    assert states(new_engine(1, lambda *_: None).call("exit", reply=False)) == {0: "ok"}


def test_exception_refuses_only_that_message(new_engine, caplog):
    def send(engine, message):
        if message.rank == 1:
            raise ConnectionError("no route")
        echo(engine, message)

    report = new_engine(3, send, policy="isolate").call("save", timeout=0.5)
    assert states(report) == {0: "ok", 1: "refused", 2: "ok"}
    assert (report[0].sends, report[2].sends) == (1, 1)
    assert "rank 1: ConnectionError('no route')" in caplog.text


def test_confirmations(new_engine):
    def send(engine, message):
        engine.confirm(message.rank, message.serial, sent=message.rank == 0)

    report = new_engine(2, send, confirms=True).call("exit", reply=False, policy="isolate", timeout=0.5)
    assert states(report) == {0: "ok", 1: "undelivered"}


def test_lost_rank_is_not_awaited_until_it_is_back(new_engine, outbox):
    engine = new_engine(1, lambda _, message: outbox.put(message))
    call = in_background(engine.call, "save")
    outbox.get(timeout=WAIT_LIMIT)
    engine.declare_lost(0)
    assert states(call.result(WAIT_LIMIT)) == states(engine.call("save")) == {0: "lost"}
    assert outbox.empty()
    engine.declare_back(0)
    assert engine.call("save", reply=False).ok


@pytest.mark.parametrize("end", [rankcall.Engine.cancel, rankcall.Engine.close])
def test_another_thread_ends_the_action(new_engine, outbox, end):
    engine = new_engine(1, lambda _, message: outbox.put(message))
    call = in_background(engine.call, "save")
    outbox.get(timeout=WAIT_LIMIT)
    end(engine)
    assert call.result(WAIT_LIMIT).result == "cancelled"


@pytest.mark.parametrize("end", [rankcall.Engine.cancel, rankcall.Engine.close])
def test_send_ends_the_action(new_engine, end, caplog):
    for _ in range(20):
        report = new_engine(3, lambda engine, _: end(engine)).call("save")
        assert report.result == "cancelled"
    assert "cannot send" not in caplog.text


def test_cancel_spares_later_actions(new_engine):
    engine = new_engine(1, echo)
    for _ in range(3):
        engine.cancel()
        assert engine.call("save").ok


def test_send_cannot_start_an_action(new_engine, outbox):
    def send(engine, message):
        try:
            engine.call("inner")
        except rankcall.Error as error:
            outbox.put(error)
        echo(engine, message)

    assert new_engine(1, send).call("outer").ok
    assert isinstance(outbox.get_nowait(), rankcall.BusyError)


def test_close_does_not_wait_for_a_hung_send(new_engine, hang):
    engine = new_engine(1, lambda _, message: hang(message))
    call = in_background(engine.call, "save")
    assert hang.entered.wait(WAIT_LIMIT)
    engine.close()
    hang.release()
    assert call.result(WAIT_LIMIT).result == "cancelled"
    until(lambda: engine not in _lifetime._open)
