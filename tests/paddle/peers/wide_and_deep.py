"""A wide-and-deep job under Paddle's fleet, in every role. It knows nothing of rankcall.

Each process connects to the test at the Unix socket JOB_SOCKET and says who it is. It then evaluates each
expression that it is sent, and answers with the value or the error. After None comes a last expression, whose
error is not caught. JOB_MODE is async or geo. A sample is a click if 3 divides its wide id or 4 its deep id,
which only the embeddings can learn.
"""

import os
import tempfile
from multiprocessing.connection import Client

import numpy as np
import paddle
from paddle.distributed import fleet
from paddle.static import nn

IDS, WIDTH, BATCH = 40, 4, 64
IS_GEO = os.environ["JOB_MODE"] == "geo"


def embed(ids, name):
    if IS_GEO:
        rows = nn.embedding(ids, [IDS, WIDTH], is_sparse=True, param_attr=name)
    else:
        rows = nn.sparse_embedding(ids, [IDS, WIDTH], param_attr=name)
    return paddle.reshape(rows, [-1, WIDTH])


def start_trainer():
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()


def train(steps):
    dataset = paddle.distributed.QueueDataset()
    dataset.init(batch_size=BATCH, thread_num=1, pipe_command="cat", use_var=[wide_id, deep_id, label])
    with tempfile.NamedTemporaryFile("w", dir=".") as samples:
        for wide, deep in random.integers(1, IDS, (steps * BATCH, 2)):  # 0 is padding.
            print(1, wide, 1, deep, 1, int(wide % 3 == 0 or deep % 4 == 0), file=samples)
        samples.flush()
        dataset.set_filelist([samples.name])
        executor.train_from_dataset(program, dataset)


def variables():
    """This trainer's copy of each parameter that it holds."""
    names = [each.name for each in program.all_parameters() if IS_GEO or each.name.startswith("fc")]
    return {name: np.array(scope.find_var(name).get_tensor()) for name in names}


paddle.enable_static()
fleet.init()
wide_id, deep_id = (paddle.static.data(name, [-1, 1], "int64") for name in ("wide_id", "deep_id"))
label = paddle.static.data("label", [-1, 1], "float32")
logit = paddle.sum(embed(wide_id, "wide"), axis=1, keepdim=True)
logit += nn.fc(nn.fc(embed(deep_id, "deep"), 8, activation="tanh"), 1)
loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label)
strategy = fleet.DistributedStrategy()
strategy.a_sync = True
strategy.a_sync_configs = {"k_steps": 2 if IS_GEO else 0}
if shards := os.environ["JOB_SHARDS"]:
    for name in ("wide", "deep"):
        strategy.sparse_table_configs.add(table_name=name, shard_num=int(shards))
optimizer = paddle.optimizer.SGD(0.5) if IS_GEO else paddle.optimizer.Adam(0.01)
fleet.distributed_optimizer(optimizer, strategy).minimize(loss)

program, scope = paddle.static.default_main_program(), paddle.static.global_scope()
executor, random = paddle.static.Executor(paddle.CPUPlace()), np.random.default_rng()
with Client(os.environ["JOB_SOCKET"]) as test:
    role = f"server {fleet.server_index()}" if fleet.is_server() else f"trainer {fleet.worker_index()}"
    test.send((role, os.getpid()))
    for expression in iter(test.recv, None):
        try:
            test.send(eval(expression))
        except Exception as error:
            test.send(RuntimeError(f"{type(error).__name__}: {error}"))
    eval(test.recv())
