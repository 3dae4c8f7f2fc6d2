"""Two trainers fit a click-through model on two servers, which are killed and restarted from a save.

The logit of a click is a weight for the user and one for the item, the product of their embeddings, and a
dense linear part for the context. Run it with `python click_through.py`.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np

from rankcall import ps

SERVERS, TRAINERS = 2, 2
USERS, ITEMS, CONTEXT, WIDTH = 600, 400, 4, 8
BATCH, FIRST_STEPS, LATER_STEPS = 1000, range(150), range(150, 800)

DENSE, SPARSE, BARRIER = range(3)
TABLES = [
    ps.Dense(DENSE, CONTEXT, "sgd", learning_rate=0.1),
    ps.Sparse(SPARSE, WIDTH, "adagrad", learning_rate=0.1, initial_range=0.1, shards=8),
    ps.Barrier(BARRIER, TRAINERS),
]

spawn = multiprocessing.get_context("spawn")  # The library cannot be used in a forked child.
TASTES = np.random.default_rng(0).normal(size=(USERS + ITEMS, 4))


class Batch(NamedTuple):
    keys: np.ndarray  # A user and an item in each row.
    context: np.ndarray  # Its first column is 1, for the bias.
    clicks: np.ndarray


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def generate(seed: int, size: int = BATCH) -> Batch:
    """Users click mostly on the items that match their taste, which no weight of one key can tell."""
    random = np.random.default_rng([1, seed])
    keys = random.integers([0, USERS], [USERS, USERS + ITEMS], (size, 2))
    context = np.column_stack([np.ones(size), random.normal(size=(size, CONTEXT - 1))])
    logits = TASTES[keys].prod(axis=1).sum(axis=1) + context @ [-1, 0.5, -0.5, 0.25]
    return Batch(keys, context, random.random(size) < sigmoid(logits))


def held_out() -> Batch:
    return generate(LATER_STEPS.stop, 50_000)


def auc(scores: np.ndarray, clicks: np.ndarray) -> float:
    """The chance that a click scores above an impression without one."""
    misses = np.sort(scores[~clicks])
    return np.searchsorted(misses, scores[clicks]).mean() / len(misses)


def predict(client: ps.Client, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The chance of each click, and the embeddings."""
    sparse, dense = client.pull_sparse(SPARSE, batch.keys), client.pull_dense(DENSE)  # Side by side.
    weights, embeddings = sparse.result()[..., 0], sparse.result()[..., 1:]
    logits = weights.sum(axis=1) + embeddings.prod(axis=1).sum(axis=1) + batch.context @ dense.result()
    return sigmoid(logits), embeddings


def train(id: int, servers: list[str], steps: range) -> None:
    with ps.Client(TABLES, servers, id=id) as client:  # Its end raises if a push has failed.
        client.barrier(BARRIER).result()
        for step in steps[id::TRAINERS]:
            batch = generate(step)
            chances, embeddings = predict(client, batch)
            errors = chances - batch.clicks
            rows = np.empty((BATCH, 2, client.shape(SPARSE).push_width), np.float32)
            rows[..., 0], rows[..., 1], rows[..., 2] = [0, 1], 1, batch.clicks[:, None]  # Slot, show, click.
            rows[..., 3] = errors[:, None]
            rows[..., 4:] = errors[:, None, None] * embeddings[:, ::-1]
            client.push_sparse(SPARSE, batch.keys, rows)
            client.push_dense(DENSE, errors @ batch.context / BATCH)


def run_trainers(servers: list[str], steps: range) -> None:
    with spawn.Pool(TRAINERS) as pool:
        pool.starmap(train, [(id, servers, steps) for id in range(TRAINERS)], chunksize=1)


def serve(index: int, data_dir: str, load: str | None, parent: Connection) -> None:
    with ps.Server(
        TABLES, "127.0.0.1:0", index=index, servers=SERVERS, data_dir=data_dir, load=load
    ) as server:
        parent.send(server.address)
        server.wait()


@contextlib.contextmanager
def run_servers(data_dir: str, load: str | None = None) -> Iterator[list[str]]:
    """Gives their addresses, and kills them afterwards."""
    with contextlib.ExitStack() as stack:
        addresses = []
        for index in range(SERVERS):
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=serve, args=(index, data_dir, load, theirs))
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
            addresses.append(ours.recv())
        yield addresses


def report(when: str, client: ps.Client) -> None:
    batch = held_out()
    print(f"AUC {auc(predict(client, batch)[0], batch.clicks):.4f} {when}")


def main() -> None:
    with tempfile.TemporaryDirectory() as data_dir:
        with run_servers(data_dir) as servers, ps.Client(TABLES, servers) as client:
            run_trainers(servers, FIRST_STEPS)
            client.save(ps.ALL_TABLES, "checkpoint").result()
            report("at the save", client)
        with run_servers(data_dir, load="checkpoint") as servers, ps.Client(TABLES, servers) as client:
            report("after the restart", client)
            run_trainers(servers, LATER_STEPS)
            report("at the end", client)


if __name__ == "__main__":
    main()
