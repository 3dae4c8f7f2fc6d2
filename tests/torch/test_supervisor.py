"""A supervised job through each kind of failure, and to each kind of end."""

import importlib
import os
import shutil
import signal

import pytest
from processes import agents, end_descendants, kill_at_once, running, until
from supervisors import SupervisedJob, free_port

from rankcall.torch import CheckpointError, _directory

STEPS = 8
ALWAYS = list(range(10))


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    job = SupervisedJob(tmp_path_factory.mktemp("uninterrupted"), steps=STEPS)
    try:
        results = job.results()
        assert "rank" not in job.output
        return results
    finally:
        end_descendants()


@pytest.fixture
def supervise(tmp_path):
    jobs = []

    def start(*faults, **settings):
        jobs.append(SupervisedJob(tmp_path / "job", faults=faults, **{"steps": STEPS, **settings}))
        return jobs[-1]

    yield start
    print(jobs[-1].output)


def test_each_incident_gets_one_line_with_its_first_cause(supervise, uninterrupted):
    job = supervise(
        ("kill", 0, 1, [0]),
        ("crash", 1, 2, [1]),
        ("raise", 1, 3, [2]),
        ("raise", 1, "set-up", [3]),
        ("exit", 0, 5, [4]),
        ("stop", 1, 6, [5]),
        options={"heartbeat_timeout": 2},
    )
    assert job.results() == uninterrupted
    causes, outcomes = zip(*job.incidents)
    assert causes[:5] == (
        "rank 0 died of SIGKILL",
        "rank 1 died of SIGSEGV",
        "rank 1 raised ValueError: planted\\nerror",
        "rank 1 raised ValueError: planted\\nerror",
        "rank 0 exited with status 3",
    )
    (last,) = causes[5:]  # Its supervisor and the controller race to find it.
    assert last.startswith(("rank 1 was stopped", "rank 1 was lost (no heartbeat for 2s)"))
    assert outcomes[2] == "the restart failed too"
    resumed = job.journal("resumed", rank=0)[1:]
    assert [each.partition(" from")[0] for each in outcomes if each != outcomes[2]] == [
        f"resuming at step {entry.step}" if entry.step else "starting again at step 0" for entry in resumed
    ]
    assert all(struck - 1 <= entry.step <= struck for struck, entry in zip([1, 2, 3, 5, 6], resumed))
    assert job.output.count("Traceback") == job.output.count("in fail\n") == 2


@pytest.mark.parametrize("kind", ["hang", "hang with the GIL"])
def test_a_stall_shows_the_odd_rank_and_restarts(supervise, uninterrupted, kind):
    job = supervise((kind, 1, 3, [0]), options={"stall_limit": 3})
    assert job.results() == uninterrupted
    ((cause, _),) = job.incidents
    assert cause.startswith("training stalled after step 3") and "rank 1" in cause
    assert "in hang" in job.output


def test_a_restart_that_hangs_before_its_guard_is_restarted(supervise, uninterrupted):
    job = supervise(("kill", 0, 3, [0]), ("wait", 1, "set-up", [1]), options={"stall_limit": 2})
    assert job.results() == uninterrupted
    assert job.incidents[1][0].startswith("the job was not back in its Guard after")


def test_progress_is_seen_although_a_restart_skips_an_earlier_guard(supervise, uninterrupted):
    job = supervise(*(("kill", 1, 2 + attempt, [attempt]) for attempt in range(3)), warm_up=True)
    assert job.results() == uninterrupted
    assert len(job.incidents) == 3


@pytest.mark.parametrize("scheme", ["tcp", "file"])
def test_any_rendezvous_gives_a_fresh_store(supervise, uninterrupted, tmp_path, scheme):
    url = f"tcp://127.0.0.1:{free_port()}" if scheme == "tcp" else f"file://{tmp_path}/store"
    job = supervise(("kill", 0, 2, [0]), ("kill", 1, 4, [1]), init={"init_method": url})
    assert job.results() == uninterrupted
    assert len(job.incidents) == 2


