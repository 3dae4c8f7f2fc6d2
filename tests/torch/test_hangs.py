"""Finding a rank that hangs, showing where, and ending it. Go's tests have the timing, on fake time."""

import ctypes
import json
import math
import os
import pickle
import re
import secrets
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, call

import pytest
import torch
import torch.distributed as dist
from processes import WAIT_LIMIT, controllers, until

import rankcall
from manual import blocks
from rankcall.torch import Guard, _blame, _controller, _ending, _guard, _links, _stopped_ranks
from rankcall.torch._commands import ConsoleSettings
from rankcall.torch._directory import Directory
from rankcall.torch._explain import explain
from rankcall.torch._helper_process import HelperProcess
from rankcall.torch._progress import Progress
from rankcall.torch._relay_link import Reporter

HUNG = 3
AT_HANG = {"attempt": 7, "at": {"loop": 1, "step": HUNG}}


def hold_the_gil():
    mutex = ctypes.create_string_buffer(64)
    while True:
        ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def holds_the_gil(process):
    """Its main thread sleeps for good, as opposed to waiting for the GIL, which it does in short naps."""

    def switches():
        return re.findall(r".*ctxt_switches.*", Path(f"/proc/{process.pid}/status").read_text())

    before = switches()
    time.sleep(0.2)
    return switches() == before and _stopped_ranks._stat(process.pid)[0] == "S"


def new_guard(directory, reporter=None, **options):
    _guard.PARK_TIMEOUT = 0.1
    real_open = _links.Links.open
    _links.Links.open = lambda links, *arguments: real_open(links, *arguments[:4], reporter, *arguments[5:])
    return Guard(directory, {"model": torch.nn.Linear(1, 1)}, **options)


def last_rank_hangs(rank, directory, hang, limit=None, **options):
    """The others wait for it in a collective."""
    with new_guard(directory, **options) as guard:
        for step in guard.steps(HUNG + 1):
            dist.barrier()
            if step == HUNG and rank.number == dist.get_world_size() - 1:
                with guard.phase("evaluation", limit=limit):
                    rank.note("hangs")
                    hang()
            dist.barrier()


@pytest.fixture
def supervisor():
    address = f"\0rankcall-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()

        def reports():
            """All that have come."""
            listener.setblocking(False)
            found = []
            while True:
                try:
                    link, _ = listener.accept()
                except BlockingIOError:
                    return found
                with link, link.makefile() as stream:
                    (line,) = stream
                    assert line.endswith("\n")
                    found.append(json.loads(line)["report"])

        yield SimpleNamespace(reporter=Reporter(address, 7, 1), reports=reports)


def finish(job):
    statuses = job.wait()
    until(lambda: not controllers(), "the controller to end")
    return statuses


def is_saved(directory):
    return (directory / f"step-{HUNG:09}.pt").exists()


# ---- Whole jobs ----


def test_a_rank_that_holds_the_gil_is_shown_first_blamed_and_killed(launch, tmp_path, supervisor):
    job = launch(2, last_rank_hangs, tmp_path, hold_the_gil, limit=0.5, reporter=supervisor.reporter)
    assert finish(job) == [75, -signal.SIGKILL]
    assert is_saved(tmp_path)
    first, second = job.output.split("main thread:\n")[:2]
    assert first.endswith("rank 1, ") and "in hold_the_gil\nrank 0, " in second
    (shown,) = blocks("docs/hangs.md", "text")
    line = hold_the_gil.__code__.co_firstlineno + 3
    cause = shown.strip().replace("train.py:31", f"test_hangs.py:{line}")
    assert f"the first sign of trouble: {cause}\n" in job.output
    assert supervisor.reports() == [{"kind": "stalled", "rank": 1, "cause": cause, **AT_HANG}]


