"""Programs that have only `update()` resume exactly, or are told why they cannot."""

import pytest
import released_loop
import torch
from processes import end_descendants

STEPS = 10


@pytest.fixture
def run(launch, tmp_path):
    def start(habits, fault=None, directory="struck", steps=STEPS, world_size=2, **options):
        return launch(world_size, released_loop.train, tmp_path / directory, habits, steps, fault, **options)

    return start


@pytest.mark.parametrize(
    ("habits", "killed_after", "resumed_at"),
    [
        (["stages", "scheduler last", "loader first"], 6, 5),
        (["epochs", "swaps", "saves"], 6, 5),
        (["epochs", "scheduler first"], 7, 6),
        (["clips"], 7, 5),
    ],
)
def test_it_ends_as_an_uninterrupted_run(run, habits, killed_after, resumed_at):
    expected = run(habits, directory="clean").results()
    assert 0 not in run(habits, ("kill", killed_after)).wait()
    end_descendants()  # The checkpoint alone must do.
    job = run(habits)
    assert job.results() == expected
    assert job.resumed_at == resumed_at


def test_an_object_that_a_resume_would_get_wrong_is_an_error(run):
    job = run(["loader last"], ("kill", 6))
    job.wait()
    assert "state['position'] changes between updates" in job.output
    job = run(["loader last"])
    assert 0 not in job.wait()
    assert "cannot resume exactly: state['position'] changes between updates" in job.output
    assert not job.journal("completed")


def test_a_save_by_rank_0_alone_gets_every_ranks_state(run, tmp_path):
    habits = ["stages", "loader first"]
    expected = run(habits, directory="clean").results()
    run(habits, steps=4).results()
    checkpoint = torch.load(tmp_path / "struck/step-000000004.pt", weights_only=True)
    assert checkpoint["state"]["position"] == {"index": 4}
    job = run(habits)
    assert job.results() == expected and job.resumed_at == 4


def test_rank_0s_state_alone_is_never_given_to_other_stages(run):
    run(["stages", "saves"], ("kill", 3), snapshots=False).wait()
    job = run(["stages", "saves"])
    assert 0 not in job.wait()
    assert "has only rank 0's state, and the ranks' parameters may differ" in job.output


def test_steps_with_a_nan_on_one_rank_push_out_no_good_checkpoint(run, tmp_path):
    expected = run(["stages"], directory="clean").results()
    job = run(["stages"], ("nan", 5), save_every=1, keep=1)
    job.wait()
    assert "has a NaN or an infinity" in job.output
    job = run(["stages"])
    assert job.results() == expected and job.resumed_at == 5


@pytest.mark.parametrize("fault", [("signal", 4), ("kill", 5)])
def test_without_snapshots_a_signal_and_save_still_resume_exactly(run, fault):
    habits = ["stages", "scheduler last", "saves"]
    expected = run(habits, directory="clean").results()
    assert run(habits, fault, snapshots=False).wait()[1] == (75 if fault[0] == "signal" else -9)
    job = run(habits, snapshots=False)
    assert job.results() == expected
    assert job.resumed_at in ((4, 5, 6) if fault[0] == "signal" else (4,))


def test_other_parameters_for_each_rank_need_the_same_number_of_ranks(run):
    run(["stages"], steps=2).results()
    job = run(["stages"], world_size=3)
    assert 0 not in job.wait()
    assert "resumes only on 2 ranks" in job.output


def test_data_parallel_state_resumes_on_another_number_of_ranks(run):
    run([], steps=2).results()
    job = run([], world_size=3)
    job.results()
    assert job.resumed_at == 2 and "each rank's own state comes from rank 0" in job.output
