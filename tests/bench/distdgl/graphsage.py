"""Trains GraphSAGE with DistDGL. As a script it is a server or a trainer, as DGL's variables say.

A trainer carries out the lines of its input, and answers each with a line that begins with "result". The
job is as DGL's users write one, apart from the call of `install` if JOB_COMMUNICATOR is "rankcall".
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any, NamedTuple

import dgl
import torch
from dgl.nn import SAGEConv

CLASSES, HIDDEN, EMBEDDED = 4, 16, 8


class Size(NamedTuple):
    nodes: int
    degree: int
    features: int
    training_nodes: int
    batch: int
    fanouts: list[int]


def partition(folder: str, size: Size) -> None:
    """A node's label shows in its features, and most of its neighbours share it."""
    torch.manual_seed(0)
    labels, targets = torch.arange(size.nodes) % CLASSES, torch.arange(size.nodes).repeat(size.degree)
    sources = torch.randint(size.nodes // CLASSES, targets.shape) * CLASSES + labels[targets]
    graph = dgl.graph((sources, targets), num_nodes=size.nodes)
    graph.ndata["label"] = labels
    graph.ndata["feature"] = torch.randn(CLASSES, size.features)[labels] / 4 + torch.randn(
        size.nodes, size.features
    )
    graph.ndata["train"] = torch.arange(size.nodes) < size.training_nodes
    dgl.distributed.partition_graph(graph, "graph", 2, folder, part_method="random")


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(inputs, HIDDEN, "mean"), SAGEConv(HIDDEN, CLASSES, "mean")

    def forward(self, blocks: Any, features: Any) -> Any:
        return self.second(blocks[1], self.first(blocks[0], features).relu())


class Trainer:
    def __init__(self, size: Size, has_embedding: bool) -> None:
        self.graph = graph = dgl.distributed.DistGraph("graph")
        torch.manual_seed(0)
        self.model = torch.nn.parallel.DistributedDataParallel(
            Model(size.features + EMBEDDED * has_embedding)
        )
        self.optimizers = [torch.optim.Adam(self.model.parameters(), 0.01)]
        self.embedding = None
        if has_embedding:
            self.embedding = dgl.distributed.DistEmbedding(graph.num_nodes(), EMBEDDED, "embedding", zeros)
            self.optimizers.append(dgl.distributed.optim.SparseAdagrad([self.embedding], 0.05))
        # It comes last, since PyTorch 2.3 can deadlock if its queue and the optimiser import at once.
        nodes = dgl.distributed.node_split(graph.ndata["train"], graph.get_partition_book(), force_even=True)
        sampler = dgl.dataloading.NeighborSampler(size.fanouts)
        self.loader = dgl.dataloading.DistNodeDataLoader(graph, nodes, sampler, batch_size=size.batch)

    def epoch(self) -> dict[str, float]:
        self.graph.barrier()
        began, losses = time.perf_counter(), []
        for inputs, outputs, blocks in self.loader:
            features = self.graph.ndata["feature"][inputs]
            if self.embedding is not None:
                features = torch.cat([features, self.embedding(inputs)], 1)
            loss = torch.nn.functional.cross_entropy(
                self.model(blocks, features), self.graph.ndata["label"][outputs]
            )
            for optimizer in self.optimizers:
                optimizer.zero_grad()
            loss.backward()
            for optimizer in self.optimizers:
                optimizer.step()
            losses.append(loss.item())
        return {"loss": sum(losses) / len(losses), "seconds": time.perf_counter() - began}

    def prepare_pulls(self) -> dict[str, float]:
        book = self.graph.get_partition_book()
        self.remote = [inputs[book.nid2partid(inputs) != book.partid] for inputs, _, _ in self.loader]
        return {"rows": sum(map(len, self.remote)) / len(self.remote)}

    def pull(self) -> dict[str, float]:
        """The mean time for the remote features of one batch."""
        features, began = self.graph.ndata["feature"], time.perf_counter()
        for ids in 3 * self.remote:
            features[ids]
        return {"seconds": (time.perf_counter() - began) / (3 * len(self.remote))}

    def processes(self) -> dict[str, list[int]]:
        samplers = dgl.distributed.dist_context.get_sampler_pool()[0].process_list
        return {"samplers": [each.pid for each in samplers], "client": [dgl.distributed.rpc.get_rank()]}

    def evaluate(self, expression: str) -> Any:
        return eval(expression, {"dgl": dgl, "torch": torch, "graph": self.graph})


def zeros(shape: Any, dtype: Any) -> Any:
    return torch.zeros(shape, dtype=dtype)


def main() -> None:
    if os.environ["JOB_COMMUNICATOR"] == "rankcall":
        import rankcall.dgl

        rankcall.dgl.install()
    dgl.distributed.initialize(os.environ["DGL_IP_CONFIG"])  # A server does not return from it.
    torch.distributed.init_process_group("gloo")
    trainer = Trainer(Size(*json.loads(sys.argv[1])), json.loads(sys.argv[2]))
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print("result", json.dumps(getattr(trainer, name)(*arguments)))


if __name__ in ("__main__", "__mp_main__"):  # A spawned sampler has the second name.
    # A trainer and its sampler share a log, so each writes a line at once, and none lands inside another.
    sys.stdout.reconfigure(line_buffering=True, write_through=False)  # type: ignore[union-attr]
if __name__ == "__main__":
    main()
