"""The example on 4 ranks under torchrun, held bit for bit to a run that nothing interrupted."""

import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import pytest
from jobs import RANKS, Job
from processes import controllers, descendants, end_descendants, kill_at_once, until

from manual import blocks

TLS_FILES = Path(__file__).parents[2] / "engine/mtls/testdata/openssl"
LOG_LINE = re.compile(r"rankcall(\.torch| controller \d+)?: ")

# The job hangs this many steps into an attempt, so it cannot finish before a slow test reacts.
STEP_LIMIT = 25
HANG_AT_STEP_LIMIT = ("hang", RANKS, STEP_LIMIT)
EARLY = 5


@pytest.fixture(scope="module")
def steps(pytestconfig):
    return STEP_LIMIT * (pytestconfig.getoption("kills") + 1)


@pytest.fixture(scope="module")
def reference(tmp_path_factory, steps):
    home = tmp_path_factory.mktemp("reference")
    job = Job(home / "launch", home / "checkpoints", steps, faults=[("save", RANKS, EARLY)], logging=True)
    try:
        assert job.finish() == [0], job.output
    finally:
        end_descendants()
    return job


@pytest.fixture
def launch(tmp_path, steps, reference):
    """Launches the job, always with the same checkpoint directory."""
    jobs = []

    def start(*faults, **settings):
        home = tmp_path / f"launch-{len(jobs)}"
        jobs.append(Job(home, tmp_path / "checkpoints", steps, faults=faults, **settings))
        return jobs[-1]

    yield start
    if jobs:
        print(jobs[-1].output)


@pytest.fixture
def state_at(reference):
    """What a checkpoint of that step must hold."""
    return lambda step: (step, reference.journal("state", step=step)[0].digest)


def others(*ranks):
    return [rank for rank in RANKS if rank not in ranks]


def kill(job, rank, step=EARLY):
    os.kill(job.await_entry("began", rank=rank, step=step).pid, signal.SIGKILL)


def resumed_steps(job, attempt=0):
    return [entry.step for entry in job.journal("resumed", attempt=attempt)]


def test_a_normal_end_is_silent_and_saves_only_what_was_asked(reference, steps):
    assert not LOG_LINE.search(reference.output)
    assert sorted(os.listdir(reference.checkpoints)) == [f"step-{step:09}.pt" for step in (EARLY, steps)]
    assert float(reference.output.split("accuracy ")[1][:5]) > 0.6


def test_kills_at_random_moments_cost_at_most_one_step_each(launch, reference, state_at, pytestconfig):
    chance = random.Random(pytestconfig.getoption("seed"))
    victims = chance.sample(RANKS, len(RANKS))
    saved = 0
    for attempt in range(pytestconfig.getoption("kills")):
        victim, job = victims[attempt % len(victims)], launch(HANG_AT_STEP_LIMIT)
        pid = job.await_entry("began", rank=victim, step=saved + chance.randint(2, 10)).pid
        time.sleep(chance.uniform(0, 0.05))
        killed_at = time.time()
        os.kill(pid, signal.SIGKILL)
        assert job.finish() == [1]

        assert resumed_steps(job) == [saved] * len(RANKS)
        saved = job.last_completed(others(victim))
        assert job.saved() == state_at(saved)
        assert job.last_completed() - saved <= 1
        assert len(job.writers()) == 1
        delay = job.newest_file().stat().st_ctime - killed_at
        print(f"killed rank {victim}: step {saved} was in place after {delay * 1000:.0f} ms")

    job = launch()
    assert job.finish() == [0]
    assert resumed_steps(job) == [saved] * len(RANKS)
    assert job.weights == reference.weights
    assert job.saved() == reference.saved()


def test_max_restarts_resumes_after_the_death_of_rank_0(launch, reference):
    job = launch(HANG_AT_STEP_LIMIT, restarts=1)
    kill(job, 0)
    assert job.finish() == [0]
    assert resumed_steps(job, attempt=1) == [job.last_completed(others(0))] * len(RANKS)
    assert job.weights == reference.weights


def test_a_hung_main_thread_is_saved_and_shown(launch, state_at):
    job = launch(("hang", [0], EARLY), options={"stall_limit": 8})
    assert job.finish() == [1]
    assert job.saved() == state_at(EARLY)
    assert job.writers() == [0]
    assert f"training stalled after step {EARLY}" in job.output
    assert "in hang_for_good" in job.output.split("rank 0, main thread:")[1].split("main thread:")[0]


