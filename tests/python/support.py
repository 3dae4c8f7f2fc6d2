"""What the tests share, other than fixtures."""

import concurrent.futures
import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).with_name("programs")
BASE_HEADER = (ROOT / "include/rankcall/base.h").read_text()
VERSION = ".".join(re.findall(r"#define RANKCALL_VERSION_\w+ (\d+)", BASE_HEADER))

ANY_PORT = "127.0.0.1:0"
WAIT_LIMIT = 30  # For what must happen. No test that passes waits this long.


def until(condition):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + WAIT_LIMIT
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value


def in_background(function, *arguments, **options):
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as cause:
            future.set_exception(cause)

    threading.Thread(target=run, daemon=True).start()
    return future


def next_event(controller, kind):
    while event := controller.next_event(WAIT_LIMIT):
        if event.kind == kind:
            return event
    raise AssertionError(f"no {kind} event came")


def states(report):
    return {entry.rank: entry.state for entry in report}


def assert_demo_output(output):
    succeeded, failed, killed = re.split(r"\n\d\. ", output)[1:]
    assert re.search(r"ok +0-3\n", succeeded)
    assert re.search(r"failed +1 +OSError: no space left on device\n", failed)
    assert "names rank 2 as lost" in killed
    assert re.search(r"ok +0-1,3\n +lost +2\n", killed)


class Python(subprocess.Popen):
    """An interpreter in a process group of its own."""

    interpreter = (sys.executable, "-u")

    def __init__(self, *arguments, cwd=None, **variables):
        super().__init__(
            [*self.interpreter, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def line(self):
        assert select.select([self.stdout], [], [], WAIT_LIMIT)[0], "the program said nothing"
        line = self.stdout.readline().decode()
        assert line, self.communicate(timeout=WAIT_LIMIT)[1].decode()
        return line.rstrip("\n")

    def tell(self, line=""):
        self.stdin.write(f"{line}\n".encode())

    def finish(self):
        """Its status, and the rest of its output and errors."""
        output, errors = self.communicate(timeout=WAIT_LIMIT)
        return self.returncode, output.decode(), errors.decode()

    def output(self):
        """The rest of its output. It must end well and without a complaint."""
        status, output, errors = self.finish()
        assert (status, errors) == (0, ""), output + errors
        return output

    def end(self):
        with self, contextlib.suppress(ProcessLookupError):
            if self.returncode is None:  # Until it is reaped, its id cannot be anyone else's.
                os.killpg(self.pid, signal.SIGKILL)
