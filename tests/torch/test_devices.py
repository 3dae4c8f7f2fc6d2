"""The path for accelerators, with a stand-in whose side stream runs only when it is waited for."""

import contextlib
import signal

import pytest
import torch
import torch.distributed as dist
from digests import digest
from test_steps import learn, new_state, no_forced_exit, saved, steps_in  # noqa: F401

from rankcall import StateError
from rankcall.torch import Guard, Stopped, _devices, _random

pytestmark = pytest.mark.usefixtures("process_group")


class Device:
    """It is its own module, streams and events."""

    def __init__(self):
        self.queue, self.calls, self.on_poll = [], 0, None

    def __getattribute__(self, name):
        if callable(getattr(Device, name, None)):
            self.calls += 1
        return super().__getattribute__(name)

    def _itself(self, *_):
        return self

    Stream = current_stream = record_event = wait_stream = _itself

    def stream(self, _):
        return contextlib.nullcontext()

    def wait_event(self, _):
        while self.queue and not self.on_poll:
            self.queue.pop(0)()

    def query(self):
        if self.on_poll:
            self.on_poll()
        self.wait_event(self)
        return not self.queue

    def get_rng_state(self, _):
        return torch.tensor([1, 2], dtype=torch.uint8)

    def set_rng_state(self, state, _):
        self.restored = state.tolist()


@pytest.fixture
def device(monkeypatch):
    stand_in, copy = Device(), _devices.Transfer._copy
    monkeypatch.setattr(_devices, "is_on_host", lambda tensor: False)
    monkeypatch.setattr(_devices, "pinned", lambda size: torch.empty(size, dtype=torch.uint8))
    monkeypatch.setattr(_devices.Transfer, "_copy", lambda self: stand_in.queue.append(lambda: copy(self)))
    for module in _devices, _random:
        monkeypatch.setattr(module, "module_of", lambda _: stand_in)
    return stand_in


def weights(state):
    return digest(state["model"].state_dict())


@pytest.mark.parametrize("bracket", [lambda guard: guard.update(), lambda _: contextlib.nullcontext()])
def test_the_copy_overlaps_the_forward_pass_and_is_of_the_steps_beginning(tmp_path, device, bracket):
    state, after = new_state(), {}
    with Guard(tmp_path, state, save_every=1, keep=None) as guard:
        for step in guard.steps(4):
            assert bool(device.queue) == (step > 0)
            state["model"](torch.randn(4, 2)).square().sum().backward()
            with bracket(guard):
                state["optimizer"].step()
            after[step + 1] = weights(state)
    assert {step: digest(saved(tmp_path, step)["state"]["model"]) for step in steps_in(tmp_path)} == after
    with Guard(tmp_path, new_state()):
        assert device.restored == [1, 2]


def test_a_copy_that_a_write_has_overlapped_is_never_used(tmp_path, device):
    state = new_state()
    with (
        pytest.raises(StateError, match="while they are copied"),
        Guard(tmp_path, state, save_every=1) as guard,
    ):
        for step in guard.steps(100):
            if step >= 2:
                state["model"][2].weight.data[7, 7] += 1
            learn(state)
    assert steps_in(tmp_path) == [1]


def test_a_stream_that_hangs_holds_up_no_save_and_is_not_touched_again(tmp_path, device):
    state, calls = new_state(), []

    def hang():
        signal.raise_signal(signal.SIGTERM)
        guard._stop.decided.wait()
        calls.append(device.calls + 1)  # The rest of this poll is the last.

    with pytest.raises(Stopped, match="step 2 is saved"), Guard(tmp_path, state) as guard:
        for step in guard.steps(10):
            device.on_poll = hang if step == 3 else None
            with guard.update():
                learn(state)
    assert calls == [device.calls] and steps_in(tmp_path) == [2]


@pytest.mark.parametrize("last", [True, False])
def test_a_step_on_partial_sums_is_never_saved(tmp_path, device, monkeypatch, last):
    """An all-reduce that was aborted returns as if it had succeeded, and only the next collective raises."""
    state = new_state()

    def fail(*_, **__):
        raise ConnectionError("the communicator was aborted")

    with pytest.raises(ConnectionError), Guard(tmp_path, state, save_every=1) as guard:
        for step in guard.steps(3 if last else 10):
            dist.barrier()
            with guard.update():
                learn(state)
            if step == 2:
                monkeypatch.setattr(dist, "barrier", fail)
    assert steps_in(tmp_path) == [1, 2]
