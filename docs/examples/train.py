"""Trains a small classifier on 4 ranks. Kill any of them, or all: it resumes, and ends with the same weights.

torchrun --standalone --nproc-per-node 4 --max-restarts 3 docs/examples/train.py checkpoints
"""

import argparse
import hashlib

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rankcall.torch import Guard, init_process_group

SAMPLES, BATCH = 4096, 32


def spirals():
    """Points on three interleaved spirals, each labelled with its own."""
    labels = torch.arange(SAMPLES) % 3
    radius = torch.rand(SAMPLES)
    angle = 2 * torch.pi * (labels / 3 + radius) + 0.1 * torch.randn(SAMPLES)
    return TensorDataset(torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels)


def batches(steps):
    """A loader's workers run ahead of the loop, so their batches follow from the step and the rank."""
    for step in steps:
        generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
        yield torch.randint(SAMPLES, [BATCH], generator=generator).tolist()


def train(directory, steps):
    torch.manual_seed(0)
    data = spirals()
    layers = [
        nn.Linear(2, 256),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(256, 256),
        nn.ReLU(),
        nn.Linear(256, 3),
    ]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    with Guard(directory, state, stall_limit=300) as guard:
        loader = iter(DataLoader(data, batch_sampler=batches(range(guard.step, steps)), num_workers=1))
        for step in guard.steps(steps):
            points, labels = next(loader)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(points), labels)
            loss.backward()
            optimizer.step()
            scheduler.step()
            if dist.get_rank() == 0 and step % 50 == 0:
                print(f"step {step}: loss {loss.item():.3f}", flush=True)
        guard.save()

    if dist.get_rank() == 0:
        points, labels = data.tensors
        accuracy = (model.module.eval()(points).argmax(dim=1) == labels).float().mean()
        weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
        print(f"accuracy {accuracy:.3f}, weights {hashlib.sha256(weights).hexdigest()[:16]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="where checkpoints go")
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()
    init_process_group("gloo")
    train(arguments.directory, arguments.steps)
    dist.destroy_process_group()
