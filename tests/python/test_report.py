import base64
import json
import pickle
import random

import pytest

import rankcall
from rankcall import _report_reader


def run(world_size, answer, lost=(), name="save"):
    """The report of an action in which `answer` gives the arguments of each rank's reply."""

    def send(message):
        engine.reply(message.rank, message.serial, **answer(message.rank))

    with rankcall.Engine(world_size, send, policy="isolate") as engine:
        for rank in lost:
            engine.declare_lost(rank)
        return engine.call(name)


@pytest.fixture(scope="module")
def mixed():
    answers = {0: {"data": b"\xff\0"}, 3: {"error": "disk full"}, 4: {"error": "disk full"}, 9: {"status": 5}}
    return run(1000, lambda rank: answers.get(rank, {}), lost=[999])


def test_reads_like_a_collection(mixed):
    assert (len(mixed), 999 in mixed, 1000 in mixed) == (1000, True, False)
    assert mixed[999] == rankcall.RankReport(999, "lost", None, 0, None, b"", "", False, False)
    assert mixed[0].data == b"\xff\0" and 0 <= mixed[0].reply_time <= mixed.elapsed
    assert mixed.ranks("lost", "failed") == [3, 4, 9, 999]
    assert mixed.ranks() == [each.rank for each in mixed] == list(range(1000))
    assert {state: count for state, count in mixed.counts.items() if count} == dict(ok=996, failed=3, lost=1)
    with pytest.raises(KeyError):
        mixed[1000]
    with pytest.raises(rankcall.ArgumentError, match="not one of the states"):
        mixed.ranks("dead")


def test_table(mixed):
    heading, *rows = str(mixed).splitlines()
    assert heading.startswith("save: failed after ")
    assert rows == [
        "  state   ranks           error",
        "  ok      0-2,5-8,10-998",
        "  failed  3-4             disk full",
        "  failed  9               status 5",
        "  lost    999",
    ]
    assert repr(mixed) == "<Report 'save' failed: 996 ok, 3 failed, 1 lost>"


def test_table_stays_short_and_shows_every_state():
    report = run(1000, lambda rank: {"error": f"{rank} " * 999} if rank % 2 else {}, lost=[999])
    lines = str(report).splitlines()
    assert len(lines) <= 15 and max(map(len, lines)) < 300
    assert lines[2].split(maxsplit=1) == ["ok", "0,2,4,6,8,10,12,14 and 492 more"]
    assert lines[-2].split() == ["lost", "999"]
    assert lines[-1] == "  and 489 other errors"


def test_table_keeps_control_characters_off_the_terminal():
    table = str(run(1, lambda _: {"error": "two\nlines \x1b[2J"}, name="a\rb"))
    assert table.startswith("a\\rb: ") and table.endswith("two\\nlines \\x1b[2J")


def test_check(mixed):
    good = run(1, lambda _: {})
    assert good and good.check() is good
    assert not mixed
    with pytest.raises(rankcall.ActionFailed, match="disk full") as raised:
        mixed.check()
    assert raised.value.report is mixed


def test_json_makes_the_same_report(mixed):
    assert list(rankcall.Report(mixed.to_json())) == list(mixed)


def test_reports_and_errors_cross_processes(mixed):
    failed, missing = pickle.loads(
        pickle.dumps([rankcall.ActionFailed(mixed), rankcall.MissingRanks("missing", [1, 2])])
    )
    assert list(failed.report) == list(mixed)
    assert (str(missing), missing.ranks) == ("missing", [1, 2])


BATCH = _report_reader._USUAL_SIZE


@pytest.mark.parametrize(
    "sizes",
    [
        [0, 0],
        [0, 3, 0, 1],
        [BATCH - 1, 1],
        [BATCH, 1],
        [0, BATCH + 1, 0, 0, 5, BATCH - 5, 1, 3 * BATCH, 0],
        [9 << 20, 7, 9 << 20],
        [100] * 5000,
    ],
    ids=lambda sizes: f"{len(sizes)}-ranks-{sum(sizes)}-bytes",
)
def test_each_rank_gets_its_own_data(sizes):
    replies = [random.Random(rank).randbytes(size) for rank, size in enumerate(sizes)]
    report = run(len(sizes), lambda rank: {"data": replies[rank]})
    unread = pickle.dumps(report)
    for copy in report, pickle.loads(unread), rankcall.Report(report.to_json()):
        assert [rank.data for rank in copy] == replies
        assert {type(rank.data) for rank in copy} == {bytes}
        entries = json.loads(copy.to_json())["ranks"]
        assert [base64.b64decode(entry.get("data", "")) for entry in entries] == replies
        assert not any("data_size" in entry for entry in entries)


def test_an_engine_keeps_its_data_when_a_report_takes_it():
    reply = b"x" * (9 << 20)
    with rankcall.Engine(1, lambda message: engine.reply(0, message.serial, reply)) as engine:
        assert engine.call("state")[0].data == engine.report()[0].data == engine.report()[0].data == reply


def test_many_ranks_share_a_call_of_the_library(monkeypatch):
    calls, invoke = [], _report_reader.invoke
    monkeypatch.setattr(_report_reader, "invoke", lambda *all: calls.append(all[0]) or invoke(*all))
    assert len(run(5000, lambda _: {"data": bytes(100)})) == 5000
    assert calls == ["report_take_data"] * 2
