"""Starts a job, lets it take turns, and fails one of its ranks."""

from __future__ import annotations

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compare import MeasurementError

from .link import VICTIM, WORLD, Order, Report, receive, send

WAIT_TIMEOUT = 120.0
# A turn has the step that fails, and one more, so that what follows a recovery is over before the next turn.
STEPS_PER_TURN = 2
WARM_UP_STEPS = 2


def start(command: list[str], log: Path, path: Path | None = None) -> subprocess.Popen[bytes]:
    """`path` has further packages."""
    paths = [Path(__file__).parents[1], path, os.environ.get("PYTHONPATH")]
    settings = {
        "PYTHONPATH": os.pathsep.join(str(each) for each in paths if each),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "TMPDIR": str(log.parent),
    }
    with log.open("wb") as output:
        return subprocess.Popen(command, env=os.environ | settings, stdout=output, stderr=output)


def failure(problem: str, log: Path) -> MeasurementError:
    return MeasurementError(f"{log.stem}: {problem}. Its last output:\n{log.read_text()[-6000:]}")


class Job:
    """Its ranks wait, and use no CPU, except during a call of a method."""

    def __init__(self, directory: Path, command: list[str], path: Path | None = None) -> None:
        """The command gets the path of a socket as its last argument."""
        directory.mkdir()
        self._directory, self._log = directory, directory / f"{directory.name}.log"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(directory / "socket"))
        self._listener.listen()
        self._connections: list[socket.socket] = []
        self._order = Order("", "", 0, 0)
        self._reports: list[Report] = []  # Those of the current training.
        self._process = start([*command, str(directory / "socket")], self._log, path)

    @contextmanager
    def training(self, layout: str, failures: int) -> Iterator[None]:
        """The block must call `recover` for each failure. The weights must end as they do without any."""
        # The last step is in no turn, so that the training's end is not either.
        steps = WARM_UP_STEPS + failures * STEPS_PER_TURN + 1
        self._begin(Order(str(self._directory / "disturbed"), layout, steps, WARM_UP_STEPS))
        self._await_limit()
        yield
        self._give(self._order._replace(limit=steps))
        digests = self._await_digests()
        if (starts := len({each.pid for each in self._reports if each.rank == VICTIM})) != failures + 1:
            raise failure(f"rank {VICTIM} started {starts} times for {failures} failures", self._log)
        self._begin(Order(str(self._directory / "undisturbed"), layout, steps, steps))
        if self._await_digests() != digests:
            raise failure("the failures have changed the weights", self._log)

    def recover(self, number: signal.Signals) -> float:
        """Returns the seconds from a signal to the victim until every rank has finished a step again."""
        victim = next(each.pid for each in reversed(self._reports) if each.rank == VICTIM)
        earlier = len(self._reports)
        self._give(
            self._order._replace(limit=self._order.limit + STEPS_PER_TURN, doomed=victim, signal=number)
        )
        self._await_limit()
        reports = self._reports[earlier:]
        failed_at = next(each.time for each in reports if each.event == "failure")
        # No rank can finish the step that fails without the victim, so each one's next step is a new one.
        first_ends = {each.rank: each.time for each in reversed(reports) if each.event == "step"}
        return max(first_ends.values()) - failed_at

    def _begin(self, order: Order) -> None:
        self._reports = []
        self._give(order)

    def _give(self, order: Order) -> None:
        self._order = order
        for connection in self._connections:
            with suppress(ConnectionError):
                send(connection, order)

    def _await_limit(self) -> None:
        self._await(
            lambda: len({each.rank for each in self._reports if each.steps == self._order.limit}) == WORLD
        )

    def _await_digests(self) -> dict[int, str]:
        def digests() -> dict[int, str]:
            return {each.rank: each.digest for each in self._reports if each.event == "end"}

        self._await(lambda: len(digests()) == WORLD)
        return digests()

    def _await(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + WAIT_TIMEOUT
        while not condition():
            if self._process.poll() is not None:
                raise failure(f"the job exited with {self._process.returncode}", self._log)
            if time.monotonic() > deadline:
                raise failure(f"the job is stuck after {WAIT_TIMEOUT:.0f} s", self._log)
            for ready in select.select([self._listener, *self._connections], [], [], 1)[0]:
                if ready is self._listener:
                    self._connections.append(ready.accept()[0])
                    with suppress(ConnectionError):
                        send(self._connections[-1], self._order)
                elif fields := receive(ready):
                    self._reports.append(Report(*fields))
                else:
                    self._connections.remove(ready)
                    ready.close()
