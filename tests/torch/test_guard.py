"""A Guard in this process, as a world of one rank with a real controller."""

import faulthandler
import json
import multiprocessing
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from digests import digest
from processes import WAIT_LIMIT, controllers, until
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from rankcall import TLS, ArgumentError, StateError
from rankcall.torch import CheckpointError, Guard, Stopped, _forecast, _guard

SAMPLES = Path(__file__).with_name("samples")
SAMPLE_WEIGHTS = [0.8652, -0.4966, -1.4484, 0.3569, 0.5827, -0.6837]

pytestmark = pytest.mark.usefixtures("process_group")


@pytest.fixture(autouse=True)
def no_forced_exit(monkeypatch):
    monkeypatch.setattr(_guard, "UNWIND_TIMEOUT", None)


def new_state():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    return {
        "model": nn.parallel.DistributedDataParallel(model),
        "optimizer": optimizer,
        "scheduler": scheduler,
    }


@pytest.fixture
def state():
    return new_state()


def contents(state):
    return digest({name: value.state_dict() for name, value in state.items()})


def backward(state):
    state["model"](torch.randn(4, 2)).square().sum().backward()


def train(guard, state):
    backward(state)
    with guard.update():
        state["optimizer"].step()
        state["scheduler"].step()


def saved(directory, step):
    return torch.load(directory / f"step-{step:09}.pt", weights_only=True)["state"]


def steps_in(directory):
    return sorted(int(path.stem[5:]) for path in directory.glob("step-*.pt"))


def test_save_writes_the_state_as_it_is_now(tmp_path, state):
    with Guard(tmp_path, state) as guard:
        train(guard, state)
        guard.save()
        backward(state)
        nn.init.constant_(state["model"].module[0].weight, 7)
        guard.save()
    assert digest(saved(tmp_path, 1)["model"]) == digest(state["model"].module.state_dict())


def test_buffers_under_activation_checkpointing_are_saved_as_they_were(tmp_path):
    model = nn.Sequential(checkpoint_wrapper(nn.BatchNorm1d(2)))
    with pytest.raises(ZeroDivisionError), Guard(tmp_path, {"model": model}) as guard:
        with guard.update():
            model(torch.randn(4, 2))
        model(torch.randn(4, 2))
        with guard.update():
            raise ZeroDivisionError
    assert saved(tmp_path, 1)["model"]["0.num_batches_tracked"] == 1


def test_a_state_that_could_not_be_loaded_is_warned_of(tmp_path, state, caplog):
    state["optimizer"].param_groups[0]["note"] = Path()
    with Guard(tmp_path, state) as guard:
        train(guard, state)
    assert "could not be loaded" in caplog.text


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_state_that_cannot_be_saved_is_refused_at_the_first_step(tmp_path, state, snapshots):
    state["optimizer"].param_groups[0]["note"] = lambda: 0
    with (
        pytest.raises(CheckpointError, match="cannot be saved"),
        Guard(tmp_path, state, snapshots=snapshots) as guard,
    ):
        train(guard, state)


def test_a_whole_checkpoint_is_never_to_be_removed(tmp_path, state):
    state["optimizer"].param_groups[0]["note"] = Path()
    with Guard(tmp_path, state) as guard:
        guard.save()
    with pytest.raises(CheckpointError, match="is whole, so keep it"), Guard(tmp_path, new_state()):
        pass


def test_a_signal_stops_the_job_although_the_wakeup_descriptor_was_taken(tmp_path, state):
    with pytest.raises(Stopped), Guard(tmp_path, state) as guard:
        signal.set_wakeup_fd(-1)
        signal.raise_signal(signal.SIGTERM)
        deadline = time.monotonic() + WAIT_LIMIT
        while time.monotonic() < deadline:
            train(guard, state)


def test_it_starts_among_leftovers_and_odd_paths(tmp_path, state, monkeypatch):
    (tmp_path / "step-000000050.pt.0a.partial").touch()
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*map(os.path.abspath, sys.path), tmp_path])
    with Guard(tmp_path, state) as guard:
        assert guard.step == 0


