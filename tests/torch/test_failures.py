"""Who writes after a failure, and when memory is resumed from."""

import os
import shutil
import signal
import time

import pytest
import torch
import training
from processes import agents, controllers, kill_at_once, until

STEPS, HELD = 6, 4


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "checkpoints"


@pytest.fixture
def run(launch, directory):
    return lambda **options: launch(2, training.train, directory, "ddp", STEPS, **options)


@pytest.fixture
def held(run):
    """A job whose ranks have all begun a step, and stay in it."""

    def start(**options):
        job = run(hold_at=HELD, **options)
        job.await_step(HELD)
        return job

    return start


def file_of(directory, step):
    return directory / f"step-{step:09}.pt"


def plain_save(checkpoint, path):
    torch.save(checkpoint, path)


def test_the_agent_writes_when_no_rank_is_left_and_removing_that_goes_back(held, run, directory):
    job = held(save_every=3)
    until(file_of(directory, 3).exists, "the regular checkpoint")
    job.kill()
    until(file_of(directory, HELD).exists, "the agent's checkpoint")
    until(lambda: list(directory.glob(f".rankcall/*/written-{HELD}")), "its mark")
    file_of(directory, HELD).unlink()
    job = run()
    job.results()
    assert job.resumed_at == 3
    until(lambda: not agents(), "the agent of the old history to end")
    assert not file_of(directory, HELD).exists()


def test_with_the_users_own_save_the_restarted_rank_writes(held, run, directory):
    held(save=plain_save).kill()
    job = run(save=plain_save)
    job.results()
    assert job.output.count(f"resuming at step {HELD} from memory") == 1
    assert file_of(directory, HELD).exists()


def test_a_directory_that_was_removed_starts_afresh(held, run, directory):
    held(save=plain_save).kill()
    shutil.rmtree(directory)
    job = run()
    job.results()
    assert job.resumed_at == 0


def die_writing_on_rank_0(checkpoint, path):
    if torch.distributed.get_rank() == 0:
        torch.save(checkpoint, path)
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(4)  # Longer than a stopped rank lingers.
    torch.save(checkpoint, path)


def test_another_rank_takes_over_from_a_dead_writer(run, directory):
    job = run(save=die_writing_on_rank_0, save_every=HELD, hold_at=HELD)
    assert job.wait() == [-signal.SIGKILL, 75]
    assert torch.load(file_of(directory, HELD), weights_only=True)["step"] == HELD


def test_a_frozen_rank_leaves_the_others_to_save(held, directory):
    job = held(heartbeat_timeout=2)
    os.kill(job.processes[0].pid, signal.SIGSTOP)
    until(lambda: job.processes[1].exitcode == 75, "the other rank to exit")
    assert file_of(directory, HELD).exists() and "rank 0 was lost" in job.output


def test_ranks_save_even_without_their_controller(held, directory):
    job = held()
    kill_at_once(controllers())
    job.signal(signal.SIGTERM)
    assert job.wait() == [75, 75]
    assert file_of(directory, HELD).exists()


def test_a_keeper_that_dies_stops_the_job_with_its_cause(launch, directory):
    job = launch(2, training.train, directory, "ddp", 10**6)
    job.await_step(2)
    kill_at_once(agents())
    assert job.wait() == [75, 75]
    assert "nothing new is saved" in job.output and "no keeper" in job.output


def impatient(rank, *arguments):
    from rankcall.torch import _directory

    _directory.OWNER_TIMEOUT = 0.2
    training.train(rank, *arguments)


def test_a_second_job_cannot_share_the_directory(held, launch, directory):
    first = held()
    second = launch(1, impatient, directory, "ddp", STEPS)
    assert second.wait() == [1] and "another job is using" in second.output
    first.signal(signal.SIGTERM)
    first.wait()
    assert file_of(directory, HELD).exists()


def in_a_directory_of_its_own(rank, home):
    (home / str(rank.number) / ".rankcall").mkdir(parents=True)
    os.chdir(home / str(rank.number))
    impatient(rank, ".", "ddp", STEPS)


def test_a_directory_that_is_not_shared_is_found_at_the_start(launch, tmp_path):
    job = launch(2, in_a_directory_of_its_own, tmp_path)
    assert job.wait() == [1, 1] and "all ranks must share the directory" in job.output


def uneven(rank, directory):
    from rankcall.torch import Guard, _snapshot_recorder

    _snapshot_recorder.UNEVEN_TIMEOUT = 0.1
    with Guard(directory, {"model": torch.nn.Linear(1, 1)}) as guard:
        for _ in range(2 + 5 * rank.number):
            with guard.update():
                pass
    rank.note("result", digest=guard.step)


def test_ranks_may_end_after_different_numbers_of_updates(launch, directory):
    assert launch(2, uneven, directory).results() == [2, 7]
