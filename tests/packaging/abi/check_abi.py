"""Holds capi/abi.txt to the released headers, today's headers to that list, and the library to both.

It also checks, or with --append writes, the files generated from the list: struct_sizes.h and _abi.py.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import ctypes_module
import headers
import structs
from headers import Abi

ROOT = Path(__file__).resolve().parents[3]


def read_list(path: Path) -> list[tuple[str, str]]:
    """A struct that has grown has several sizes, the oldest first."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line and line[0] != "#"]
    return [(key, value) for key, _, value in (line.partition(": ") for line in lines)]


def first_values(lines: list[tuple[str, str]]) -> Abi:
    first: Abi = {}
    for key, value in lines:
        first.setdefault(key, value)
    return first


def derive(include: Path, compiler: str) -> Abi:
    declared = headers.read(include, compiler)
    return declared | structs.nested_sizes(declared)


def release_faults(released: Abi, first: Abi) -> Iterator[str]:
    for key, value in released.items():
        if first.get(key) != value:
            yield f"released, so the list must keep it: {key}: {value}"


def breaks(listed: Abi, current: Abi) -> Iterator[str]:
    """Yields what would break a program that was built against the listed ABI."""
    for key, old in listed.items():
        kind, name = key.split()
        if nested := structs.NESTED.fullmatch(key):
            if current.get(key, old) != old:
                yield f"{nested[3]} has grown, so {nested[1]}, whose size tells its version, must grow too"
        elif key not in current:
            yield f"removed: {key}"
        elif current[key] != old:
            grown = kind == "size" and structs.is_sized(name, listed) and int(current[key]) > int(old)
            if not grown:
                yield f"changed: {key} was {old}, is {current[key]}"
    for key, value in current.items():
        kind, name = key.split()
        struct = name.partition(".")[0]
        if kind == "field" and key not in listed and f"size {struct}" in listed:
            size = int(listed[f"size {struct}"])
            if not structs.is_sized(struct, listed):
                yield f"added to a struct without struct_size: {key}"
            elif int(value.split()[0]) < size:
                # In old padding too, since struct_size could not tell whether the field is there.
                yield f"added within the listed {size} bytes: {key}"


def export_faults(library: Path, current: Abi) -> Iterator[str]:
    symbols = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", "--portability", library], text=True
    )
    exported = {line.split()[0] for line in symbols.splitlines()}
    declared = {key.split()[1] for key in current if key.startswith("function ")}
    yield from (f"declared but not exported: {name}" for name in sorted(declared - exported))
    yield from (f"exported but not declared: {name}" for name in sorted(exported - declared))
    yield from (
        f"exported without the prefix: {n}" for n in sorted(exported) if not n.startswith("rankcall_")
    )


def generated_files(list_path: Path, lines: list[tuple[str, str]]) -> dict[Path, str]:
    """The text of each file that is generated from the list."""
    return {
        list_path.with_name("struct_sizes.h"): structs.sizes_header(first_values(lines)),
        list_path.parent / "python/rankcall/_abi.py": ctypes_module.generate(dict(lines)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--include", type=Path, default=ROOT / "include")
    parser.add_argument("--list", type=Path, default=ROOT / "capi/abi.txt")
    parser.add_argument("--released", type=Path, default=Path(__file__).with_name("released"))
    parser.add_argument("--compiler", default="gcc")
    parser.add_argument("--library", type=Path, help="also check the exports of this library")
    parser.add_argument("--append", action="store_true", help="list what is new, unless something is broken")
    arguments = parser.parse_args()

    lines, current = read_list(arguments.list), derive(arguments.include, arguments.compiler)
    listed = dict(lines)
    additions = [(key, value) for key, value in current.items() if listed.get(key) != value]
    first = first_values(lines + additions)
    faults = [
        *breaks(listed, current),
        *structs.obstacles_to_growth(current),
        *release_faults(derive(arguments.released, arguments.compiler), first),
    ]
    if not faults and arguments.append:
        for path, text in generated_files(arguments.list, lines + additions).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        with arguments.list.open("a", encoding="utf-8") as file:
            file.writelines(f"{key}: {value}\n" for key, value in additions)
        print(f"{arguments.list.name}: {len(additions)} lines added")
    elif not faults:
        faults += [f"not listed yet (run `make abi-update`): {key}: {value}" for key, value in additions]
        for path, text in generated_files(arguments.list, lines + additions).items():
            if not path.exists() or path.read_text(encoding="utf-8") != text:
                faults.append(f"out of date (run `make abi-update`): {path.name}")
    if arguments.library:
        faults += export_faults(arguments.library, current)
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
