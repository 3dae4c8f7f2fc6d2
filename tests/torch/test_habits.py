"""What ordinary programs do that a Guard could get wrong, in this process as a world of one rank."""

import os
import shutil
import signal
import time

import pytest
import torch
from digests import digest
from test_steps import no_forced_exit, saved, steps_in  # noqa: F401
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader

from rankcall import StateError
from rankcall.torch import CheckpointError, Guard, Stopped

pytestmark = pytest.mark.usefixtures("process_group")


class CrashError(Exception):
    pass


def new_state():
    torch.manual_seed(0)
    model = nn.Linear(2, 2)
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)}


def learn(state, x=1.0):
    state["optimizer"].zero_grad()
    state["model"](torch.ones(1, 2) * x).square().sum().backward()
    state["optimizer"].step()


def updates(guard, crash_at, count=8):
    for step in range(guard.step, count):
        if step == crash_at:
            raise CrashError
        yield step


def ends_the_same(run, tmp_path):
    expected = run(tmp_path / "clean", None)
    with pytest.raises(CrashError):
        run(tmp_path / "struck", 4)
    assert run(tmp_path / "struck", None) == expected


@pytest.mark.parametrize("clears", [True, False])
def test_a_first_pass_that_the_program_discards_itself(tmp_path, clears):
    state = new_state()
    state["model"] = DistributedDataParallel(state["model"])
    state["model"](torch.ones(1, 2)).sum().backward()
    if clears:
        state["optimizer"].zero_grad()
    with Guard(tmp_path, state) as guard:
        for _ in guard.steps(2):
            learn(state)
    assert guard.step == 2


@pytest.mark.parametrize("frozen_at_first", [False, True])
def test_tied_frozen_averaged_and_compiled_models(tmp_path, frozen_at_first):
    def run(directory, crash_at):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.2), nn.Linear(2, 2), nn.Linear(2, 2))
        net[2].weight = net[0].weight
        net[0].bias.requires_grad_(False)
        model = DistributedDataParallel(net, gradient_as_bucket_view=True)
        state = {"model": model, "optimizer": torch.optim.Adam(net.parameters())}
        average = torch.optim.swa_utils.AveragedModel(net)
        net[3].requires_grad_(not frozen_at_first)
        with Guard(directory, {**state, "model": torch.compile(model), "average": average}) as guard:
            for step in guard.steps(7):
                if step == crash_at:
                    raise CrashError
                net[3].requires_grad_(True)
                learn(state)
                average.update_parameters(net)
        return digest([net.state_dict(), average.state_dict()])

    ends_the_same(run, tmp_path)


def test_a_scaler_that_is_updated_between_updates(tmp_path):
    def run(directory, crash_at):
        state, scaler = new_state(), torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=3)
        with Guard(directory, {**state, "scaler": scaler}) as guard:
            for _ in updates(guard, crash_at):
                state["optimizer"].zero_grad()
                scaler.scale(state["model"](torch.ones(1, 2)).square().sum()).backward()
                with guard.update():
                    scaler.step(state["optimizer"])
                scaler.update()
        return digest(state["model"].state_dict())

    ends_the_same(run, tmp_path)


def anneal(every):
    def run(directory, crash_at):
        state = new_state()
        state["model"].register_buffer("temperature", torch.ones(()))
        with Guard(directory, state) as guard:
            for _ in updates(guard, crash_at):
                with guard.update():
                    learn(state, state["model"].temperature.item())
                if guard.step % every == 0:
                    state["model"].temperature.mul_(0.9)
        return digest(state["model"].state_dict())

    return run


def test_a_buffer_that_changes_after_some_updates(tmp_path):
    ends_the_same(anneal(every=3), tmp_path)


def test_a_buffer_that_changes_after_every_update_is_an_error_with_a_way_out(tmp_path, caplog):
    with pytest.raises(CheckpointError, match=r"cannot resume exactly: state\['model'\]"):
        ends_the_same(anneal(every=1), tmp_path)
    state = new_state()
    state["model"].register_buffer("temperature", torch.ones(()))
    with Guard(tmp_path / "struck", state) as guard:
        assert list(guard.steps(5)) == [3, 4]
    assert "resumes as the last update left it" in caplog.text


def test_a_program_that_moves_to_steps_keeps_its_schedulers_step(tmp_path):
    def scheduled():
        state = new_state()
        return {**state, "scheduler": torch.optim.lr_scheduler.ExponentialLR(state["optimizer"], 0.5)}

    with pytest.raises(CrashError), Guard(tmp_path, state := scheduled()) as guard:
        for _ in updates(guard, 4):
            with guard.update():
                learn(state)
            state["scheduler"].step()
    with Guard(tmp_path, state := scheduled()) as guard:
        assert [state["scheduler"].last_epoch for _ in guard.steps(4)] == [3]


