"""A small GPT-2 and its training step. The shape and the batch are those that nanoGPT suggests for a CPU."""

from __future__ import annotations

import gc
import hashlib
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .link import WORLD

LAYERS, HEADS, WIDTH, VOCABULARY = 4, 4, 128, 65
BATCH, CONTEXT = 12, 64  # Each rank's sequences in a step, and their tokens.


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.query_key_value = nn.Linear(WIDTH, 3 * WIDTH)
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Any) -> Any:
        heads = self.query_key_value(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        attended = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class GPT(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(VOCABULARY, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Any) -> Any:
        x = self.blocks(functional.embedding(tokens, self.tokens) + self.positions)
        return functional.linear(self.norm(x), self.tokens)


def new_model() -> Any:
    """It has the same weights in every process."""
    torch.manual_seed(0)
    return GPT()


def distribute(model: Any, layout: str, **ddp_options: Any) -> Any:
    if layout == "ddp":
        return nn.parallel.DistributedDataParallel(model, **ddp_options)
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (WORLD,))
    for part in *model.blocks, model:
        fully_shard(part, mesh=mesh)
    return model


def new_optimizer(model: Any) -> Any:
    return torch.optim.AdamW(model.parameters(), lr=1e-3)


def finish_imports() -> None:
    """Readies a process to fork ranks. The first optimiser imports much, which they then share."""
    new_optimizer(new_model())
    gc.freeze()  # Or else a rank's first full collection would copy every page that has an object in it.


def loss(model: Any, step: int, rank: int) -> Any:
    """The batch follows from the step and the rank, so no job needs to keep a place in the data."""
    generator = torch.Generator().manual_seed(step * WORLD + rank)
    tokens = torch.randint(VOCABULARY, (BATCH, CONTEXT + 1), generator=generator)
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def update(optimizer: Any, loss: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def digest(model: Any) -> str:
    """A hash of this rank's part of the weights."""
    hashed = hashlib.sha256()
    for parameter in model.parameters():
        part = parameter.to_local() if hasattr(parameter, "to_local") else parameter
        hashed.update(part.detach().numpy().tobytes())
    return hashed.hexdigest()
