"""Under accelerate, Lightning and Hugging Face's Trainer, a job that is interrupted again and again ends bit
for bit as the same program does with no Guard and no interruption. An epoch has three steps."""

import os
import signal
from pathlib import Path

import frameworks
import pytest
from supervisors import SupervisedJob

from manual import blocks

os.environ["ALSO_PRELOADED"] = " ".join(frameworks.PROGRAMS)

FRAMEWORKS = "transformers", "accelerate", "lightning"
STOPPED = 75


class Job:
    """The launches of one program in one directory."""

    def __init__(self, launch, home, framework, world_size, function="train", **options):
        self.home, self._options = home, options
        self._launch = lambda **more: launch(world_size, frameworks.run, framework, function, home, **more)

    def start(self, **options):
        return self._launch(**self._options | options)

    def strike(self, kind, moment):
        """Runs up to a moment, as `frameworks.common.Observer` takes it, and fails there."""
        attempt = self.start(fault=(kind, moment))
        if kind != "raise":
            for rank in range(len(attempt.processes)):
                attempt.await_entry("held", rank=rank)
            if kind == "SIGTERM":
                attempt.signal(signal.SIGTERM)
            else:
                attempt.kill(*{"kill one": [1], "kill all": []}[kind])
            for process in attempt.processes:
                (self.home / f"struck-{process.pid}").touch()
        attempt.wait()
        return attempt

    def saved_step(self):
        return int(max(self.home.glob("guard/step-*.pt")).stem.removeprefix("step-"))


def first_step(attempt):
    return attempt.journal("batch")[0].step


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_failures_of_two_ranks_change_nothing(framework, launch, tmp_path):
    expected = Job(launch, tmp_path / "plain", framework, 2).start(guarded=False).results()
    job = Job(launch, tmp_path / "struck", framework, 2)

    # Inside an accumulation, and then again before any further step.
    for resumes_at, batch in (0, 1), (1, 0):
        assert first_step(job.strike("kill one", ("batch", 1, batch))) == resumes_at
        assert job.saved_step() == 1
    # An epoch's evaluation and saving belong to its last step, which is therefore repeated.
    assert first_step(job.strike("kill all", ("epoch's end", 3, 0))) == 1
    raised = job.strike("raise", ("batch", 3, 0))
    assert (first_step(raised), job.saved_step(), raised.wait()[0]) == (2, 3, 1)
    assert "ZeroDivisionError: in the user's step" in raised.output
    # This attempt begins with an epoch, and goes across its end.
    stopped = job.strike("SIGTERM", ("batch", 6, 2))
    assert (first_step(stopped), stopped.wait()) == (3, [STOPPED, STOPPED])
    saved = job.saved_step()
    assert saved in (6, 7), "the ranks may finish the step that they are in"
    last = job.start()
    assert last.results() == expected
    assert (first_step(last), job.saved_step()) == (saved, 9)

    script, moments = Path(frameworks.__file__).with_name("supervised.py"), [("batch", 1, 1), ("batch", 4, 0)]
    supervised = SupervisedJob(tmp_path / "supervised", script=script, framework=framework, moments=moments)
    assert supervised.results() == expected
    assert [outcome for _, outcome in supervised.incidents] == [
        f"resuming at step {step} from memory" for step in (1, 4)
    ]


@pytest.mark.parametrize(
    ("framework", "variant"), [*((each, "stream") for each in FRAMEWORKS), ("lightning", "manual")]
)
def test_one_process_resumes_and_then_has_nothing_left_to_do(framework, variant, launch, tmp_path):
    expected = Job(launch, tmp_path / "plain", framework, 1, variant=variant).start(guarded=False).results()
    job = Job(launch, tmp_path / "struck", framework, 1, variant=variant)
    assert job.strike("SIGTERM", ("batch", 6, 1)).wait() == [STOPPED]
    saved = job.saved_step()
    assert saved in (6, 7)
    resumed = job.start()
    assert resumed.results() == expected
    assert first_step(resumed) == saved
    again = job.start()
    assert again.results() == expected
    assert not again.journal("batch")