@pytest.mark.parametrize("how", ["end", "break", "save and break", "no snapshots", "updates"])
def test_weights_that_are_swapped_in_after_the_loop_are_not_saved(tmp_path, how):
    state = new_state()
    with Guard(
        tmp_path, state, snapshots=how != "no snapshots", save_every=3 if how == "updates" else None
    ) as guard:
        for step in range(3) if how == "updates" else guard.steps(10 if "break" in how else 3):
            with guard.update():
                learn(state)
            if step == 2 and how == "save and break":
                guard.save()
            if step == 2 and "break" in how:
                break
        guard.save()
        assert steps_in(tmp_path) == [3]
        real = digest(state["model"].state_dict())
        state["model"].weight.data.fill_(7)
    assert digest(saved(tmp_path, 3)["state"]["model"]) == real


def test_a_save_that_can_no_longer_be_had_is_an_error(tmp_path):
    state = new_state()
    with pytest.raises(CheckpointError, match="step 3 is not saved"), Guard(tmp_path, state) as guard:
        for step in guard.steps(10):
            learn(state)
            if step == 2:
                guard.save()
                break
        state["model"].weight.data.fill_(7)
    assert steps_in(tmp_path) == [2]


@pytest.mark.parametrize("kept", [True, False], ids=["a kept iterator", "a dropped one"])
def test_a_turn_that_is_left_before_its_optimiser_steps_does_not_count(tmp_path, kept):
    state = new_state()
    with Guard(tmp_path, state) as guard:
        turns = [guard.steps(10)]
        with pytest.raises(CrashError):
            for step in turns[0] if kept else turns.pop():
                if step == 2:
                    raise CrashError
                learn(state)
        guard.save()
    assert steps_in(tmp_path) == [2]


def test_updates_count_again_after_a_break(tmp_path):
    with Guard(tmp_path, state := new_state()) as guard:
        for _ in guard.steps(20):
            learn(state)
            break
        for _ in range(3):
            with guard.update():
                learn(state)
    assert guard.step == 4


def test_loops_that_would_not_resume_exactly_say_so(tmp_path, caplog):
    state, loader = new_state(), StatefulDataLoader(range(20))
    with Guard(tmp_path, {**state, "loader": loader}) as guard:
        with pytest.raises(StateError, match="under zip"):
            list(zip(loader, guard.steps(8)))
        list(guard.steps(1))
        list(guard.steps(2))
        assert not caplog.text
        torch.rand(1)
        with pytest.raises(StateError, match="inside another"):
            for _ in guard.steps(6):
                list(guard.steps(4))
        assert "drawn between two loops" in caplog.text


def test_a_model_inside_another_object_is_checked_too(tmp_path):
    class Application:
        def __init__(self):
            self.parts = new_state()

        def state_dict(self):
            return {name: part.state_dict() for name, part in self.parts.items()}

        def load_state_dict(self, state):
            pytest.fail("there is nothing to resume from")

    application = Application()
    with pytest.raises(CheckpointError), Guard(tmp_path, {"app": application}, save_every=1) as guard:
        for step in guard.steps(5):
            learn(application.parts, float("nan") if step == 2 else 1.0)
    assert steps_in(tmp_path) == [1, 2]


def test_removing_the_checkpoint_that_was_resumed_from_goes_back_again(tmp_path):
    def run(steps, crash_at=None, save=torch.save, **options):
        with Guard(tmp_path, state := new_state(), keep=None, save=save, **options) as guard:
            first = guard.step
            for step in guard.steps(steps):
                if step == crash_at:
                    raise CrashError
                learn(state)
        return first

    run(6, save_every=2)
    (tmp_path / "step-000000006.pt").unlink()
    with pytest.raises(CrashError):
        run(9, crash_at=5, save=lambda *_: 1 / 0)  # Only memory has step 5.
    (tmp_path / "step-000000004.pt").unlink()
    assert run(9) == 2


@pytest.mark.parametrize(("epochs", "resumed_at"), [(False, 20), (True, 10)])
def test_rank_0s_own_save_is_resumed_from_unless_it_may_lack_something(tmp_path, caplog, epochs, resumed_at):
    state = new_state()
    state["scheduler"] = torch.optim.lr_scheduler.ExponentialLR(state["optimizer"], 0.5)
    with Guard(tmp_path / "job", state) as guard:
        for _ in range(20):
            with guard.update():
                learn(state)
                if not epochs:
                    state["scheduler"].step()
            if guard.step % 10 == 0:
                guard.save()
                if guard.step == 20:  # As if the machine went down now.
                    shutil.copytree(tmp_path / "job", tmp_path / "left")
                if epochs:
                    state["scheduler"].step()
    with Guard(tmp_path / "left", state) as guard:
        assert guard.step == resumed_at
    assert "has only rank 0's state" in caplog.text


def test_without_snapshots_a_signal_waits_for_the_boundary(tmp_path):
    with (
        pytest.raises(Stopped, match="step 4 is saved"),
        Guard(tmp_path, new_state(), snapshots=False) as guard,
    ):
        for step in guard.steps(7):
            if step == 3:
                os.kill(os.getpid(), signal.SIGTERM)
                while not guard._recorder.is_due():
                    time.sleep(0.01)
