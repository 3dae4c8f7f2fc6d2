"""The command line: `python -m rankcall.torch train.py` runs a script under a supervisor."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import os
import runpy
import sys
import types

from .. import Error
from . import _supervision
from ._preload import Preload
from ._supervisor import Supervisor


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m rankcall.torch",
        description="Runs one rank of a guarded job, and starts it again in place when any rank fails.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--preload",
        metavar="MODULES",
        action="append",
        default=[],
        help="modules to import once, and not at every restart, with commas between them",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT ...]")
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("which script is it to run?")
    if not (arguments.is_module or os.path.isfile(arguments.command[0])):
        parser.error(f"there is no script {arguments.command[0]!r}")
    arguments.preload = " ".join(arguments.preload).replace(",", " ").split()
    return arguments


def _run_script(path: str) -> None:
    """Unlike `runpy`, this leaves the script as `__main__` for the functions that run at exit."""
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    sys.modules["__main__"] = module = types.ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    exec(loader.source_to_code(loader.get_data(path), path), vars(module))


def main() -> None:
    arguments = _parse()
    script = arguments.command[0]
    sys.argv = arguments.command
    if not arguments.is_module and sys.path[0] == os.getcwd():  # As if Python had been given the script.
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    preload = Preload(arguments.preload)
    try:
        preload.import_all()
    except Error as error:
        sys.exit(f"rankcall.torch: {error}")

    _supervision.current = supervision = Supervisor(preload).fork_ranks()
    preload.hand_over(supervision)
    try:
        if arguments.is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            _run_script(os.path.abspath(script))
    except Exception as error:
        supervision.report_error(error)
        supervision.await_verdict(None)
        raise


if __name__ == "__main__":
    main()
