"""Who writes the checkpoint once a job has stopped. No I/O and no clock.

A rescue goes in rounds. The controller sends one `Order` to every rank, each answers with its `RankStatus`,
and the next order follows from the statuses. A rank that has had an order starts no further update, and
carries out a repeated order only once. So two controllers can rescue the same job at once, with no election
between them: they get the same statuses and name the same writer, and either may die at any time.
"""

from __future__ import annotations

import json
from enum import Enum
from typing import NamedTuple

from .._report import fold

ACTION = "torch.rescue"

ROUND_TIMEOUT = 2.0  # The longest that a round takes, in seconds.
# How long to wait for a silent rank or controller, and for an update that does not end.
SILENCE_TIMEOUT = 10.0
ONLY_WRITER_TIMEOUT = 30.0  # How long to wait for such a rank while no other rank could write in its place.
MAX_FAILED_WRITES = 3  # Beyond these, the trouble is the storage and not the writer.


class Condition(str, Enum):
    UPDATING = "updating"  # In the middle of an optimiser step, or not heard from yet.
    TORN = "torn"  # Its optimiser step was interrupted, so it holds nothing.
    HOLDING = "holding"
    WRITING = "writing"
    SAVED = "saved"
    FAILED = "failed"


class RankStatus(NamedTuple):
    """What a rank says of itself. `step` counts its complete steps."""

    condition: Condition
    step: int
    error: str = ""

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> RankStatus:
        condition, step, error = json.loads(data)
        return cls(Condition(condition), step, error)


class Outcome(NamedTuple):
    """How a rescue ended. `step` is None if nothing was saved."""

    step: int | None
    text: str


class Order(NamedTuple):
    """Every order means "stop". One with an outcome is the last, and lets the ranks go."""

    cause: str
    writer: int | None = None
    outcome: Outcome | None = None

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> Order:
        cause, writer, outcome = json.loads(data)
        return cls(cause, writer, outcome and Outcome(*outcome))


class Rescue:
    """One controller's knowledge of the ranks, and the order that follows from it."""

    def __init__(self, cause: str, ranks: list[int], now: float) -> None:
        self._cause = cause
        self._statuses = dict.fromkeys(ranks, RankStatus(Condition.UPDATING, 0))
        self._heard_at = dict.fromkeys(ranks, now)
        self._began = now
        # These two are kept even after the rank that reported them is lost.
        self._saved: Outcome | None = None
        self._failures: dict[int, str] = {}

    def record(self, rank: int, status: RankStatus, now: float) -> None:
        self._statuses[rank] = status
        # "Still updating" does not extend the timeout, because the update may be what hangs.
        self._heard_at[rank] = self._began if status.condition is Condition.UPDATING else now
        if status.condition is Condition.SAVED and status.step > self._saved_step():
            self._saved = Outcome(status.step, f"rank {rank} saved step {status.step}")
        elif status.condition is Condition.FAILED:
            self._failures[rank] = status.error

    def mark_lost(self, rank: int) -> None:
        self._statuses.pop(rank, None)

    def decide(self, now: float) -> Order:
        heard = self._heard_since(now - SILENCE_TIMEOUT)
        if not self._saved and not self._candidates(heard):
            heard = self._heard_since(now - ONLY_WRITER_TIMEOUT)
        # Survivors can be a step apart, so the first to answer may not hold the newest.
        if any(status.condition in (Condition.UPDATING, Condition.WRITING) for status in heard.values()):
            return Order(self._cause)
        candidates = self._candidates(heard)
        if candidates and len(self._failures) < MAX_FAILED_WRITES:
            # The lowest rank breaks a tie, because DDP takes its buffers from rank 0.
            return Order(self._cause, writer=min(candidates, key=lambda rank: (-heard[rank].step, rank)))
        step, text = self._saved or Outcome(None, self._why_nothing_was_saved())
        # A survivor's SIGTERM or broken collective is often known sooner than the death behind it.
        if lost := self._heard_at.keys() - self._statuses.keys():
            text += f"; lost ranks: {fold(lost)}"
        return Order(self._cause, outcome=Outcome(step, text))

    def _saved_step(self) -> int:
        return (self._saved and self._saved.step) or 0

    def _heard_since(self, time: float) -> dict[int, RankStatus]:
        return {rank: status for rank, status in self._statuses.items() if self._heard_at[rank] > time}

    def _candidates(self, statuses: dict[int, RankStatus]) -> list[int]:
        return [
            rank
            for rank, status in statuses.items()
            if status.condition is Condition.HOLDING and status.step > self._saved_step()
        ]

    def _why_nothing_was_saved(self) -> str:
        failures = "; ".join(f"rank {rank}: {error}" for rank, error in sorted(self._failures.items()))
        return f"nothing was saved ({failures or 'no survivor holds a complete step'})"