def test_sigterm_ends_a_job_with_a_rank_that_holds_the_gil(launch, tmp_path, supervisor):
    job = launch(2, last_rank_hangs, tmp_path, hold_the_gil, reporter=supervisor.reporter)
    job.await_entry("hangs")
    until(lambda: holds_the_gil(job.processes[1]), "the hang")
    job.signal(signal.SIGTERM)
    assert finish(job) == [75, -signal.SIGKILL]
    assert is_saved(tmp_path) and "killed rank 1, which did not answer" in job.output
    assert supervisor.reports() == []


def stop_itself():
    os.kill(os.getpid(), signal.SIGSTOP)


def test_a_stopped_rank_is_reported_and_killed(launch, tmp_path, supervisor):
    job = launch(2, last_rank_hangs, tmp_path, stop_itself, heartbeat_timeout=2, reporter=supervisor.reporter)
    assert finish(job) == [75, -signal.SIGKILL]
    assert is_saved(tmp_path)
    assert supervisor.reports() == [
        {"kind": "silent", "rank": 1, "cause": "rank 1 was lost (no heartbeat for 2s)", **AT_HANG}
    ]


def test_without_its_controller_a_survivor_kills_a_stopped_rank(launch, tmp_path):
    job = launch(2, last_rank_hangs, tmp_path, stop_itself, heartbeat_timeout=WAIT_LIMIT)
    until(lambda: _stopped_ranks._stat(job.processes[1].pid)[0] == "T", "the stop")
    os.kill(*controllers(), signal.SIGKILL)
    job.signal(signal.SIGTERM)
    assert job.wait() == [75, -signal.SIGKILL]
    assert is_saved(tmp_path)


def await_release(fifo):
    os.close(os.open(fifo, os.O_RDONLY))


def slow_once(rank, directory, fifo):
    _links.OVERDUE_AFTER = 0.5
    with new_guard(directory) as guard:
        for step in guard.steps(10):
            if (step, rank.number) == (8, 1):
                await_release(fifo)
            dist.barrier()
    rank.note("result", digest=guard.step)


def test_an_overdue_step_is_shown_and_the_job_goes_on(launch, tmp_path):
    os.mkfifo(fifo := tmp_path / "release")
    job = launch(2, slow_once, tmp_path, fifo)
    until(lambda: "after step 8; rank 1 is the odd one, in await_release" in job.output, "the warning")
    fifo.write_bytes(b"")
    assert job.results() == [10, 10]
    assert re.search(r"a step is overdue, with no progress for [\d.]+m?s after step 8", job.output)
    assert "in await_release\nrank 0, main thread:" in job.output
    assert "rankcall-guard" not in job.output


def test_the_manuals_phase(tmp_path, monkeypatch, process_group):
    monkeypatch.chdir(tmp_path)
    sent, real = [], rankcall.Worker.set_progress

    def record(worker, step, phase="", *, limit=None):
        sent.append((step, phase, limit))
        real(worker, step, phase, limit=limit)

    monkeypatch.setattr(rankcall.Worker, "set_progress", record)
    during = []
    names = {"Guard": Guard, "state": {"model": torch.nn.Linear(1, 1)}, "rank": 0, "train": lambda _: None}
    (example,) = blocks("docs/hangs.md")
    exec(example, {**names, "evaluate": lambda: during.append(sent[-1])})
    assert during == [(step, "evaluation", 1800) for step in (99, 199, 299)]
    assert sent[-2:] == [(299, "", None), (300, "", None)]


# ---- With the test as the controller ----


@pytest.fixture
def controller(monkeypatch):
    monkeypatch.setattr(_ending, "ROUND_TIMEOUT", 0.2)
    monkeypatch.setattr(_ending, "SILENCE_TIMEOUT", 0.2)
    with rankcall.Controller(1, "127.0.0.1:0", heartbeat_timeout=WAIT_LIMIT) as controller:
        yield controller


def under(rank, address, function, *arguments, **options):
    _links.HelperProcess = lambda *_: Mock(read_address=lambda: address)
    function(rank, *arguments, **options)