def test_an_exception_saves_the_last_step_that_is_known_to_have_ended(tmp_path, state):
    with pytest.raises(ZeroDivisionError), Guard(tmp_path, state) as guard:
        train(guard, state)
        after_the_step = contents(state)
        train(guard, state)
        raise ZeroDivisionError
    resumed = new_state()
    with Guard(tmp_path, resumed) as guard:
        assert (guard.step, contents(resumed)) == (1, after_the_step)
    until(lambda: not controllers(), "the controllers to end")


def test_an_interrupted_update_stops_the_job_even_if_its_exception_is_caught(tmp_path, state):
    with pytest.raises(Stopped, match=r"step 1 is saved.*ZeroDivisionError"), Guard(tmp_path, state) as guard:
        train(guard, state)
        whole = digest(state["model"].module.state_dict())
        with pytest.raises(ZeroDivisionError), guard.update():
            nn.init.zeros_(state["model"].module[0].weight)
            raise ZeroDivisionError
        guard.save()
    assert steps_in(tmp_path) == [1] and digest(saved(tmp_path, 1)["model"]) == whole


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1])
def test_further_signals_stop_the_job_by_default(tmp_path, state, number):
    before = signal.signal(number, signal.SIG_DFL)
    with pytest.raises(Stopped, match=f"got {number.name}") as stop, Guard(tmp_path, state) as guard:
        train(guard, state)
        signal.raise_signal(number)
        until(lambda: train(guard, state), "the stop")
    assert steps_in(tmp_path) == [guard.step] == [stop.value.step]
    assert signal.signal(number, before) == signal.SIG_DFL


def test_further_signals_stay_the_programs_if_it_handles_them(tmp_path, state):
    got = []
    before = {number: signal.getsignal(number) for number in (signal.SIGHUP, signal.SIGQUIT)}
    signal.signal(signal.SIGHUP, lambda number, _: got.append(number))
    with (tmp_path / "stacks").open("w") as stacks:
        faulthandler.register(signal.SIGUSR1, stacks)
        with Guard(tmp_path, state) as guard:
            signal.signal(signal.SIGQUIT, lambda number, _: got.append(number))
            for number in signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1:
                signal.raise_signal(number)
            for _ in range(5):
                train(guard, state)
        faulthandler.unregister(signal.SIGUSR1)
    assert got == list(before) and (tmp_path / "stacks").read_text()
    for number, handler in before.items():
        assert callable(signal.signal(number, handler))


def test_a_chosen_signal_stops_the_job_and_gets_its_handler_back(tmp_path, state):
    before = signal.getsignal(signal.SIGUSR1)
    with (
        pytest.raises(Stopped, match="got SIGUSR1") as stop,
        Guard(tmp_path, state, signals=[signal.SIGUSR1]) as guard,
    ):
        train(guard, state)
        os.kill(os.getpid(), signal.SIGUSR1)
        until(lambda: train(guard, state), "the stop")
    assert stop.value.code == 75
    assert steps_in(tmp_path) == [guard.step] == [stop.value.step]
    assert signal.getsignal(signal.SIGUSR1) == before


def test_an_exception_that_follows_a_stop_gives_way_to_it(tmp_path, state):
    with pytest.raises(Stopped) as stop, Guard(tmp_path, state) as guard:
        train(guard, state)
        train(guard, state)
        signal.raise_signal(signal.SIGTERM)
        raise ConnectionResetError
    assert stop.value.step == 1 and isinstance(stop.value.__cause__, ConnectionResetError)


def test_a_loaders_alarm_waits_for_the_end_of_the_update(tmp_path, state):
    def alarm(*_):
        signal.signal(signal.SIGCHLD, before)
        raise RuntimeError("a worker died")

    before = signal.getsignal(signal.SIGCHLD)
    with pytest.raises(RuntimeError, match="a worker died"), Guard(tmp_path, state) as guard:
        signal.signal(signal.SIGCHLD, alarm)
        with guard.update():
            signal.raise_signal(signal.SIGCHLD)
    assert guard.step == 1


def test_a_forked_child_dies_of_sigterm_without_stopping_its_parent(tmp_path, state):
    with Guard(tmp_path, state) as guard:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[WAIT_LIMIT])
        child.start()
        child.terminate()
        child.join()
        train(guard, state)
    assert child.exitcode == -signal.SIGTERM
    assert not steps_in(tmp_path)


