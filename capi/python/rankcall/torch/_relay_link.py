"""The lines that go to a machine's relay, and the directives that come back. engine/recovery has the rest."""

from __future__ import annotations

import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple


class Directive(NamedTuple):
    order: str  # "run", "kill" or "end".
    attempt: int
    trouble: dict[str, Any] | None = None
    status: int = 0


class RelayLink:
    def __init__(self, name: str) -> None:
        """A relay that cannot be reached is like one that has closed the link."""
        self.socket = socket.socket(socket.AF_UNIX)
        self.is_open = self.socket.connect_ex(name.replace("@", "\0", 1)) == 0
        self._unread = b""

    def send(self, **message: object) -> None:
        with suppress(OSError):  # `directives` notices a closed link.
            self.socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def report(self, kind: str, cause: str, *, rank: int, attempt: int, loop: int, step: int) -> None:
        at = {"loop": loop, "step": step}
        self.send(report={"kind": kind, "cause": cause, "rank": rank, "attempt": attempt, "at": at})

    def directives(self) -> Iterator[Directive]:
        """Yields the directives that have arrived, without waiting."""
        try:
            while self.is_open and (data := self.socket.recv(1 << 16, socket.MSG_DONTWAIT)):
                *lines, self._unread = (self._unread + data).split(b"\n")
                yield from (Directive(**json.loads(line)) for line in lines)
        except BlockingIOError:
            return
        except ConnectionResetError:
            pass
        self.is_open = False

    def close(self) -> None:
        self.is_open = False
        self.socket.close()


class Reporter(NamedTuple):
    """Lets a controller, which has no link to the relay, report a trouble of the Guard that it watches."""

    relay: str
    attempt: int
    loop: int

    def report(self, kind: str, cause: str, rank: int, step: int) -> None:
        with closing(RelayLink(self.relay)) as link:
            link.report(kind, cause, rank=rank, attempt=self.attempt, loop=self.loop, step=step)