def test_without_snapshots_it_goes_back_to_the_checkpoint(supervise, uninterrupted):
    job = supervise(("kill", 0, 6, [0]), options={"snapshots": False, "save_every": 4})
    assert job.results() == uninterrupted
    assert "resuming at step 4 from /" in job.output and " s and 2 steps\n" in job.output


@pytest.mark.parametrize(
    ("kind", "statuses", "cause"),
    [
        ("raise", [1, 1], "rank 1 raised ValueError: planted\\nerror"),
        ("crash", [1, -signal.SIGSEGV], "rank 1 died of SIGSEGV"),
    ],
)
def test_the_third_failure_at_one_place_ends_the_job(supervise, uninterrupted, kind, statuses, cause):
    job = supervise((kind, 1, 4, ALWAYS))
    assert job.finish() == statuses
    assert len(job.journal("struck")) == 3 and len(job.incidents) == 2
    assert f"the job stops: {cause}; the job has failed 3 times without getting further\n" in job.output
    assert job.checkpoints[-1] in (3, 4)
    assert supervise().results() == uninterrupted


def test_a_job_that_cannot_get_back_to_its_guard_is_saved_all_the_same(supervise):
    job = supervise(("raise", 0, 4, [0]), ("raise", 0, "set-up", ALWAYS[1:]))
    assert job.finish() == [1, 1]
    assert [outcome for _, outcome in job.incidents] == [
        "the restart failed too",
        "the restart was cut short",
    ]
    assert job.checkpoints in ([3], [4])


def test_a_disk_that_stays_full_ends_the_job(supervise):
    job = supervise(steps=None, options={"full_disk": True, "save_every": 3})
    assert job.wait() == [1, 1]
    assert len(job.incidents) == 2 and "the disk is full" in job.output.partition("the job stops")[2]


def test_an_exit_that_the_script_asks_for_is_not_retried(supervise):
    job = supervise(("sys.exit", 1, 4, ALWAYS))
    assert job.finish() == [1, 3]
    assert len(job.journal("struck")) == 1 and job.checkpoints in ([3], [4])


def test_a_restart_with_another_directory_is_refused(supervise):
    job = supervise(("raise", 1, 4, [0]), options={"directory": "checkpoints-{attempt}"})
    assert job.finish() == [1, 1]
    assert "give the Guard the same directory at every start" in job.output
    assert list(job.home.glob("checkpoints-0/step-*"))


def test_a_restart_keeps_its_directory_and_does_not_go_on_without_it(supervise, monkeypatch):
    job = supervise(("raise", 1, 4, [0]), ("wait", 0, "set-up", [1]))
    waiting = job.await_entry("struck", attempt=1).pid
    monkeypatch.setattr(_directory, "OWNER_TIMEOUT", 0)
    with pytest.raises(CheckpointError, match="another job is using"):
        _directory.Directory(job.home / "checkpoints", None).claim()
    shutil.rmtree(job.home / "checkpoints")
    os.kill(waiting, signal.SIGKILL)
    assert job.finish() == [1, 1]
    assert "was removed while the job ran" in job.output


def test_a_restart_frees_the_shared_memory_of_multiprocessing(supervise, uninterrupted):
    """The second attempt could not make its block if the first one's were left."""
    job = supervise(("leak", 1, 2, [0]), ("kill", 1, 3, [0]), ("leak", 1, 7, [1]))
    assert job.results() == uninterrupted
    assert len(job.incidents) == 1
    assert not os.path.exists(f"/dev/shm/rankcall-test-{job.supervisors[1].pid}")


def test_a_guard_that_cannot_start_leaves_nothing_behind(supervise):
    job = supervise(layout="fsdp", options={"save_every": 4})
    assert job.results()
    job = supervise(layout="pipeline")
    assert job.finish() == [1, 1] and "CheckpointError" in job.output
    assert len(job.journal("started")) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_preemption_saves_and_exits_with_75(supervise, number):
    job = supervise(steps=None)
    job.await_entry("completed", step=4)
    os.kill(job.supervisors[0].pid, number)
    assert job.finish() == [75, 75]
    (saved,) = job.checkpoints
    assert 0 <= job.journal("completed")[-1].step - saved <= 1 and not job.incidents
    assert f"the job stops: rank 0 got {number.name}\n" in job.output


