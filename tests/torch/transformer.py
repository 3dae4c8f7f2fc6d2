"""A small transformer with dropout, and the ways to lay it out over ranks."""

from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

WORDS, LENGTH, WIDTH = 19, 6, 8


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(0.2)
        self.attention = nn.MultiheadAttention(WIDTH, 2, dropout=0.1, batch_first=True)
        self.up, self.down = nn.Linear(WIDTH, 12), nn.Linear(12, WIDTH)

    def feed(self, x):
        return self.down(self.up(x).relu())

    def forward(self, x):
        x = self.norm(x + self.attention(x, x, x, need_weights=False)[0])
        return x + self.dropout(self.feed(x))


class Transformer(nn.Module):
    """A stage of a pipeline lacks some of the parts, and keeps the names of the rest."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleDict({str(index): Block() for index in range(2)})
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, x):
        for part in self.embedding, *self.blocks.values(), self.head:
            x = x if part is None else part(x)
        return x


def loss_of(logits, words):
    return nn.functional.cross_entropy(logits.flatten(0, 1), words.roll(-1, 1).flatten())


def _job(model, optimizer=None, backward=None, *, same_data=False):
    return SimpleNamespace(
        model=model,
        optimizer=optimizer or torch.optim.AdamW(model.parameters(), lr=0.01, foreach=False),
        backward=backward or (lambda words: loss_of(model(words), words).backward()),
        same_data=same_data,
    )


def ddp(model, **options):
    return _job(DistributedDataParallel(model, bucket_cap_mb=0.001, **options))


def static_ddp(model):
    return ddp(model, static_graph=True)


def zero(model):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = DistributedDataParallel(model)
    return _job(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01))


def fsdp(model, mesh=None):
    from torch.distributed.fsdp import fully_shard

    mesh = mesh or init_device_mesh("cpu", (dist.get_world_size(),))
    for part in *model.blocks.values(), model:
        fully_shard(part, mesh=mesh)
    return _job(model)


def hsdp(model):
    shape = 2, dist.get_world_size() // 2
    return fsdp(model, init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")))


def tensor_parallel(model):
    """Each rank has its own dropout, so the replicated bias of `down` drifts apart."""
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model.blocks.values():
        parallelize_module(block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return _job(model, same_data=True)


def pipeline(model):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank = dist.get_rank()
    if dist.get_world_size() == 1:
        return _job(model)
    del model.blocks[str(1 - rank)]
    setattr(model, "embedding" if rank else "head", None)
    # With the shapes given, the stage makes no trial pass, which would draw random numbers.
    inner = torch.zeros(1, LENGTH, WIDTH, requires_grad=True)
    ends = [
        torch.zeros(1, LENGTH, dtype=torch.long),
        inner,
        torch.zeros(1, LENGTH, WORDS, requires_grad=True),
    ]
    stage = PipelineStage(
        model, rank, 2, torch.device("cpu"), input_args=ends[rank], output_args=ends[rank + 1]
    )
    schedule = ScheduleGPipe(stage, 2, loss_fn=loss_of)
    return _job(
        model,
        backward=lambda words: schedule.step(target=words) if rank else schedule.step(words),
        same_data=True,
    )


def experts(model):
    """Each rank has its own feed-forward layers, which DDP ignores, and sends each a share of its words."""
    from torch.distributed.nn.functional import all_to_all_single

    def exchange(x):
        return all_to_all_single(torch.empty_like(x), x)

    torch.manual_seed(100 + dist.get_rank())
    for block in model.blocks.values():
        block.up.reset_parameters()
        block.feed = lambda x, feed=block.feed: exchange(feed(exchange(x.reshape(-1, WIDTH)))).view_as(x)
    own = [name for name, _ in model.named_parameters() if ".up." in name or ".down." in name]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, own)
    return _job(DistributedDataParallel(model))
