"""Every scheduler of PyTorch is saved as plain data, and resumes exactly."""

import io
import pickle
from collections import Counter

import pytest
import torch
from digests import digest
from torch.optim import lr_scheduler as lr
from torch.optim.swa_utils import SWALR

from rankcall.torch import CheckpointError, Guard, _archive, _old_schedulers

STEPS, STOP_AT = 9, 4


class Halving:
    """A callable with a state, which PyTorch saves."""

    factor = 2.0

    def __call__(self, _):
        self.factor /= 2
        return self.factor


def nested(optimizer):
    inner = lr.ChainedScheduler([lr.MultiStepLR(optimizer, [1, 3, 3]), lr.ExponentialLR(optimizer, 0.9)])
    return lr.ChainedScheduler([inner, lr.OneCycleLR(optimizer, 0.1, total_steps=20)])


SCHEDULERS = {
    "ChainedScheduler": nested,
    "ConstantLR": lambda o: lr.ConstantLR(o, 0.5, 6),
    "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 7),
    "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 3, 2),
    "CyclicLR": lambda o: lr.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9),
    "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.9),
    "LambdaLR": lambda o: lr.LambdaLR(o, [lambda step: 1 / (step + 1), Halving()]),
    "LinearLR": lambda o: lr.LinearLR(o, total_iters=7),
    "MultiStepLR": lambda o: lr.MultiStepLR(o, [2, 6, 6]),
    "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda step: 1 - step / 20),
    "OneCycleLR": lambda o: lr.OneCycleLR(o, 0.1, total_steps=12),
    "PolynomialLR": lambda o: lr.PolynomialLR(o, 12, 2),
    "ReduceLROnPlateau": lambda o: lr.ReduceLROnPlateau(o, patience=2),
    "SWALR": lambda o: SWALR(o, 0.01, anneal_epochs=7),
    "SequentialLR": lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.MultiStepLR(o, [1, 1, 2])], [5]),
    "StepLR": lambda o: lr.StepLR(o, 3),
}


def build(name):
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD([{"params": [each]} for each in model.parameters()], lr=0.1, momentum=0.9)
    return {"model": model, "optimizer": optimizer, "scheduler": SCHEDULERS[name](optimizer)}


def step(state):
    state["optimizer"].zero_grad()
    state["model"](torch.ones(2)).square().sum().backward()
    state["optimizer"].step()
    state["scheduler"].step(*[1.0] * isinstance(state["scheduler"], lr.ReduceLROnPlateau))


def outcome(state):
    return digest([state["model"].state_dict(), [group["lr"] for group in state["optimizer"].param_groups]])


def unguarded(name, steps):
    state = build(name)
    for _ in range(steps):
        step(state)
    return state


def guarded(directory, name, start, steps, **options):
    state = build(name)
    with Guard(directory, state, **options) as guard:
        assert guard.step == start
        for _ in guard.steps(steps):
            step(state)
        guard.save()
    return state


def test_no_scheduler_is_left_out():
    public = {name for name in lr.__all__ if isinstance(getattr(lr, name), type)}
    assert public - SCHEDULERS.keys() == {"LRScheduler"}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_it_is_saved_as_plain_data_and_resumes_exactly(process_group, tmp_path, name, caplog):
    guarded(tmp_path, name, 0, STOP_AT, snapshots=name == "ChainedScheduler")
    assert not caplog.text
    assert torch.load(tmp_path / f"step-{STOP_AT:09}.pt", weights_only=True)["state"]["scheduler"]
    resumed = guarded(tmp_path, name, STOP_AT, STEPS, snapshots=False)
    assert outcome(resumed) == outcome(unguarded(name, STEPS))


@pytest.mark.parametrize("name", ["ChainedScheduler", "MultiStepLR", "OneCycleLR", "SWALR", "SequentialLR"])
def test_a_file_with_the_state_as_pytorch_gives_it_resumes_exactly(process_group, tmp_path, name):
    state = {key: value.state_dict() for key, value in unguarded(name, STOP_AT).items()}
    torch.save({**_archive.header(STOP_AT, 1), "state": state}, tmp_path / f"step-{STOP_AT:09}.pt")
    resumed = guarded(tmp_path, name, STOP_AT, STEPS, snapshots=False)
    assert outcome(resumed) == outcome(unguarded(name, STEPS))
    if name == "ChainedScheduler":
        assert type(resumed["scheduler"]._schedulers[0]._schedulers[0].milestones) is Counter


@pytest.mark.parametrize(
    "value", [print, Halving(), torch.optim.SGD, [SWALR._cosine_anneal], {torch.optim.SGD: 1}]
)
def test_nothing_else_is_let_in_or_dropped(value):
    torch.save({"anneal_func": 1, "other": value}, file := io.BytesIO())
    with pytest.raises(pickle.UnpicklingError, match="unsupported"):
        _old_schedulers.load(file)
    with pytest.raises(CheckpointError, match="more than tensors and plain data"):
        _archive.load(file, "the file")
