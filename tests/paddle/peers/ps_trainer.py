"""A static-graph trainer under Paddle's fleet: ps_trainer.py DIRECTORY async|geo ADDRESS...

It prints the servers' configuration as fleet makes it. For each line "train" it takes some steps and prints
their losses, and after any other it saves and stops. All it prints is JSON. An id's label is whether 3
divides it, which only its embedding can learn.
"""

import json
import os
import sys

import numpy as np
from ps_setting import settle_in

import rankcall.paddle

IDS, WIDTH, BATCH, STEPS = 40, 4, 64, 5


def main(directory, mode, *addresses):
    answers = settle_in(directory, "trainer")
    os.environ.update(
        TRAINING_ROLE="TRAINER",
        PADDLE_PSERVERS_IP_PORT_LIST=",".join(addresses),
        PADDLE_TRAINERS_NUM="1",
        PADDLE_TRAINER_ID="0",
        POD_IP="127.0.0.1",
        PADDLE_PORT="19999",  # It is asked for, and not used.
        FLAGS_LAUNCH_BARRIER="0",
    )
    import paddle
    from paddle.distributed import fleet
    from paddle.static import nn

    paddle.enable_static()
    paddle.seed(1)
    fleet.init()
    ids, label = paddle.static.data("ids", [-1, 1], "int64"), paddle.static.data("label", [-1, 1], "float32")
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    if mode == "geo":
        strategy.a_sync_configs = {"k_steps": 2}
        embedding = nn.embedding(ids, [IDS, WIDTH], is_sparse=True, param_attr="embedding")
    else:
        embedding = nn.sparse_embedding(ids, [IDS, WIDTH], param_attr="embedding")
    logit = nn.fc(paddle.reshape(embedding, [-1, WIDTH]), 1, bias_attr=False)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label)
    fleet.distributed_optimizer(paddle.optimizer.SGD(1.0), strategy).minimize(loss)
    runtime = fleet.fleet._runtime_handle
    print(json.dumps(rankcall.paddle.server_config()), file=answers)
    command = input()

    executor, random = paddle.static.Executor(paddle.CPUPlace()), np.random.default_rng(1)
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()

    def step():
        batch = random.integers(1, IDS, (BATCH, 1))  # 0 is padding.
        (value,) = executor.run(feed={"ids": batch, "label": np.float32(batch % 3 == 0)}, fetch_list=[loss])
        if mode == "async":
            runtime._worker.client_flush()
        return float(value)

    while command == "train":
        print(json.dumps([step() for _ in range(STEPS)]), file=answers)
        command = input()
    if mode == "geo":  # Only then does the wrapper have the communicator that this needs.
        runtime._worker.barrier(0)
    fleet.save_persistables(executor, "model")
    fleet.stop_worker()
    print(json.dumps("stopped"), file=answers)


main(*sys.argv[1:])