@pytest.mark.parametrize("framework", ["transformers", "lightning"])
def test_the_guard_takes_over_from_the_frameworks_checkpoint(framework, launch, tmp_path):
    job = Job(launch, tmp_path / "job", framework, 1, "take_over")
    expected = job.start(guarded=False).results()
    assert first_step(job.strike("raise", ("batch", 5, 0))) == 4
    resumed = job.start()
    assert resumed.results() == expected
    assert first_step(resumed) == 5


def test_the_trainer_goes_on_exactly_when_max_steps_is_raised(launch, tmp_path):
    expected = Job(launch, tmp_path / "plain", "transformers", 1, "up_to").start(max_steps=5, guarded=False)
    job = Job(launch, tmp_path / "job", "transformers", 1, "up_to")
    for limit in 3, 4:  # At an epoch's end, and inside an epoch.
        assert job.start(max_steps=limit).results()[0][0] == limit
    for _ in "goes on", "has nothing left to do":
        assert job.start(max_steps=5).results() == expected.results()


def test_lightning_goes_on_exactly_when_max_epochs_is_raised(launch, tmp_path):
    expected = Job(launch, tmp_path / "plain", "lightning", 1).start(guarded=False, epochs=2)
    job = Job(launch, tmp_path / "job", "lightning", 1)
    assert job.start(epochs=1).results()
    assert job.start(epochs=2).results() == expected.results()


def test_an_evaluation_on_start_does_not_stop_a_resumed_trainer(launch, tmp_path):
    job = Job(launch, tmp_path / "job", "transformers", 1, "evaluate_on_start")
    job.strike("raise", ("batch", 4, 0))
    resumed = job.start()
    resumed.wait()
    assert resumed.journal("result")[0].digest == 6
    assert resumed.wait() == [0], "a second train() is refused"


def test_other_texts_and_a_second_fit_are_refused(launch, tmp_path):
    job = Job(launch, tmp_path / "job", "lightning", 1, "texts", prefix="a")
    job.strike("raise", ("batch", 1, 0))
    assert job.start(prefix="b").wait() == [1]
    assert job.saved_step() == 1
    assert job.start().wait() == [0]


def test_a_repeated_step_writes_over_its_own_checkpoints_and_no_others(launch, tmp_path):
    job = Job(launch, tmp_path / "job", "lightning", 1, "save_last")
    job.strike("raise", ("saved", 2, 0))
    own = job.home / "own"
    (own / "epoch=1.ckpt").write_text("another job's")
    assert job.start().wait() == [0]
    assert sorted(os.listdir(own)) == ["epoch=0.ckpt", "epoch=1-v1.ckpt", "epoch=1.ckpt", "last.ckpt"]
    assert (own / "epoch=1.ckpt").read_text() == "another job's"


def test_other_data_is_refused_unless_it_is_allowed(launch, tmp_path):
    job = Job(launch, tmp_path / "job", "accelerate", 1)
    job.strike("raise", ("batch", 4, 0))
    refused = job.start(data_seed=1)
    assert refused.wait() == [1]
    assert "CheckpointError: batch 3 of epoch 1 is not what it was" in refused.output
    allowed = job.start(data_seed=1, exact_data=False)
    assert allowed.results()
    assert first_step(allowed) == 4
    assert "the resume is not exact" in allowed.output
    assert allowed.journal("batch")[0].loads == 6, "only batches 0, 3 and 4 are loaded on the way to batch 3"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_mistakes_are_refused(framework, launch, tmp_path):
    attempt = Job(launch, tmp_path / "job", framework, 1 + (framework == "accelerate"), "mistakes").start()
    assert set(attempt.wait()) == {0}, attempt.output


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_manual(framework, launch, tmp_path):
    program = blocks("docs/frameworks.md")[FRAMEWORKS.index(framework)]
    attempt = Job(launch, tmp_path / "job", framework, 1, "example").start(program=program)
    assert attempt.wait() == [0], attempt.output
    assert [each.name for each in tmp_path.glob("job/checkpoints/step-*")] == ["step-000000009.pt"]
