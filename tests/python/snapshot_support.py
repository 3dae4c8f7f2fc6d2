"""What the tests of rankcall.snapshot share."""

from __future__ import annotations

import contextlib
import uuid
from typing import Any

from rankcall import snapshot
from support import ANY_PORT, WAIT_LIMIT, in_background


class Job:
    """A job with a name of its own, whose keepers and ranks are in this process."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.name = f"python-test-{uuid.uuid4()}"
        self._cleanup = cleanup

    def keeper(self, machine: str | None = None, **options: Any) -> snapshot.Keeper:
        listen = None if machine is None else ANY_PORT
        return self._cleanup.enter_context(
            snapshot.Keeper(self.name, machine=machine, listen=listen, **options)
        )

    def rank(self, rank: int = 0, world_size: int = 1, **options: Any) -> snapshot.Rank:
        return self._cleanup.enter_context(snapshot.Rank(self.name, rank, world_size, **options))

    def alone(self, **options: Any) -> snapshot.Rank:
        """The only rank of a job with one keeper."""
        self.keeper(**options)
        return self.rank()

    def pair(self) -> list[snapshot.Rank]:
        self.keeper()
        return [self.rank(rank, 2) for rank in range(2)]


def on_each(ranks: list[snapshot.Rank], function: Any) -> list[Any]:
    """Calls a function with all ranks at once."""
    return [future.result(WAIT_LIMIT) for future in [in_background(function, rank) for rank in ranks]]


def committed(rank: snapshot.Rank) -> snapshot.Generation:
    """The generation of the rank's last commit, once that is committed."""
    generation = rank.hold()
    generation.wait()
    return generation
