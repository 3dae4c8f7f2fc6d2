"""What any writer must know of the attempt that a state comes from."""

from __future__ import annotations

import json
from typing import NamedTuple

from .. import snapshot

JOB_PIECE = "job"


class Job(NamedTuple):
    attempt: str  # Two attempts may have different states at one step.
    sharded: bool
    keep: int | None
    has_own_save: bool
    save_timeout: float

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def of(cls, generation: snapshot.Generation) -> Job:
        return cls(*json.loads(generation.read(JOB_PIECE, 0)))
