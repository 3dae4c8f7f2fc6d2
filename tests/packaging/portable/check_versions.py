"""Fails if a library needs more than a system with glibc 2.17 and GCC 4.8 has."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator

NEWEST = {"GLIBC": (2, 17), "GCC": (4, 8, 0)}
LIBRARIES = re.compile(r"(libc|libdl|libgcc_s|libm|libpthread|libresolv|librt|ld-linux-[\w-]+)\.so\.\d")


def faults(description: str) -> Iterator[str]:
    for library in re.findall(r"\(NEEDED\).*\[(.*)\]", description):
        if not LIBRARIES.fullmatch(library):
            yield f"needs {library}"
    versions = re.findall(r"Name: (\S+)\s+Flags:", description)
    if not versions:
        yield "readelf shows no symbol versions"
    for version in versions:
        match = re.fullmatch(r"(GLIBC|GCC)_([\d.]+)", version)
        if not match or tuple(map(int, match[2].split("."))) > NEWEST[match[1]]:
            yield f"needs {version}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    command = ["readelf", "--wide", "--dynamic", "--version-info", parser.parse_args().library]
    found = list(faults(subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
