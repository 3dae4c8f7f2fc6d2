"""The example under torchrun, held bit for bit to a run that nothing interrupted."""

import os
import re
import signal
from pathlib import Path

import pytest
from jobs import RANKS, Job
from processes import agents, controllers, descendants, end_descendants, kill_at_once, until

from manual import blocks

TLS_FILES = Path(__file__).parents[2] / "engine/mtls/testdata/openssl"
LOG_LINE = re.compile(r"rankcall(\.torch| controller \d+)?: ")

STEPS, EARLY = 100, 5
# The job hangs this many steps into an attempt, so it cannot finish before a slow test reacts.
HANG_LATER = ("hang", RANKS, 25)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    home = tmp_path_factory.mktemp("reference")
    job = Job(home / "launch", home / "checkpoints", STEPS, logging=True)
    try:
        assert job.finish() == [0], job.output
        until(lambda: not agents(), "the agent to end with the job")
    finally:
        end_descendants()
    return job


@pytest.fixture
def torchrun(tmp_path, reference):
    """Launches the job, always with the same checkpoint directory."""
    jobs = []

    def start(*faults, **settings):
        home = tmp_path / f"launch-{len(jobs)}"
        jobs.append(Job(home, tmp_path / "checkpoints", STEPS, faults=faults, **settings))
        return jobs[-1]

    yield start
    if jobs:
        print(jobs[-1].output)


@pytest.fixture
def state_at(reference):
    """What a checkpoint of that step must hold."""
    return lambda step: (step, reference.journal("state", step=step)[0].digest)


def resumed_steps(job, attempt=0):
    return [entry.step for entry in job.journal("resumed", attempt=attempt)]


def test_a_normal_end_is_silent_and_saves_only_what_was_asked(reference):
    assert not LOG_LINE.search(reference.output)
    assert sorted(os.listdir(reference.checkpoints)) == [".rankcall", f"step-{STEPS:09}.pt"]
    assert not (reference.checkpoints / ".rankcall/agents.log").read_text()
    assert float(reference.output.split("accuracy ")[1][:5]) > 0.6


def test_max_restarts_resumes_after_the_death_of_rank_0(torchrun, reference):
    job = torchrun(HANG_LATER, restarts=1)
    os.kill(job.await_entry("began", rank=0, step=EARLY).pid, signal.SIGKILL)
    assert job.finish() == [0]
    (step,) = set(resumed_steps(job, attempt=1))
    assert 0 <= job.last_completed([0]) - step <= 1
    assert job.weights == reference.weights
    (shown,) = blocks("docs/pytorch.md", "text")
    for line in shown.splitlines():  # Which sign of trouble comes first is a race.
        assert re.search(re.sub(r"\d+", r"\\d+", re.split("; |from ", line)[0]), job.output)


def test_a_hung_main_thread_is_saved_and_shown(torchrun, state_at):
    job = torchrun(("hang", [0], EARLY), options={"stall_limit": 8})
    assert job.finish() == [1]
    assert job.saved() == state_at(EARLY)
    assert f"training stalled after step {EARLY}" in job.output
    assert "in hang_for_good" in job.output.split("rank 0, main thread:")[1].split("main thread:")[0]


def test_a_launcher_dies_whole_with_rank_0_its_controller_and_the_keeper(torchrun, reference, state_at):
    tls = (
        f"tlsCert: {TLS_FILES / 'good.pem'}; tlsCaPath: {TLS_FILES}; tlsCaFile: ca.pem; tlsPkPwd: secret;"
        f"tlsPk: {(TLS_FILES / 'good-pkcs8.key').read_text()}"
    )
    job = torchrun(HANG_LATER, launchers=2, options={"tls": tls, "save_every": EARLY})
    until(job.newest_file, "a checkpoint")
    launcher_tree = [job.launchers[0].pid, *descendants(job.launchers[0].pid)]
    assert sorted(pid in launcher_tree for pid in controllers()) == [False, True]
    kill_at_once(launcher_tree)
    assert job.finish() == [-signal.SIGKILL, 1]
    saved, _ = job.saved()
    assert job.saved() == state_at(saved)

    job = torchrun(launchers=2)
    assert job.finish() == [0, 0]
    assert resumed_steps(job) == [saved] * len(RANKS)
    assert job.weights == reference.weights


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_launcher_saves_although_it_ends_the_loaders(torchrun, state_at, number):
    job = torchrun(("outlive_loader", [1], EARLY))
    job.await_entry("awaits_loader_death")
    job.await_entry("began", rank=0, step=EARLY)
    for helper in *controllers(), *agents():
        assert os.getsid(helper) == helper
        os.kill(helper, number)  # A scheduler signals every process.
    job.launchers[0].send_signal(number)
    job.finish()
    assert job.saved() in (state_at(EARLY), state_at(EARLY + 1))
    assert f"got {number.name}" in job.output
    assert "[rank1]: Traceback" not in job.output
