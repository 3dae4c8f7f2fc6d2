"""A rank that works step by step and saves each step. Its arguments: job, rank, world size, machine, keepers.

It prints the step that it resumes from, and its result. At the step STOP_AT it says so, once a generation is
committed, and then goes on but never takes the last step.
"""

import hashlib
import os
import signal
import sys

from rankcall import snapshot

STEPS = 40
job, number, world_size, machine, *keepers = sys.argv[1:]
stop_at = int(os.environ.get("STOP_AT", 0))

with snapshot.Rank(job, int(number), int(world_size), machine=machine or None, keepers=keepers) as rank:
    start, state = 0, {"model": b"", "shard": number.encode(), "history": b""}
    if generation := rank.newest():
        with generation:
            start, state = generation.step, {name: generation.read(name) for name in generation.pieces()}
    print(start)
    for step in range(start + 1, STEPS + 1):
        if stop_at and step == STEPS:
            signal.pause()
        state["model"] = hashlib.shake_128(state["model"]).digest(20000)
        state["shard"] = hashlib.shake_128(b"".join(state[name] for name in sorted(state))).digest(100000)
        state["history"] += state["shard"][:8]
        rank.save(step, state, holders={"model": snapshot.EVERYONE}, force=step == stop_at)
        if step == stop_at:
            with rank.hold() as generation:
                generation.wait()
            print("committed")
    print(state["history"].hex())
    rank.finish()
