"""Runs the examples of the README, python.md, failover.md and report.md."""

import json
import re
import socket

import pytest

import rankcall
from manual import blocks

MANUAL = "docs/python.md"


def without_times(output):
    return re.sub(r"[\d.]+ ms", "", output)


CONTROLLER, WORKER, ENGINE = blocks(MANUAL)
(JOB_OUTPUT,) = blocks(MANUAL, "text")


@pytest.fixture
def run(python, cleanup):
    """Runs an example on a port of its own, which a socket that never listens keeps from other programs."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    return lambda source, **variables: python("-c", source.replace(":29600", f":{port}"), **variables)


def test_job(run):
    workers = [run(WORKER, RANK=rank) for rank in range(4)]
    assert without_times(run(CONTROLLER).output()) == without_times(JOB_OUTPUT)
    assert [worker.output() for worker in workers] == [""] * 4


def test_engine(run):
    assert run(ENGINE).output() == ENGINE.rpartition("# ")[2]


def test_readme(run):
    (controller,) = blocks("README.md")
    for rank in range(4):
        run(WORKER, RANK=rank)
    assert "failed  2      OSError: disk full" in run(controller).output()


def test_standby(run):
    (example,) = blocks("docs/failover.md")
    assert run(example).output() == example.rpartition("# ")[2]


def test_report():
    def send(message):
        answer = [{"data": b"\xff\0"}, {"status": 3, "error": "disk full"}][message.rank]
        engine.reply(message.rank, message.serial, **answer)

    def parse(report):
        return json.loads(re.sub(r'("(elapsed|reply)_ms":) ?[\d.]+', r"\1 0", report))

    (shown,) = blocks("docs/report.md", "json")
    with rankcall.Engine(3, send, policy="isolate") as engine:
        engine.declare_lost(2)
        assert parse(engine.call("checkpoint").to_json()) == parse(shown)
