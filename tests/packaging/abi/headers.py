"""Derives the ABI that a directory of C headers declares, as GCC sees it."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dwarf

# From "KIND NAME" to what may not change about it.
Abi = dict[str, str]

PROTOTYPE = re.compile(r"^/\* (.*):\d+:\w+ \*/ extern [^(]*?(\w+) \(", re.MULTILINE)
MACRO = re.compile(r"^#define (RANKCALL_\w+)(\([^)]*\))? (.+)$", re.MULTILINE)
VERSION_MACRO = re.compile(r"RANKCALL_VERSION(_MAJOR|_MINOR|_PATCH)?")
PROBE = "probe_"


def macros(definitions: str) -> Iterator[tuple[str, str]]:
    for name, parameters, body in sorted(MACRO.findall(definitions)):
        if not VERSION_MACRO.fullmatch(name):
            yield f"macro {name}", f"{parameters.count(',') + 1}-argument" if parameters else body


def layout(record: dwarf.Entry) -> Iterator[tuple[str, str]]:
    yield f"size {record.name}", str(record.number("byte_size"))
    for member in record.children:
        if "bit_size" in member.attributes:
            raise ValueError(f"{record.name}.{member.name} is a bit field, whose layout is not portable")
        offset = member.number("data_member_location")
        yield f"field {record.name}.{member.name}", f"{offset} {dwarf.spell(member.type)}"


def declarations(entries: list[dwarf.Entry]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        ours = entry.name.startswith("rankcall_")
        if entry.tag == "variable" and entry.name.startswith(PROBE) and entry.type:
            yield f"function {entry.name.removeprefix(PROBE)}", dwarf.spell(entry.type.type)
        elif entry.tag == "enumeration_type":
            for constant in entry.children:
                if constant.name.startswith("RANKCALL_"):
                    yield f"enum {constant.name}", str(constant.number("const_value"))
        elif entry.tag == "typedef" and ours:
            yield f"typedef {entry.name}", dwarf.spell(entry.type)
        elif entry.tag in ("structure_type", "union_type") and ours and entry.children:
            yield from layout(entry)


def read(include: Path, compiler: str) -> Abi:
    include = include.resolve()
    source = "".join(f'#include "{header}"\n' for header in sorted(include.rglob("*.h")))

    def compile_source(*options: str) -> str:
        command = [compiler, "-std=c11", f"-I{include}", *options, "-x", "c", "-"]
        return subprocess.check_output(command, input=source, text=True)

    with tempfile.TemporaryDirectory() as scratch:
        prototypes, object_file = Path(scratch, "prototypes"), Path(scratch, "probe.o")
        compile_source("-fsyntax-only", "-aux-info", str(prototypes))
        # A function that is only declared leaves no debugging information, but a pointer to it does.
        for header, name in PROTOTYPE.findall(prototypes.read_text(encoding="utf-8")):
            if Path(header).is_relative_to(include):
                source += f"__typeof__({name}) *{PROBE}{name};\n"
        compile_source("-c", "-g", "-fno-eliminate-unused-debug-types", "-o", str(object_file))
        return dict([*macros(compile_source("-E", "-dM")), *declarations(dwarf.read(object_file))])