def test_if_every_rank_holds_the_gil_they_are_killed_and_the_agent_writes(launch, tmp_path, controller):
    job = launch(1, under, controller.address, last_rank_hangs, tmp_path, hold_the_gil)
    job.await_entry("hangs")
    until(lambda: holds_the_gil(job.processes[0]), "the hang")
    _ending.end_job(controller, "a test", {})
    assert job.wait() == [-signal.SIGKILL]
    until(lambda: is_saved(tmp_path), "the agent's checkpoint")


def save_holding_the_gil(rank, directory, fifo):
    def save(checkpoint, path):
        rank.note("writes")
        ctypes.PyDLL(None).open(bytes(fifo), os.O_RDONLY)
        torch.save(checkpoint, path)

    with new_guard(directory, save=save) as guard:
        for _ in guard.steps(HUNG):
            pass
        guard.save()
        rank.note("hangs")
        hold_the_gil()


def test_a_rank_is_not_killed_until_it_has_written(launch, tmp_path, controller):
    os.mkfifo(fifo := tmp_path / "release")
    job = launch(1, under, controller.address, save_holding_the_gil, tmp_path, fifo)
    job.await_entry("writes")
    assert not _ending._kill(controller, [0])
    assert job.processes[0].is_alive()
    fifo.write_bytes(b"")
    job.await_entry("hangs")
    until(lambda: _ending._kill(controller, [0]), "the kill")
    assert job.wait() == [-signal.SIGKILL] and is_saved(tmp_path)


def test_a_job_whose_ranks_are_all_stopped_is_left_alone(launch, tmp_path):
    with rankcall.Controller(1, "127.0.0.1:0", heartbeat_timeout=1) as controller:
        job = launch(1, under, controller.address, last_rank_hangs, tmp_path, stop_itself)
        pid = job.await_entry("hangs").pid
        until(lambda: _stopped_ranks._stat(pid)[0] == "T", "the stop")
        until(lambda: controller.status()["ranks"][0]["state"] == "lost", "the loss")
        _ending.end_job(controller, "a test", {0: process_of(pid)})
        os.kill(pid, signal.SIGCONT)
        assert job.wait() == [0]


# ---- The controller's process ----


@pytest.mark.parametrize("joined", [None, 0, 1, 2])
def test_a_controller_ends_silently_once_its_ranks_are_gone(tmp_path, joined):
    """None is for a rank that dies before it has sent the settings."""
    with (tmp_path / "errors").open("wb") as errors, ExitStack() as workers:
        helper = HelperProcess("controller", {}, errors)
        if joined is not None:
            directory = Directory(tmp_path, None)
            console = ConsoleSettings(tmp_path, directory.claim(), False, None)
            arguments = {"world_size": 2, "listen": "127.0.0.1:0"}
            helper.send(pickle.dumps(_controller.Settings(arguments, {}, None, console, True)))
            address = helper.read_address()
            for rank in range(joined):
                workers.enter_context(rankcall.Worker(rank, address)).start().wait_joined(WAIT_LIMIT)
    if not joined:
        helper.close()
    assert helper._process.wait(WAIT_LIMIT) == 0
    assert (tmp_path / "errors").read_text() == ""


def test_a_supervisor_that_is_gone_is_ignored():
    trouble = rankcall.Event("lost", 1, "no heartbeat for 5s", 0, (), 0)
    cause = explain(
        Mock(status=lambda: {"ranks": [{"step": 3, "still_ms": 0}] * 2}),
        trouble,
        Reporter(f"@rankcall-test-{secrets.token_hex(8)}", 0, 1),
    )
    assert cause == ("silent", "rank 1 was lost (no heartbeat for 5s)")


