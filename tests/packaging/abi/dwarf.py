"""Reads C types from an object file's debugging information, by way of readelf."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ENTRY = re.compile(r"\s*<(\d+)><([0-9a-f]+)>: Abbrev Number: \d+ \(DW_TAG_(\w+)\)")
ATTRIBUTE = re.compile(r"\s*<[0-9a-f]+>\s+DW_AT_(\w+)\s*: (?:\(.*\): )?(.*)")
KEYWORDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}
SUFFIXES = {"pointer_type": "*", "const_type": "const", "volatile_type": "volatile"}


@dataclass
class Entry:
    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[Entry] = field(default_factory=list)
    type: Entry | None = None

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    def number(self, attribute: str) -> int:
        return int(self.attributes.get(attribute, "0"), 0)


def read(object_file: Path) -> list[Entry]:
    """Returns the entries at file scope."""
    command = ["readelf", "--debug-dump=info", str(object_file)]
    text = subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})
    by_offset: dict[int, Entry] = {}
    nesting: list[Entry] = []
    for line in text.splitlines():
        if match := ENTRY.match(line):
            entry = by_offset[int(match[2], 16)] = Entry(match[3])
            del nesting[int(match[1]) :]
            if nesting:
                nesting[-1].children.append(entry)
            nesting.append(entry)
        elif match := ATTRIBUTE.match(line):
            nesting[-1].attributes[match[1]] = match[2].strip()
    for entry in by_offset.values():
        if "type" in entry.attributes:
            entry.type = by_offset[int(entry.attributes["type"].strip("<>"), 16)]
    return nesting[0].children


def spell(entry: Entry | None) -> str:
    """Writes a type so that it reads from right to left: `char const *`."""
    if entry is None:
        return "void"
    if entry.tag in SUFFIXES:
        return f"{spell(entry.type)} {SUFFIXES[entry.tag]}"
    if entry.tag == "restrict_type":
        return spell(entry.type)
    if entry.tag == "array_type":
        counts = [
            c.number("upper_bound") + 1 if "upper_bound" in c.attributes else "" for c in entry.children
        ]
        return spell(entry.type) + "".join(f"[{count}]" for count in counts)
    if entry.tag == "subroutine_type":
        parameters = [spell(c.type) if c.tag == "formal_parameter" else "..." for c in entry.children]
        return f"{spell(entry.type)} ({', '.join(parameters)})"
    if entry.tag in KEYWORDS and entry.name:
        return f"{KEYWORDS[entry.tag]} {entry.name}"
    if entry.tag in ("base_type", "typedef"):
        return entry.name
    raise ValueError(f"cannot describe a {entry.tag}; give every struct, union and enum type a tag")