def test_a_silent_rank_leaves_the_survivors_in_a_collective(launch, state_at):
    job = launch(("hang", [0], EARLY))
    frozen = job.await_entry("hangs").pid
    for rank in others(0):
        job.await_entry("began", rank=rank, step=EARLY)
    os.kill(frozen, signal.SIGSTOP)
    until(lambda: "exitcode: 75" in job.output or "closing signal" in job.output, "a survivor to exit")
    assert job.saved() == state_at(EARLY)
    assert "rank 0 was lost" in job.output
    os.kill(frozen, signal.SIGKILL)  # It would take torchrun 30 s.
    assert job.finish() == [1]


def test_a_launcher_dies_whole_with_rank_0_and_its_controller(launch, reference, state_at):
    tls = (
        f"tlsCert: {TLS_FILES / 'good.pem'}; tlsCaPath: {TLS_FILES}; tlsCaFile: ca.pem; tlsPkPwd: secret;"
        f"tlsPk: {(TLS_FILES / 'good-pkcs8.key').read_text()}"
    )
    job = launch(HANG_AT_STEP_LIMIT, launchers=2, options={"tls": tls})
    job.await_entry("began", rank=0, step=EARLY)
    launcher_tree = [job.launchers[0].pid, *descendants(job.launchers[0].pid)]
    assert sorted(pid in launcher_tree for pid in controllers()) == [False, True]
    kill_at_once(launcher_tree)
    assert job.finish() == [-signal.SIGKILL, 1]
    saved = job.last_completed([2, 3])
    assert job.saved() == state_at(saved)
    assert len(job.writers()) == 1

    job = launch(launchers=2, logging=True)
    assert job.finish() == [0, 0]
    assert resumed_steps(job) == [saved] * len(RANKS)
    assert job.weights == reference.weights
    assert not LOG_LINE.search(job.output)


def test_preemption_lets_an_update_finish_and_saves_the_newest_step(launch, state_at):
    job = launch(("outlive_loader_in_update", [2], EARLY), ("hang_before_update", others(2), EARLY))
    ahead = job.await_entry("awaits_loader_death").pid
    (controller,) = controllers()
    assert os.getsid(controller) == controller != os.getsid(ahead)
    os.kill(controller, signal.SIGTERM)  # A scheduler signals every process.
    job.launchers[0].terminate()
    job.finish()
    assert job.saved() == state_at(EARLY + 1)
    assert job.writers() == [2]
    assert "got SIGTERM" in job.output
    assert "[rank2]: Traceback" not in job.output


def test_an_interrupted_update_is_not_saved(launch, state_at):
    job = launch(("tear_update", [0], EARLY), ("hang_before_update", others(0), EARLY))
    assert job.finish() == [1]
    assert job.saved() == state_at(EARLY)
    assert "rank 0 raised MemoryError: half way" in job.output


def test_another_rank_takes_over_from_a_dead_writer_and_the_rest_wait_for_it(launch, state_at):
    job = launch(("hang", [3], EARLY), ("die_writing", [0], 0), ("write_slowly", [1], 0))
    for rank in others(3):
        job.await_entry("began", rank=rank, step=EARLY)
    kill(job, 3)
    assert job.finish() == [1]
    assert job.saved() == state_at(EARLY)
    assert job.writers() == [0, 1]
    (shown,) = blocks("docs/pytorch.md", "text")
    assert shown.rpartition(": ")[0] in job.output  # Which sign comes first is a race.
    events = [entry.event for entry in job.journal()]
    assert "leaves" not in events[: events.index("wrote")]


def test_the_death_of_every_writer_leaves_the_previous_checkpoint_whole(
    launch, reference, state_at, tmp_path
):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(reference.checkpoints / f"step-{EARLY:09}.pt", tmp_path / "checkpoints")
    job = launch(HANG_AT_STEP_LIMIT, ("die_writing", RANKS, 0))
    kill(job, 1, step=2 * EARLY)
    assert job.finish() == [1]
    assert sorted(job.writers()) == others(1)
    assert job.saved() == state_at(EARLY)


def test_survivors_save_even_without_their_controller(launch, state_at):
    job = launch(HANG_AT_STEP_LIMIT)
    victim = job.await_entry("began", rank=0, step=EARLY).pid
    (controller,) = controllers()
    kill_at_once([victim, controller])
    assert job.finish() == [1]
    assert job.saved() == state_at(job.last_completed(others(0)))
    assert "hears no controller" in job.output
