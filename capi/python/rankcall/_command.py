"""The command line. `demo` is Python's, and for every other command this process becomes the Go program.

Each function imports what only it needs, so that the other commands start sooner.
"""

from __future__ import annotations

import os
import signal
import sys
from typing import NoReturn

from ._errors import Error

DEMO = "Run a controller and four workers, and kill one of them."
DEMO_USAGE = f"\nWith the Python package:\n  {'rankcall demo':48}{DEMO}"
HELP = ("help", "--help", "-h")
NO_PROGRAM = (
    "this copy of the package does not hold the command: install it with `pip install .`, "
    "or run `make library` and set RANKCALL_LIBRARY=build/lib/librankcall.so"
)


def main() -> int:
    arguments = sys.argv[1:]
    name, *rest = arguments or [""]
    try:
        if name == "demo":
            return _run_demo(rest)
        if name in HELP and rest[:1] == ["demo"]:
            return _run_demo(["--help"])
        if not arguments or (name in HELP and rest[:1] in ([], ["help"], ["version"])):
            return _show_overview(arguments)
        _become_program(arguments)
    except (Error, OSError) as error:
        print(f"rankcall: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _run_demo(arguments: list[str]) -> int:
    import argparse

    from . import _demo

    argparse.ArgumentParser(prog="rankcall demo", description=DEMO).parse_args(arguments)
    _demo.run()
    return 0


def _show_overview(arguments: list[str]) -> int:
    import subprocess

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A reader such as `head` may leave early.
    status = subprocess.call([_program(), *arguments])
    print(DEMO_USAGE, file=sys.stdout if arguments else sys.stderr)
    return status


def _become_program(arguments: list[str]) -> NoReturn:
    program = _program()
    # Python ignores these as it starts, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [program, *arguments])
    except OSError as cause:
        raise Error(f"cannot run {program}: {cause.strerror}") from None


def _program() -> str:
    """Returns the wheel's own program, or else the one in the same tree as RANKCALL_LIBRARY."""
    bundled = os.path.join(os.path.dirname(__file__), "bin", "rankcall")
    if os.path.exists(bundled):
        return bundled
    library = os.environ.get("RANKCALL_LIBRARY", "")
    if os.sep not in library:
        raise Error(NO_PROGRAM)
    program = os.path.realpath(os.path.join(os.path.dirname(library), os.pardir, "bin", "rankcall"))
    # Under a prefix that pip shares, this may be pip's script, which would start itself without end.
    if not os.path.exists(program) or program == os.path.realpath(sys.argv[0]):
        raise Error(f"{NO_PROGRAM} ({program} is not the Go program)")
    return program
