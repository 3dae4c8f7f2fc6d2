"""Runs the Python in the manual and the README."""

import re
import socket

import pytest

from support import ROOT, blocks

MANUAL = (ROOT / "docs/python.md").read_text()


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
    (controller,) = blocks((ROOT / "README.md").read_text())
    for rank in range(4):
        run(WORKER, RANK=rank)
    assert "failed  2      OSError: disk full" in run(controller).output()
