"""`Guard.steps` and the directory, in this process as a world of one rank."""

import errno
import os
import random

import numpy
import pytest
import torch
from digests import digest
from processes import agents, end_descendants, kill_at_once, until
from torch import nn

from rankcall import StateError, snapshot
from rankcall.torch import CheckpointError, Guard, Stopped, _directory, _guard, _keepers

pytestmark = pytest.mark.usefixtures("process_group")


@pytest.fixture(autouse=True)
def no_forced_exit(monkeypatch):
    monkeypatch.setattr(_guard, "UNWIND_TIMEOUT", None)


def new_state():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 300), nn.BatchNorm1d(300), nn.Linear(300, 30))
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}


def learn(state):
    state["optimizer"].zero_grad()
    state["model"](torch.randn(4, 2) + random.random() + numpy.random.rand()).square().sum().backward()
    state["optimizer"].step()


def train(directory, steps, state=None, fail_at=None, **options):
    """Returns the step that it resumed at."""
    state = state or new_state()
    with Guard(directory, state, **options) as guard:
        first = guard.step
        for step in guard.steps(steps):
            learn(state)
            if step == fail_at:
                raise ZeroDivisionError
        guard.save()
    return first


def steps_in(directory):
    return sorted(int(path.stem[5:]) for path in directory.glob("step-*.pt"))


def saved(directory, step):
    return torch.load(directory / f"step-{step:09}.pt", weights_only=True)


@pytest.mark.parametrize("snapshots", [True, False])
@pytest.mark.parametrize(("keep", "kept"), [(2, [6, 7]), (1, [7]), (None, [2, 4, 6, 7])])
def test_save_every_and_keep(tmp_path, snapshots, keep, kept):
    train(tmp_path, 7, save_every=2, keep=keep, snapshots=snapshots)
    assert steps_in(tmp_path) == kept
    assert [each.name for each in tmp_path.glob(".rankcall/history-*/*") if each.name[0] != "7"] == [
        "written-7"
    ]


def test_a_save_in_a_step_is_of_its_end(tmp_path):
    state = new_state()
    with Guard(tmp_path, state) as guard:
        for step in guard.steps(3):
            if step == 1:
                guard.save()
            learn(state)
            if step == 1:
                expected = digest(state["model"].state_dict())
    assert steps_in(tmp_path) == [2] and digest(saved(tmp_path, 2)["state"]["model"]) == expected


def test_a_save_after_the_loop_is_there_when_it_returns(tmp_path):
    with Guard(tmp_path, new_state()) as guard:
        assert list(guard.steps(2)) == [0, 1] and list(guard.steps(numpy.int64(3))) == [2]
        guard.save()
        assert steps_in(tmp_path) == [3]


def test_break_ends_its_step(tmp_path):
    state = new_state()
    with Guard(tmp_path, state) as guard:
        for step in guard.steps(10):
            learn(state)
            if step == 2:
                break
        guard.save()
    assert digest(saved(tmp_path, 3)["state"]["model"]) == digest(state["model"].state_dict())


def test_a_finished_job_that_is_run_again_changes_nothing(tmp_path):
    train(tmp_path, 2)
    before = (tmp_path / "step-000000002.pt").stat().st_ino
    assert train(tmp_path, 2) == 2
    assert (tmp_path / "step-000000002.pt").stat().st_ino == before


def test_tensors_of_every_kind_come_back(tmp_path):
    class Holder(dict):
        state_dict, load_state_dict = dict.copy, dict.update

    grid = torch.arange(24.0).view(2, 3, 4)
    values = {
        "a.b": grid.permute(2, 0, 1),
        "a": {"b": grid[0, :1, 1], "c": (grid.bfloat16(), [torch.tensor(True), torch.empty(0, 3)])},
        7: [
            torch.tensor(1j).conj(),
            grid.to(torch.float8_e4m3fn),
            torch.eye(2).to_sparse(),
            grid.flatten()[1:],
        ],
    }
    with pytest.raises(ZeroDivisionError), Guard(tmp_path, {"holder": Holder(values)}) as guard:
        for step in guard.steps(2):
            1 / (1 - step)
    with Guard(tmp_path, {"holder": (resumed := Holder())}):
        assert repr(dict(resumed)) == repr(values)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("place", ["parameter", "optimizer"])
def test_a_step_that_is_not_finite_is_never_saved(tmp_path, caplog, value, place):
    state = new_state()
    weight = state["model"][0].weight
    with (
        pytest.raises(CheckpointError, match="step 5 is not saved"),
        Guard(tmp_path, state, save_every=1) as guard,
    ):
        for step in guard.steps(5):
            if step < 3:
                learn(state)
            if step == 2:
                (weight.data if place == "parameter" else state["optimizer"].state[weight]["exp_avg"])[
                    -1, 1
                ] = value
    assert steps_in(tmp_path) == [1, 2]
    assert caplog.text.count("is not recorded") == 1


def test_infinities_that_were_there_at_the_start_are_allowed(tmp_path):
    model = nn.ParameterList([torch.tensor([-torch.inf, 0]), torch.full([9], 6e4, dtype=torch.half)])
    model.register_buffer("observer", torch.zeros(1))
    with pytest.raises(CheckpointError), Guard(tmp_path, {"model": model}, save_every=1) as guard:
        for step in guard.steps(3):
            model.observer.fill_(torch.inf)
            model[0].data[1] = -torch.inf if step == 2 else 0
    assert steps_in(tmp_path) == [1, 2]


