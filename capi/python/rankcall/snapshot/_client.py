"""What a rank and any other program can ask of a keeper, and the calls that find one by its job's name."""

from __future__ import annotations

import ctypes
import json
from typing import Any

from .. import _arguments
from .._abi import Code
from ._generation import Generation
from ._waits import Waiter


class KeeperUser(Waiter):
    """A rank or a client."""

    _own_rank: int | None = None

    def newest(self, timeout: float | None = None) -> Generation | None:
        """Holds the newest committed generation. None if there is none yet, and LostError if it is lost.

        Before a rank's first step it is the same on every rank: the state to resume from.
        """
        generation = Generation(self, "newest", self._own_rank, timeout)
        return None if generation.closed else generation

    def status(self, timeout: float | None = None) -> dict[str, Any]:
        """Asks the keeper what it knows."""

        def attempt(ms: int) -> bytes:
            needed = ctypes.c_size_t(1024)
            while True:
                buffer = ctypes.create_string_buffer(2 * needed.value)
                if not self._call("status_json", ms, buffer, len(buffer), needed, allow=(Code.BUFFER,)):
                    return buffer.value

        known: dict[str, Any] = json.loads(self._wait_whole(attempt, timeout))
        return known


class _Client(KeeperUser):
    _kind = "snapshot_client"

    def __init__(self, job: str, machine: str | None) -> None:
        super().__init__(_arguments.text("job", job), _arguments.optional_text("machine", machine))

    def _release(self) -> None:
        self._destroy()


def status(job: str, *, machine: str | None = None, timeout: float | None = None) -> dict[str, Any]:
    """Asks a job's keeper on this machine what it knows, or raises NoKeeper."""
    with _Client(job, machine) as client:
        return client.status(timeout)


def newest(job: str, *, machine: str | None = None, timeout: float | None = None) -> Generation | None:
    """As `Rank.newest`, for a program that is no rank."""
    with _Client(job, machine) as client:
        return client.newest(timeout)


def stop(job: str, *, machine: str | None = None, timeout: float | None = None) -> None:
    """Ends a job's keeper on this machine, with its state. Refused while ranks or readers are connected."""
    with _Client(job, machine) as client:
        # A first slice that timed out might still have stopped the keeper.
        client._wait_whole(lambda ms: client._call("stop", ms), timeout, quick=False)
