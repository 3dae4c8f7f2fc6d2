"""A loop that is written with accelerate."""

from contextlib import nullcontext

import pytest
import torch
from accelerate import Accelerator, DistributedType
from digests import digest
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from rankcall import ArgumentError, StateError
from rankcall.torch.accelerate import Guard

from .common import ACCUMULATED, BATCH_SIZE, EPOCHS, Observer, Stream, Words, classifier, seed_all


class Unguarded:
    epochs, enumerate = range, enumerate


def train(rank, guarded=True, fault=None, variant=None, data_seed=0, **options):
    """The variant "stream" has data with no length, a loader's worker, a gradient scaler and a `break`."""
    observe, is_stream = Observer(rank, fault), variant == "stream"
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED)
    if is_stream:
        accelerator.scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    seed_all(rank.number)
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.8)
    loader = (
        DataLoader(Stream(), BATCH_SIZE, num_workers=1)
        if is_stream
        else DataLoader(Words(seed=data_seed), BATCH_SIZE, shuffle=True)
    )
    held_out = DataLoader(Words(2), BATCH_SIZE, shuffle=True)
    model, optimizer, scheduler, loader, held_out = accelerator.prepare(
        model, optimizer, scheduler, loader, held_out
    )

    def updates():
        return int(next(iter(optimizer.state.values()), {}).get("step", 0))

    @torch.no_grad()
    def evaluate():
        model.eval()
        loss = sum(cross_entropy(model(each["input_ids"]), each["labels"]) for each in held_out)
        model.train()
        optimizer.param_groups[0]["weight_decay"] = accelerator.reduce(loss).item() / 100

    block = Guard(accelerator, "guard", {"model": model}, **options) if guarded else nullcontext(Unguarded)
    with block as guard:
        for epoch in guard.epochs(EPOCHS + is_stream):
            optimizer.param_groups[0]["lr"] *= 0.9  # A resume inside the epoch must not do this twice.
            for index, batch in guard.enumerate(loader):
                observe("batch", updates())
                with accelerator.accumulate(model):
                    accelerator.backward(cross_entropy(model(batch["input_ids"]), batch["labels"]))
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
                if index == 5:
                    evaluate()
            evaluate()
            accelerator.save_state(f"epoch-{epoch}")
            observe("epoch's end", updates())
            if is_stream and epoch == EPOCHS - 1:
                break
    scaler = accelerator.scaler and accelerator.scaler.state_dict()
    rank.note("result", digest=digest([model.state_dict(), optimizer.state_dict(), scaler]))


def example(rank, program):
    model = classifier()
    optimizer = torch.optim.AdamW(model.parameters())
    names = {
        "accelerator": Accelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED),
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1),
        "loader": DataLoader(Words(), BATCH_SIZE),
        "loss": lambda model, batch: cross_entropy(model(batch["input_ids"]), batch["labels"]),
    }
    exec(program, names)


def mistakes(rank):
    accelerator, bare = Accelerator(cpu=True), classifier()
    with pytest.raises(ArgumentError, match="there is no optimiser"):
        Guard(accelerator, "guard", {"model": bare})
    model, optimizer, loader = accelerator.prepare(
        bare, torch.optim.SGD(bare.parameters()), DataLoader(Words(), BATCH_SIZE)
    )
    with pytest.raises(ArgumentError, match="returned it, in DDP"):
        Guard(accelerator, "guard", {"model": bare})
    for kind, options in ("ReduceLROnPlateau", {}), ("StepLR", {"step_size": 1}):
        scheduler = getattr(torch.optim.lr_scheduler, kind)(optimizer, **options)
        with pytest.raises(ArgumentError, match="scheduler that is not prepared"):
            Guard(accelerator, "guard", {"model": model})
    state = {"model": model, "scheduler": scheduler, "optimizer": optimizer, "loader": loader}
    with Guard(accelerator, "guard", state) as guard:
        with pytest.raises(StateError, match="once in each turn of epochs"):
            guard.enumerate(loader)
        for _ in guard.epochs(1):
            with pytest.raises(StateError, match="not drawn through the Guard"):
                optimizer.step()
            list(guard.enumerate(loader))
            with pytest.raises(StateError, match="once in each turn of epochs"):
                guard.enumerate(loader)
    accelerator.prepare(DataLoader(Words(), num_workers=1, persistent_workers=True))
    with pytest.raises(ArgumentError, match="persistent_workers=True"):
        Guard(accelerator, "guard", state)
    Guard(accelerator, "guard", state, exact_data=False)
    accelerator.state.distributed_type = DistributedType.DEEPSPEED
    with pytest.raises(ArgumentError, match="DEEPSPEED"):
        Guard(accelerator, "guard", state)