def test_parameters_that_always_change_between_updates_are_an_error(tmp_path):
    state = new_state()
    with (
        pytest.raises(StateError, match=r"state\['model'\] changes between"),
        Guard(tmp_path, state) as guard,
    ):
        while True:
            with guard.update():
                learn(state)
            state["model"][2].weight.data[[0, 20]] = state["model"][2].weight.data[[20, 0]]


def test_a_job_with_no_room_is_told_of_snapshots_false(tmp_path, monkeypatch):
    start = _keepers.HelperProcess

    def limited(role, arguments, *rest):
        return start(
            role, {**arguments, "keeper": {"memory_limit": 1000}} if role == "agent" else arguments, *rest
        )

    monkeypatch.setattr(_keepers, "HelperProcess", limited)
    with pytest.raises(snapshot.NoMemory, match=r"1000 bytes.*snapshots=False"), Guard(tmp_path, new_state()):
        pytest.fail("it has started")
    train(tmp_path, 2, snapshots=False)
    assert steps_in(tmp_path) == [2]


@pytest.mark.parametrize("call", ["begin", "reserve", "commit", "hold"])
def test_a_keeper_that_dies_before_any_call_stops_the_job(tmp_path, monkeypatch, call):
    real = getattr(snapshot.Rank, call)

    def die_first(rank, *arguments, **options):
        kill_at_once(agents())
        with pytest.raises(snapshot.NoKeeper):
            until(lambda: not rank.status(), "the keeper to end")
        return real(rank, *arguments, **options)

    with pytest.raises(Stopped, match="no keeper"), Guard(tmp_path, new_state(), save_every=1) as guard:
        monkeypatch.setattr(snapshot.Rank, call, die_first)
        list(guard.steps(2))


# ---- The directory ----


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data.replace(b"\x3d", b"\x3e"), lambda _: b""],
)
def test_a_damaged_newest_file_is_set_aside(tmp_path, caplog, damage):
    train(tmp_path, 2, save_every=1)
    path = tmp_path / "step-000000002.pt"
    path.write_bytes(damage(path.read_bytes()))
    assert train(tmp_path, 1) == 1
    assert "is set aside" in caplog.text and steps_in(tmp_path) == [1] and list(tmp_path.glob("*.damaged-*"))


def test_files_stay_if_none_can_be_loaded(tmp_path):
    train(tmp_path, 2, save_every=1)
    with pytest.raises(CheckpointError, match=r"KeyError.*nothing older"):
        train(tmp_path, 2, load=lambda path: {}["a bug of the user's"])
    assert steps_in(tmp_path) == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "is not a checkpoint"),
        ({"version": 2}, "format version 2"),
        ({"step": 5}, "holds step 5"),
        ({"state": None}, "lacks its state"),
    ],
)
def test_a_foreign_file_is_refused(tmp_path, change, message):
    train(tmp_path, 2, save_every=1)
    torch.save({**saved(tmp_path, 2), **change}, tmp_path / "step-000000002.pt")
    with pytest.raises(CheckpointError, match=message):
        train(tmp_path, 2)


def test_the_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    train("~/a b/é", 1)
    assert steps_in(tmp_path / "a b/é") == [1]


def test_a_file_is_synced_before_it_is_named_and_a_directory_need_not_sync(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, steps_in(tmp_path)))
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "not for directories")

    monkeypatch.setattr(os, "fsync", fsync)
    train(tmp_path, 1)
    assert synced[-2:] == [
        ((tmp_path / "step-000000001.pt").stat().st_ino, []),
        (tmp_path.stat().st_ino, [1]),
    ]


def test_a_parent_that_cannot_be_listed_is_accepted(tmp_path, monkeypatch):
    open_file = os.open

    def refuse_parent(path, *arguments, **options):  # As mode 711 does to all but root.
        if path == tmp_path:
            raise PermissionError(errno.EACCES, "denied")
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse_parent)
    train(tmp_path / "job", 1)
    assert steps_in(tmp_path / "job") == [1]


def test_a_file_system_that_cannot_rename_is_found_at_the_start(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "rename is not implemented")

    monkeypatch.setattr(_directory.Path, "replace", refuse)
    with pytest.raises(CheckpointError, match="rename is not"), Guard(tmp_path, new_state()):
        pytest.fail("it has started")


def test_a_full_disk_says_so_and_loses_nothing(tmp_path, monkeypatch):
    train(tmp_path, 1)
    save = torch.save

    def save_to_a_full_disk(value, file):
        with open("/dev/full", "wb") as full:
            save(value, full if hasattr(file, "name") else file)

    with monkeypatch.context() as patch, pytest.raises(CheckpointError, match="the disk is full"):
        patch.setattr(torch, "save", save_to_a_full_disk)
        train(tmp_path, 3)
    assert train(tmp_path, 3) == 3


def test_a_job_whose_directory_another_has_taken_writes_no_more(tmp_path):
    with pytest.raises(CheckpointError, match="another job has taken"), Guard(tmp_path, new_state()) as guard:
        (tmp_path / ".rankcall/owner").write_text("a job on a machine that does not see the lock")
        guard.save()
    end_descendants()
    assert not steps_in(tmp_path)
