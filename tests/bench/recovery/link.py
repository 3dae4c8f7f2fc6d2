"""What the benchmark and a job's ranks tell each other, as JSON on a Unix socket."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

WORLD = 4
VICTIM = 2  # The rank that is made to fail.

Event = Literal["step", "failure", "end"]


class Order(NamedTuple):
    """A whole training. The ranks get it again whenever its limit rises, and after a restart."""

    directory: str  # No two trainings have the same.
    layout: str
    steps: int
    limit: int  # The ranks wait once they have finished this many steps.
    doomed: int = 0  # The id of a process that is to signal itself in its next step.
    signal: int = 0


class Report(NamedTuple):
    rank: int
    pid: int
    time: float  # Of the monotonic clock, which all processes share.
    event: Event
    steps: int  # For a step, how many are now finished.
    digest: str  # For the end, that of the weights.


def send(connection: socket.socket, message: Order | Report) -> None:
    connection.send(json.dumps(message).encode())


def receive(connection: socket.socket) -> Any:
    """Returns a message's fields, or None if the other end has gone."""
    try:
        return json.loads(connection.recv(4096) or b"null")
    except ConnectionResetError:
        return None


class Link:
    """A rank's end."""

    def __init__(self, path: str, rank: int) -> None:
        self._rank = rank
        self._connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._connection.connect(path)
        self._order = Order("", "", 0, 0)

    def orders(self) -> Iterator[Order]:
        while fields := receive(self._connection):
            self._order = Order(*fields)
            yield self._order

    def must_wait(self, step: int) -> bool:
        return step >= self._order.limit

    def await_turn(self, step: int) -> None:
        """Returns once the step may begin."""
        while self.must_wait(step):
            if not (fields := receive(self._connection)):
                raise SystemExit("the benchmark has ended")
            self._order = Order(*fields)

    def fail_if_doomed(self) -> None:
        """The victim signals itself, so that every job fails at the same point of a step."""
        if self._order.doomed == os.getpid():
            self._report("failure")
            os.kill(os.getpid(), self._order.signal)

    def report_step(self, steps: int) -> None:
        self._report("step", steps=steps)

    def report_end(self, digest: str) -> None:
        self._report("end", digest=digest)

    def _report(self, event: Event, *, steps: int = 0, digest: str = "") -> None:
        send(self._connection, Report(self._rank, os.getpid(), time.monotonic(), event, steps, digest))
