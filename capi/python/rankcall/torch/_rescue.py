"""Who writes the checkpoint once a job has stopped. No I/O and no clock.

A rescue goes in rounds. The controller sends one `Order` to every rank, each answers with its `Standing`,
and the next order follows from the standings. A rank that has had an order starts no further update, and
obeys a repeated order only once. So two controllers can rescue the same job at once, with no election
between them: they hear the same standings and name the same writer, and either may die at any time.
"""

from __future__ import annotations

import json
from enum import Enum
from typing import NamedTuple

from .._report import fold

ACTION = "torch.rescue"

ROUND = 2.0  # The longest that a round takes, in seconds.
PATIENCE = 10.0  # For a rank or a controller that is silent, and for an update that does not end.
LAST_HOPE = 30.0  # The same for a rank, while no other could write in its place.
MAX_FAILED_WRITES = 3  # Beyond these, the trouble is the storage and not the writer.


class Condition(str, Enum):
    UPDATING = "updating"  # In the middle of an optimiser step, or not heard from yet.
    TORN = "torn"  # Its optimiser step was interrupted, so it holds nothing.
    HOLDING = "holding"
    WRITING = "writing"
    SAVED = "saved"
    FAILED = "failed"


class Standing(NamedTuple):
    """What a rank says of itself. `step` counts its complete steps."""

    condition: Condition
    step: int
    error: str = ""

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> Standing:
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
        self._standings = dict.fromkeys(ranks, Standing(Condition.UPDATING, 0))
        self._heard_at = dict.fromkeys(ranks, now)
        self._began = now
        # These outlive the rank that told them.
        self._saved: Outcome | None = None
        self._failures: dict[int, str] = {}

    def hear(self, rank: int, standing: Standing, now: float) -> None:
        self._standings[rank] = standing
        # To say "still updating" buys no time: the update may be what hangs.
        self._heard_at[rank] = self._began if standing.condition is Condition.UPDATING else now
        if standing.condition is Condition.SAVED and standing.step > self._saved_step():
            self._saved = Outcome(standing.step, f"rank {rank} saved step {standing.step}")
        elif standing.condition is Condition.FAILED:
            self._failures[rank] = standing.error

    def lose(self, rank: int) -> None:
        self._standings.pop(rank, None)

    def decide(self, now: float) -> Order:
        heard = self._heard_since(now - PATIENCE)
        if not self._saved and not self._candidates(heard):
            heard = self._heard_since(now - LAST_HOPE)
        # Survivors can be a step apart, so the first to answer may not hold the newest.
        if any(standing.condition in (Condition.UPDATING, Condition.WRITING) for standing in heard.values()):
            return Order(self._cause)
        candidates = self._candidates(heard)
        if candidates and len(self._failures) < MAX_FAILED_WRITES:
            # The lowest rank breaks a tie, because DDP takes its buffers from rank 0.
            return Order(self._cause, writer=min(candidates, key=lambda rank: (-heard[rank].step, rank)))
        step, text = self._saved or Outcome(None, self._why_nothing_was_saved())
        # A survivor's SIGTERM or broken collective is often known sooner than the death behind it.
        if lost := self._heard_at.keys() - self._standings.keys():
            text += f"; lost ranks: {fold(lost)}"
        return Order(self._cause, outcome=Outcome(step, text))

    def _saved_step(self) -> int:
        return (self._saved and self._saved.step) or 0

    def _heard_since(self, time: float) -> dict[int, Standing]:
        return {rank: standing for rank, standing in self._standings.items() if self._heard_at[rank] > time}

    def _candidates(self, standings: dict[int, Standing]) -> list[int]:
        return [
            rank
            for rank, standing in standings.items()
            if standing.condition is Condition.HOLDING and standing.step > self._saved_step()
        ]

    def _why_nothing_was_saved(self) -> str:
        failures = "; ".join(f"rank {rank}: {error}" for rank, error in sorted(self._failures.items()))
        return f"nothing was saved ({failures or 'no survivor holds a complete step'})"
