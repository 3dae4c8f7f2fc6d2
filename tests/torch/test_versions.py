"""The layouts that the oldest supported PyTorch has on a CPU. It needs no torchdata."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformer
from digests import digest

from rankcall.torch import Guard

STEPS, HOLD_AT = 6, 4


def build(layout):
    torch.manual_seed(0)
    job = getattr(transformer, layout)(transformer.Transformer())
    torch.manual_seed(1 if job.same_data else 1 + dist.get_rank())
    return job


def train(rank, directory, layout):
    job = build(layout)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(job.optimizer, 0.01, STEPS + 1, cycle_momentum=False)
    with Guard(directory, {"model": job.model, "optimizer": job.optimizer, "scheduler": scheduler}) as guard:
        rank.note("resumed", step=guard.step)
        for step in guard.steps(STEPS):
            rank.reach(step)
            job.optimizer.zero_grad()
            job.backward(torch.randint(transformer.WORDS, (2, transformer.LENGTH)))
            job.optimizer.step()
            scheduler.step()
        guard.save()
    rank.note("result", digest=digest(job.model.state_dict()))


def load_with_pytorch(rank, checkpoint, layout):
    state = {"model": build(layout).model.state_dict()}
    dcp.load(state, checkpoint_id=checkpoint)
    rank.note("result", digest=digest(state["model"]))


@pytest.mark.parametrize("layout", ["ddp", "zero", "tensor_parallel"])
def test_a_job_whose_ranks_are_all_killed_resumes_exactly(launch, tmp_path, layout):
    expected = launch(2, train, tmp_path / "clean", layout).results()
    job = launch(2, train, tmp_path / "struck", layout, hold_at=HOLD_AT)
    job.await_step(HOLD_AT)
    job.kill()
    job.wait()
    job = launch(2, train, tmp_path / "struck", layout)
    assert job.results() == expected
    assert job.resumed_at == HOLD_AT
    if layout == "tensor_parallel":
        checkpoint = tmp_path / "struck" / f"step-{STEPS:09}"
        assert launch(2, load_with_pytorch, checkpoint, layout).results() == expected
