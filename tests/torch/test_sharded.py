"""The checkpoint of a sharded job: PyTorch reads it, and another number of ranks resumes from it."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
import training
import transformer
from digests import digest
from processes import end_descendants

from rankcall.torch import Guard

STEPS = 3


def whole(value):
    return value.full_tensor() if hasattr(value, "full_tensor") else value


def note_whole_state(rank, state):
    """Notes a digest of each parameter and of its optimiser state, by name."""
    optimizer = getattr(state["optimizer"], "optim", state["optimizer"])
    for name, parameter in getattr(state["model"], "module", state["model"]).named_parameters():
        rank.note("tensor", name=name, digest=digest(whole(parameter)))
        for key, value in optimizer.state.get(parameter, {}).items():
            rank.note("tensor", name=f"{name}.{key}", digest=digest(whole(value)))
    rank.note("tensor", name="lr", digest=optimizer.param_groups[0]["lr"])


def resume_and_note(rank, directory, layout):
    job, state = training.build(layout)
    with Guard(directory, state) as guard:
        rank.note("resumed", step=guard.step)
        note_whole_state(rank, state)
        for _ in guard.steps(guard.step + 1):
            job.backward(torch.zeros(2, transformer.LENGTH, dtype=torch.long))
            job.optimizer.step()


def noted(job):
    job.results()
    return {(entry.name, entry.digest) for entry in job.journal("tensor")}


@pytest.mark.parametrize(
    ("layout", "ranks", "new_layout", "new_ranks"),
    [("fsdp", 3, "fsdp", 2), ("zero", 2, "zero", 3), ("pipeline", 2, "pipeline", 1), ("hsdp", 4, "ddp", 1)],
)
def test_it_resumes_on_another_number_of_ranks(launch, tmp_path, layout, ranks, new_layout, new_ranks):
    launch(ranks, training.train, tmp_path, layout, STEPS + 2).results()
    expected = noted(launch(ranks, resume_and_note, tmp_path, layout))
    job = launch(new_ranks, resume_and_note, tmp_path, new_layout)
    assert noted(job) == expected
    assert f"which is of {ranks} ranks" in job.output
    if new_layout != "ddp":
        assert stock_load(tmp_path / f"step-{STEPS + 2:09}") == expected


def stock_load(path):
    from torch.distributed.checkpoint.state_dict import get_state_dict

    model = transformer.Transformer()
    weights, optimizer = get_state_dict(model, torch.optim.AdamW(model.parameters()))
    dcp.load({"model": weights, "optimizer": optimizer}, checkpoint_id=path)
    found = {(name, digest(value)) for name, value in weights.items()}
    found |= {
        (f"{name}.{key}", digest(value))
        for name, each in optimizer["state"].items()
        for key, value in each.items()
    }
    return {*found, ("lr", optimizer["param_groups"][0]["lr"])}


def test_a_snapshot_resumes_on_another_number_of_ranks(launch, tmp_path):
    job = launch(2, training.train, tmp_path, "fsdp", 9, hold_at=STEPS)
    job.await_step(STEPS)
    job.kill()
    job = launch(1, resume_and_note, tmp_path, "fsdp")
    job.results()
    assert job.resumed_at == STEPS


def test_experts_are_never_given_to_other_ranks(launch, tmp_path):
    launch(3, training.train, tmp_path, "experts", STEPS).results()
    job = launch(2, resume_and_note, tmp_path, "experts")
    assert 0 not in job.wait() and "resumes only on 3 ranks" in job.output


def test_a_damaged_part_sets_the_checkpoint_aside(launch, tmp_path):
    expected = launch(2, training.train, tmp_path, "fsdp", 4, save_every=2).results()
    part = tmp_path / "step-000000004/__1_0.distcp"
    part.write_bytes(part.read_bytes().replace(b"\x3d", b"\x3e"))
    job = launch(2, training.train, tmp_path, "fsdp", 4)
    assert job.results() == expected and job.resumed_at == 2
    assert "is set aside" in job.output and list(tmp_path.glob("step-000000004.damaged-*"))


def test_without_snapshots_it_is_written_from_the_live_state(launch, tmp_path):
    expected = launch(2, training.train, tmp_path / "clean", "zero", 6).results()
    job = launch(2, training.train, tmp_path / "struck", "zero", 6, hold_at=5, snapshots=False, save_every=2)
    job.await_step(5)
    end_descendants()
    job = launch(2, training.train, tmp_path / "struck", "zero", 6, snapshots=False)
    assert job.results() == expected and job.resumed_at == 4


def drift(rank, directory):
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    mesh = init_device_mesh("cpu", (2,))
    model = torch.nn.ParameterList([DTensor.from_local(torch.zeros(4096), mesh, [Replicate()])])
    optimizer = torch.optim.Adam(model.parameters())
    with Guard(directory, {"model": model, "optimizer": optimizer}) as guard:
        for step in guard.steps(3):
            optimizer.param_groups[0]["lr"] = 0.1 * step  # A warm-up keeps the replicas equal at first.
            model[0].grad = DTensor.from_local(torch.full([4096], 1.0 - 2 * rank.number), mesh, [Replicate()])
            optimizer.step()
        guard.save()
    rank.note("result", digest=digest(model.state_dict()))


def test_replicas_that_drift_apart_each_get_their_own_back(launch, tmp_path):
    first = launch(2, drift, tmp_path).results()
    assert first[0] != first[1] and launch(2, drift, tmp_path).results() == first