def test_a_signal_that_the_script_handles_itself_does_not_end_the_restarts(supervise):
    job = supervise(steps=None, options={"signals": []}, prepare=[handle_sigint] * 2)
    victim = job.await_entry("completed", rank=0, step=4).pid
    os.kill(job.supervisors[0].pid, signal.SIGINT)
    until(lambda: "handled" in job.output, "the handler")
    os.kill(victim, signal.SIGKILL)
    job.await_entry("completed", attempt=1)
    os.kill(job.supervisors[0].pid, signal.SIGTERM)  # Nothing handles this one.
    assert job.finish()[0] == 75 and job.checkpoints


def handle_sigint():
    signal.signal(signal.SIGINT, lambda *_: print("handled", flush=True))


def test_a_frozen_relay_does_not_hold_up_a_preemption(supervise):
    job = supervise(steps=None, options={"heartbeat_timeout": 2}, prepare=[be_impatient] * 2)
    job.await_entry("completed", step=4)
    os.kill(*running("rankcall.torch._relay"), signal.SIGSTOP)
    os.kill(job.supervisors[0].pid, signal.SIGTERM)
    assert job.wait() == [75, 75] and job.checkpoints


def be_impatient():
    importlib.import_module("rankcall.torch._supervisor").RELAY_TIMEOUT = 0


def preempt_during_a_recovery(supervise, **options):
    job = supervise(("raise", 0, 4, [0]), ("wait", 0, "set-up", [1]), options=options)
    job.await_entry("struck", attempt=1)
    for supervisor in job.supervisors:
        os.kill(supervisor.pid, signal.SIGTERM)
    assert job.wait() == [75, 75]
    return job


def test_a_preemption_during_a_recovery_is_saved_before_the_supervisors_exit(supervise):
    job = preempt_during_a_recovery(supervise)
    assert job.checkpoints in ([3], [4])
    job.finish()


def test_a_snapshot_that_only_the_job_can_write_stays_in_memory(supervise, uninterrupted):
    job = preempt_during_a_recovery(supervise, own_save=True)
    assert not job.checkpoints and agents() and "stays in memory" in job.output
    job = supervise(options={"own_save": True})
    assert job.results() == uninterrupted
    assert "from memory" in job.output


@pytest.mark.parametrize("victims", [[0], [0, 1]])
def test_the_death_of_supervisors_ends_the_job_saved(supervise, victims):
    job = supervise(("wait", 1, 4, [0]))
    job.await_entry("struck")
    job.await_entry("completed", rank=0, step=4)
    kill_at_once([job.supervisors[rank].pid for rank in victims])
    assert job.finish() == [-signal.SIGKILL if rank in victims else 75 for rank in range(2)]
    assert job.checkpoints in ([3], [4])


def test_without_its_relay_a_job_stops_as_an_unsupervised_one_does(supervise):
    job = supervise(("wait", 1, 4, [0]))
    victim = job.await_entry("struck").pid
    kill_at_once(running("rankcall.torch._relay"))
    until(lambda: "relay has gone" in job.output, "the warning")
    os.kill(victim, signal.SIGKILL)
    assert job.wait()[1] == -signal.SIGKILL
    assert job.checkpoints in ([3], [4])


def test_a_dead_keeper_is_replaced(supervise, uninterrupted):
    job = supervise(("wait", 1, 4, [0]), options={"save_every": 2})
    victim = job.await_entry("struck").pid
    until(lambda: 2 in job.checkpoints, "a checkpoint")
    kill_at_once([*agents(), victim])
    assert job.results() == uninterrupted
    assert job.journal("resumed", attempt=1)[0].step >= 2


@pytest.mark.parametrize(("place", "status"), [("set-up", 1), ("end", 0)])
def test_a_failure_before_or_after_the_guard_is_only_passed_on(supervise, place, status):
    job = supervise(("exit", 1, place, ALWAYS))
    assert job.finish() == [status, 3]
    assert len(job.journal("started")) == 2
