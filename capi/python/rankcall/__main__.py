"""The command line: `python -m rankcall demo`."""

from __future__ import annotations

import argparse
import sys

from . import _demo
from ._errors import Error


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m rankcall")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run a controller and workers, and kill one of them")
    parser.parse_args()
    try:
        _demo.run()
    except Error as error:
        print(f"rankcall: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
