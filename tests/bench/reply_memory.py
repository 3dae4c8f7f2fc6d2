"""Measures by how much replies raise the resident memory of the controller's process.

    reply_memory.py CALLER RANKS BYTES [ACTIONS]

Each of RANKS workers, which share another process, replies with BYTES bytes. CALLER is "python", "c-read" or
"c-take". It drops each report before the next action. The output is one JSON object: `peak` is the growth of
the peak resident memory and `kept` that of the resident memory at the end, both as multiples of one action's
replies. The C callers are linked with the library that the package uses.
"""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import rankcall
from rankcall import _library

HERE = Path(__file__).resolve()


def run_workers(address: str, world: int, size: int) -> None:
    reply = b"x" * size
    workers = [rankcall.Worker(rank, address) for rank in range(world)]
    for worker in workers:
        worker.on("state")(lambda _: reply)
        worker.start()
    sys.stdin.read()


def run_controller(world: int, actions: int) -> None:
    """Pauses after each line that it prints, as reply_memory.c does."""
    with rankcall.Controller(world, "127.0.0.1:0", heartbeat_timeout=600) as controller:
        input(f"{controller.address}\n")
        controller.wait_for_world(60)
        input("joined\n")
        total = sum(sum(len(rank.data) for rank in controller.call("state")) for _ in range(actions))
        input(f"{total}\n")


def controller_command(caller: str, directory: str) -> list[str]:
    if caller == "python":
        return [sys.executable, str(HERE), "controller"]
    library, program = Path(_library._path()).resolve(), f"{directory}/controller"
    flags = [f"-I{HERE.parents[2]}/include", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(["cc", HERE.with_suffix(".c"), library, *flags, "-o", program], check=True)
    return [program, caller.removeprefix("c-")]


def memory(pid: int, field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) << 10


def measure(caller: str, world: int, size: int, actions: int = 1) -> dict[str, float]:
    with contextlib.ExitStack() as stack:

        def start(*command: object) -> subprocess.Popen[bytes]:
            pipes = subprocess.PIPE
            process = subprocess.Popen(list(map(str, command)), stdin=pipes, stdout=pipes, bufsize=0)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        directory = stack.enter_context(tempfile.TemporaryDirectory())
        controller = start(*controller_command(caller, directory), world, actions)
        resume, lines = controller.stdin, controller.stdout
        assert resume and lines
        start(sys.executable, HERE, "workers", lines.readline().decode().strip(), world, size)
        resume.write(b"\n")
        assert lines.readline() == b"joined\n"
        before = memory(controller.pid, "VmRSS")
        resume.write(b"\n")
        assert int(lines.readline()) == actions * world * size, "replies are missing"
        return {
            name: round((memory(controller.pid, field) - before) / (world * size), 2)
            for name, field in (("peak", "VmHWM"), ("kept", "VmRSS"))
        }


if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    if role == "workers":
        run_workers(arguments[0], *map(int, arguments[1:]))
    elif role == "controller":
        run_controller(*map(int, arguments))
    else:
        print(json.dumps(measure(role, *map(int, arguments))))
