"""The waits that a Guard marks, and the stragglers that it names. Go's tests have the decision."""

import copy
import io
import pickle
import re
import socket
import time
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import transformer
from digests import digest
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import rankcall
from rankcall.torch import Guard, _waits
from rankcall.torch._progress import Progress

PLACES = "data", "forward", "backward", "after"
DELAY = 0.2
IS_OLD = torch.__version__ < "2.6"


class Net(nn.Module):
    """It has buffers, which DDP sends before each forward pass."""

    def __init__(self):
        super().__init__()
        self.spare = nn.Linear(4, 4)
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)

    def forward(self, x, reach=None, *, uses_spare=True):
        x = self.norm(self.first(self.spare(x) if uses_spare else x))
        if reach:
            reach("forward")
            x.register_hook(lambda _: reach("backward"))
        return self.last(x).square().mean()


def build(layout):
    torch.manual_seed(0)
    model = Net()
    if layout in ("ddp", "unused"):
        model = DistributedDataParallel(model, find_unused_parameters=layout == "unused")
    elif layout == "fsdp":
        model.blocks = {"first": model.first, "last": model.last}
        transformer.fsdp(model)
    torch.manual_seed(1 + dist.get_rank())
    return {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1)}


def take_step(state, layout, reach):
    reach("data")
    state["optimizer"].zero_grad()
    state["model"](torch.randn(8, 4), reach, uses_spare=layout != "unused").backward()
    if layout == "own":
        for parameter in state["model"].parameters():
            dist.all_reduce(parameter.grad)
    state["optimizer"].step()
    reach("after")


def record_progress():
    """Returns a list that gets all that this process's workers are told of its progress."""
    told, set_progress = [], rankcall.Worker.set_progress

    def recording(worker, step, phase="", **options):
        told.append(SimpleNamespace(at=time.monotonic(), step=step, phase=phase))
        set_progress(worker, step, phase, **options)

    rankcall.Worker.set_progress = recording
    return told


def lose_time_everywhere(rank, directory, layout):
    """Rank 1 loses time at one place in every other step. Each rank notes when it did, or when it waited."""

    def reach(place):
        if rank.number == 1 and step % 2 and PLACES[step // 2] == place:
            time.sleep(DELAY)
            rank.note("delayed", place=place, until=time.monotonic())

    state, told = build(layout), record_progress()
    with Guard(directory, state, snapshots=False) as guard:
        for step in guard.steps(2 * len(PLACES) + 1):  # noqa: B007
            take_step(state, layout, reach)
    waits = [(each.at, after.at) for each, after in zip(told, told[1:]) if each.phase == rankcall.WAIT_PHASE]
    rank.note("result", digest=waits)


@pytest.mark.parametrize("layout", ["ddp", "unused", "own", *["fsdp"] * (not IS_OLD)])
def test_wherever_a_rank_loses_time_the_other_is_marked_as_waiting(launch, tmp_path, layout):
    job = launch(2, lose_time_everywhere, tmp_path / "job", layout)
    waits = job.results()
    assert [entry.place for entry in job.journal("delayed")] == list(PLACES)
    for entry in job.journal("delayed"):
        # The wait cannot have ended before the delay, and has begun by then unless the machine stood still.
        is_waiting = [any(start < entry.until < end for start, end in each) for each in waits]
        assert is_waiting == [True, False], entry.place


def slow_down(rank, directory):
    """Steps are mostly sleep, so that the load of the machine does not decide."""
    state = build("ddp")
    with Guard(directory, state) as guard:
        for step in guard.steps(35):
            time.sleep(0.12 if rank.number == 1 and step >= 15 else 0.1)
            take_step(state, "ddp", lambda _: None)
    rank.note("result", digest=None)


def test_a_rank_that_is_a_fifth_slower_for_twenty_steps_is_named(launch, tmp_path):
    job = launch(2, slow_down, tmp_path / "job")
    job.results()
    ((rank, host, percent),) = re.findall(r"rank (\d) on (\S+) is a straggler: it works (\d+)%", job.output)
    assert (rank, host) == ("1", socket.gethostname())
    assert 10 <= int(percent) <= 30


def train_compiled(rank, directory):
    def train(state, steps):
        @torch.compile(backend="eager")
        def step():
            loss = state["model"](torch.randn(8, 4))
            loss.backward()
            dist.all_reduce(loss.detach(), async_op=True).wait()

        for _ in steps:
            state["optimizer"].zero_grad()
            step()
            state["optimizer"].step()
        return digest(state["model"].state_dict())

    def patched():
        return vars(dist.Work)["wait"], dist._broadcast_coalesced

    expected, before = train(build("ddp"), range(3)), patched()
    state, told = build("ddp"), record_progress()
    with Guard(directory, state) as guard:
        assert train(state, guard.steps(3)) == expected
        waits = [each.step for each in told if each.phase == rankcall.WAIT_PHASE]
        assert waits.count(1) == 3, waits  # For the buffers, the gradients and the loss.
        told.clear()
        for twin in copy.deepcopy(state["model"].module), pickle.loads(pickle.dumps(state["model"].module)):
            twin(torch.randn(8, 4)).backward()
        torch.save(state["model"], io.BytesIO())
        assert not told
    assert patched() == before
    Progress.begin_wait = None  # A hook that is left would raise.
    train(state, range(1))
    rank.note("result", digest=None)


def test_marking_changes_no_result_nor_compiling_or_copying_and_ends_with_the_block(launch, tmp_path):
    launch(2, train_compiled, tmp_path / "job").results()


def count_waits(rank, directory, layout):
    job, told = getattr(transformer, layout)(transformer.Transformer()), record_progress()
    with Guard(directory, {"model": job.model}, snapshots=False):
        dist.barrier()
    rank.note("result", digest=sum(each.phase == rankcall.WAIT_PHASE for each in told))


@pytest.mark.parametrize("layout", ["tensor_parallel", *["pipeline"] * (not IS_OLD)])
def test_ranks_that_cannot_be_compared_mark_no_waits(launch, tmp_path, layout):
    assert launch(2, count_waits, tmp_path / "job", layout).results() == [0, 0]


def test_no_waits_are_marked_on_accelerators(monkeypatch):
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    state = SimpleNamespace(on_devices=False, modules_differ=False, model=SimpleNamespace(modules=[]))
    assert _waits._can_compare_ranks(state)
    state.on_devices = True
    assert not _waits._can_compare_ranks(state)


def test_a_wait_does_not_restart_a_phase_and_ends_with_its_step():
    told = []
    progress = Progress(
        [SimpleNamespace(set_progress=lambda step, phase="", **_: told.append((step, phase)))]
    )
    with progress.phase("evaluation", 1):
        assert not progress.begin_wait()
    assert progress.begin_wait()
    assert not progress.begin_wait()
    progress.set_step(1)
    assert told == [(0, "evaluation"), (0, ""), (0, "wait"), (1, "")]