def test_a_broken_link_is_not_reported_to_the_supervisor(supervisor):
    trouble = rankcall.Event("lost", 1, "the peer closed the connection", 0, (), 0)
    explain(Mock(), trouble, supervisor.reporter)
    assert supervisor.reports() == []


# ---- The parts ----


def process_of(pid):
    return _stopped_ranks.this_process()._replace(pid=pid, started=_stopped_ranks._stat(pid)[1])


def test_only_the_very_process_is_killed_and_only_while_it_is_stopped():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process = process_of(child.pid)
        assert _stopped_ranks.kill_stopped({1: process}) == []
        child.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, child.pid, os.WSTOPPED)
        earlier_holder = process._replace(started="1")
        elsewhere = process._replace(namespace="another")
        ranks = _stopped_ranks.neighbours([earlier_holder, elsewhere, None, process], process)
        assert _stopped_ranks.kill_stopped(ranks) == [3]
        assert child.wait(WAIT_LIMIT) == -signal.SIGKILL
    assert _stopped_ranks.kill_stopped(ranks) == []


LOADING, ELSEWHERE = ("/job/train.py", 31, "load"), ("/job/train.py", 40, "log")
WAITING = "/lib/torch/distributed/distributed_c10d.py", 7, "all_reduce"


@pytest.mark.parametrize(
    "places, signalled, clause",
    [
        ([WAITING, LOADING], [], "rank 1 is the odd one, in load (train.py:31)"),
        ([LOADING, WAITING, LOADING], [], "rank 1 is the odd one, in all_reduce (distributed_c10d.py:7)"),
        ([WAITING, LOADING, LOADING], [1, 2], "ranks 1-2 are the odd ones, in load (train.py:31)"),
        ([WAITING, LOADING], [0, 1], "rank 1 is the odd one, in load (train.py:31)"),
        (
            [WAITING, LOADING, ELSEWHERE],
            [],
            "ranks 1-2 are the odd ones, in load (train.py:31) and elsewhere",
        ),
        ([WAITING, None], [], "rank 1 is the odd one, with no stack to show"),
        ([WAITING, ("a\nb", 1, "\x1b")], [], r"rank 1 is the odd one, in \x1b (a\nb:1)"),
        ([LOADING, ELSEWHERE], [], ""),
        ([LOADING, LOADING], [], ""),
        ([None, None], [], ""),
    ],
)
def test_blame(places, signalled, clause):
    ranks_at = {place: [rank for rank, each in enumerate(places) if each == place] for place in places}
    stacks = SimpleNamespace(
        missing=dict.fromkeys(ranks_at.pop(None, []), "silent"),
        signalled=set(signalled),
        groups=[
            rankcall.StackGroup(ranks, True, "", (rankcall.Frame(*at),)) for at, ranks in ranks_at.items()
        ],
    )
    assert _blame.blame(stacks)[1] == clause


def test_the_innermost_phase_counts_and_outlasts_steps():
    worker = Mock()
    progress = Progress([worker])
    with progress.phase("epoch", 5):
        progress.set_step(1)
        with pytest.raises(KeyError), progress.phase("evaluation", None):
            raise KeyError
    assert worker.set_progress.call_args_list == [
        call(0, "epoch", limit=5),
        call(1, "epoch", limit=5),
        call(1, "evaluation", limit=math.inf),
        call(1, "epoch", limit=5),
        call(1),
    ]


@pytest.mark.parametrize(
    "name, limit, text",
    [(7, 1, "a str"), ("", 1, "named"), ("x" * 256, 1, "255"), ("x", 0, "positive"), ("x", 1e7, "30 days")],
)
def test_a_bad_phase_is_refused_and_leaves_nothing(name, limit, text):
    with rankcall.Worker(0, "127.0.0.1:1") as worker:  # It is never started.
        progress = Progress([worker])
        with pytest.raises((TypeError, rankcall.ArgumentError), match=text), progress.phase(name, limit):
            pytest.fail("it has begun")
        assert not progress.is_in_phase
