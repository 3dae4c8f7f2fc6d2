"""Three stages pass micro-batches down a pipeline, and none gets further ahead than its buffer allows.

export PADDLE_TRAINER_ENDPOINTS=127.0.0.1:29700,127.0.0.1:29701,127.0.0.1:29702
for rank in 0 1 2; do PADDLE_TRAINER_ID=$rank python pipeline.py & done; wait
"""

import os
from collections import deque

import numpy as np

from rankcall.bus import Message, MessageBus, MessageType

MICRO_BATCHES = 8
BUFFER_SIZES = (3, 1)  # How many micro-batches may be unanswered on each edge.
LAYERS = (lambda x: x + 1, lambda x: x * 2, lambda x: x.sum())
TIMEOUT = 60


def run_stage(bus: MessageBus, stage: int) -> None:
    """Stage k is rank k, and its one interceptor has the id k too."""
    first, last = stage == 0, stage == len(LAYERS) - 1
    inputs = deque((k, np.full(4, k, "float32")) for k in range(MICRO_BATCHES) if first)
    finished = unanswered = 0
    while finished < MICRO_BATCHES or unanswered:
        if inputs and (last or unanswered < BUFFER_SIZES[stage]):
            k, x = inputs.popleft()
            y = LAYERS[stage](x)
            if last:
                print(f"micro-batch {k}: {y}")
            else:
                bus.send(stage + 1, Message(stage, stage + 1, MessageType.DATA_WITH_VARS, k, {"x": y}))
                unanswered += 1
            if not first:
                bus.send(stage - 1, Message(stage, stage - 1, MessageType.DATA_IS_USELESS, k))
            finished += 1
        elif (message := bus.recv(stage, TIMEOUT)) is None:
            raise TimeoutError(f"the neighbours of stage {stage} are silent")
        elif message.type == MessageType.DATA_IS_USELESS:
            unanswered -= 1
        else:
            inputs.append((message.scope_idx, message.vars["x"]))


if __name__ == "__main__":
    rank = int(os.environ["PADDLE_TRAINER_ID"])
    with MessageBus(rank, os.environ["PADDLE_TRAINER_ENDPOINTS"], interceptors=[rank]) as bus:
        run_stage(bus, rank)
        bus.barrier(TIMEOUT)  # Nobody leaves while another is still sending.