def test_the_users_own_format(tmp_path):
    class Counter(dict):
        state_dict, load_state_dict = dict.copy, dict.update

    codec = {
        "save": lambda checkpoint, path: Path(path).write_text(json.dumps(checkpoint)),
        "load": lambda path: json.loads(Path(path).read_text()),
    }
    with Guard(tmp_path, {"counter": Counter(seen=3)}, **codec) as guard:
        guard.save()
    with Guard(tmp_path, {"counter": (resumed := Counter())}, **codec):
        assert resumed == {"seen": 3}


def test_a_slow_save_is_foreseen_after_the_first_step(tmp_path, state, caplog, monkeypatch):
    monkeypatch.setattr(_forecast, "PROBE_BYTES", 100)
    monkeypatch.setattr(_forecast, "SAVE_BUDGET", 0)
    with Guard(tmp_path, state) as guard:
        train(guard, state)
        train(guard, state)
    assert caplog.text.count("would take about") == 1


def test_a_stored_checkpoint_of_version_1_resumes(tmp_path, state):
    """Never regenerate the sample: it stands for the files that users have."""
    shutil.copytree(SAMPLES / "version-1", tmp_path, dirs_exist_ok=True)
    with Guard(tmp_path, state) as guard:
        model = state["model"].module
        assert guard.step == state["scheduler"].last_epoch == model[1].num_batches_tracked == 3
        assert model[0].weight.flatten().tolist() == pytest.approx(SAMPLE_WEIGHTS, abs=1e-4)
        assert state["optimizer"].state[model[0].weight]["step"] == 3
        assert state["optimizer"].param_groups[0]["lr"] == 0.0625
        train(guard, state)


@pytest.mark.parametrize(
    "other, message",
    [
        ({"extra": nn.Linear(1, 1)}, "but the job has"),
        ({"model": nn.Linear(1, 1)}, r"not fit state\['model'\]"),
    ],
)
def test_another_jobs_checkpoint_is_refused(tmp_path, state, other, message):
    shutil.copytree(SAMPLES / "version-1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(CheckpointError, match=message), Guard(tmp_path, {**state, **other}):
        pass


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"directory": 5}, TypeError, "directory must be a path"),
        ({"state": [1]}, TypeError, "state must map"),
        ({"state": {}}, ArgumentError, "empty"),
        ({"state": {"step": 5}}, TypeError, "state_dict"),
        ({"stall_limit": "5"}, TypeError, "stall_limit"),
        ({"save_timeout": float("nan")}, ArgumentError, "save_timeout"),
        ({"save_every": 0}, ArgumentError, "save_every must be at least 1"),
        ({"keep": 1.5}, TypeError, "keep must be a whole number"),
        ({"snapshots": "no"}, TypeError, "snapshots"),
        ({"directory": "s3://bucket/run"}, ArgumentError, "is a URL"),
        ({"directory": Path("gs://bucket/run")}, ArgumentError, "is a URL"),
        ({"save": "fast"}, TypeError, "callable"),
        ({"signals": [signal.SIGKILL]}, ArgumentError, "cannot be used"),
        ({"insecure": "no"}, TypeError, "insecure"),
        ({"heartbeat_timeout": 0.001}, ArgumentError, "did not start.*heartbeat"),
        ({"tls": TLS("absent.pem", "absent.key", "absent.pem")}, ArgumentError, "did not start.*absent"),
        ({"directory": __file__}, CheckpointError, "cannot write checkpoints"),
    ],
)
def test_bad_arguments(tmp_path, state, arguments, error, message):
    with pytest.raises(error, match=message), Guard(**{"directory": tmp_path, "state": state, **arguments}):
        pass


def test_misuse(tmp_path, state):
    guard = Guard(tmp_path, state)
    with pytest.raises(StateError, match="before its `with` block"):
        print(guard.step)
    with guard, guard.update():
        with pytest.raises(StateError, match="inside an update"):
            guard.save()
        with pytest.raises(StateError, match="not inside another"), Guard(tmp_path, state):
            pass
        with ThreadPoolExecutor() as pool, pytest.raises(StateError, match="main thread"):
            pool.submit(guard.save).result()
    with pytest.raises(StateError, match="belongs inside"):
        guard.save()
