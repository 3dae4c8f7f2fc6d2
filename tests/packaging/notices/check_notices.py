"""Fails unless a file of licence notices covers exactly the modules that `go version -m` finds in programs.

It learns of the modules from the programs, and of their files from the module cache, so it shares nothing
with the script that collects the notices.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
NOTICE_FILE = re.compile(r"(licen[cs]e|copying|notice|patents)(?!.*\.go$)", re.IGNORECASE)


def go(*arguments: str | Path) -> str:
    return subprocess.check_output(["go", *arguments], cwd=ROOT, text=True).strip()


def read_notices(path: Path) -> dict[str, str]:
    _, *parts = re.split(r"\n==== (.*) ====\n\n", path.read_text(encoding="utf-8"))
    return dict(zip(parts[::2], parts[1::2]))


def linked_sources(program: Path) -> dict[str, Path]:
    """Maps the title of Go itself, of each module that it vendors and of each other module to its source."""
    description = go("version", "-m", program)
    release, go_root = description.splitlines()[0].rpartition(": ")[2], Path(go("env", "GOROOT"))
    sources = {release: go_root}
    for vendored in set(re.findall(rb"vendor/golang\.org/x/[a-z]+(?=/)", program.read_bytes())):
        sources[f"{release}/src/{vendored.decode()}"] = go_root / "src" / vendored.decode()
    modules = [f"{path}@{version}" for path, version in re.findall(r"\tdep\t(\S+)\t(\S+)", description)]
    directories = go("list", "-m", "-f", "{{.Dir}}", *modules).splitlines()
    return {**sources, **dict(zip(modules, map(Path, directories)))}


def faults(notices: dict[str, str], sources: dict[str, Path]) -> Iterator[str]:
    for source, directory in sources.items():
        if not any(title.startswith(f"{source}/") for title in notices):
            yield f"nothing covers {source}"
        for path in directory.iterdir():
            title = f"{source}/{path.name}"
            if NOTICE_FILE.match(path.name) and notices.get(title) != path.read_text(encoding="utf-8"):
                yield f"{title} is missing or changed"
    for title in notices:
        if not any(title.startswith(f"{source}/") for source in sources):
            yield f"{title} belongs to nothing that is linked"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notices", type=Path)
    parser.add_argument("programs", type=Path, nargs="+")
    options = parser.parse_args()
    sources: dict[str, Path] = {}
    for program in options.programs:
        sources.update(linked_sources(program.absolute()))
    found = list(faults(read_notices(options.notices), sources))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
