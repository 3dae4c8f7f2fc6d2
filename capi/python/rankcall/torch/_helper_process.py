"""Runs one of this package's modules in a process of its own, which outlives the rank that starts it."""

from __future__ import annotations

import json
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from select import poll
from typing import IO, Any, TypeVar

from .. import ArgumentError, Error, StateError

_T = TypeVar("_T")

START_TIMEOUT = 120.0


class HelperProcess:
    """A helper's process. Its arguments go through its standard input, since they may have a TLS key."""

    def __init__(self, role: str, arguments: dict[str, Any], errors: IO[bytes] | None = None) -> None:
        """Runs the module `_ROLE`. Its standard error is `errors`, or else this process's."""
        # It gets this process's path. With -m, a file in the working directory could hide a standard module.
        start = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}._{role} import main; main()"
        self._role = role
        # In a session of its own, it is out of reach of what torchrun sends to a rank's process group.
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, *(entry for entry in sys.path if isinstance(entry, str))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )
        threading.Thread(target=self._process.wait, name="rankcall-reaper", daemon=True).start()
        self.send(pickle.dumps(arguments))

    def read_address(self) -> str:
        """Returns once the helper has called `announce`."""
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                waiting = poll()
                waiting.register(output)
                line = output.readline() if waiting.poll(START_TIMEOUT * 1000) else b""
            if not line:
                raise StateError(f"the {self._role}'s process did not start; see its messages")
            answer: dict[str, str] = json.loads(line)
            if "error" in answer:
                raise ArgumentError(f"the {self._role} did not start: {answer['error']}")
        except BaseException:
            self.kill()
            raise
        return answer["address"]

    def send(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def wait(self) -> int:
        self._process.communicate()
        return self._process.returncode

    def kill(self) -> None:
        self._process.kill()
        self.close()

    def close(self) -> None:
        """Leaves the process to end by itself."""
        assert self._process.stdin
        self._process.stdin.close()


def read_arguments() -> Any:
    """Ignores the stop signals and returns the helper's arguments. A helper calls it before anything else."""
    # A scheduler may signal every process of the job, and that is when this one is needed.
    for number in (
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGTERM,
        signal.SIGUSR1,
        signal.SIGUSR2,
    ):
        signal.signal(number, signal.SIG_IGN)
    return pickle.load(sys.stdin.buffer)


def announce(start: Callable[[], tuple[_T, str]]) -> _T:
    """Tells the starter the address that `start` returns, or exits after telling it the error."""
    try:
        started, address = start()
    except (Error, TypeError) as error:
        print(json.dumps({"error": str(error)}), flush=True)
        sys.exit(1)
    with suppress(BrokenPipeError):
        print(json.dumps({"address": address}), flush=True)
    return started
