"""Starts a controller in a process of its own, and talks to that process."""

from __future__ import annotations

import json
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from select import poll

from .. import ArgumentError, StateError
from ._controller import JOIN_TIMEOUT

# It gets this process's path. With -m, a file in the working directory could hide a standard module.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import runpy; "
    f"runpy.run_module('{__package__}._controller', run_name='__main__')"
)


class ControllerProcess:
    def __init__(self, **arguments: object) -> None:
        """Takes the arguments of `rankcall.Controller`, and returns once it listens."""
        # In a session of its own, it is out of reach of what torchrun sends to a rank's process group.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *(entry for entry in sys.path if isinstance(entry, str))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        threading.Thread(target=self._process.wait, name="rankcall-reaper", daemon=True).start()
        try:
            self._send(pickle.dumps(arguments))  # Not on the command line, since a key may have a password.
            self.address = self._read_address()
        except BaseException:
            self.kill()
            raise

    def dismiss(self) -> None:
        """Says that the job has finished, so that a rank that leaves is not taken for dead."""
        self._send(b"\n")

    def kill(self) -> None:
        self._process.kill()
        self.close()

    def close(self) -> None:
        """Leaves the process to end by itself."""
        assert self._process.stdin
        self._process.stdin.close()

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def _read_address(self) -> str:
        assert self._process.stdout
        with self._process.stdout as output:
            waiting = poll()
            waiting.register(output)
            line = output.readline() if waiting.poll(JOIN_TIMEOUT * 1000) else b""
        if not line:
            raise StateError("the controller's process did not start; see its messages on standard error")
        answer: dict[str, str] = json.loads(line)
        if "error" in answer:
            raise ArgumentError(f"the controller did not start: {answer['error']}")
        return answer["address"]
