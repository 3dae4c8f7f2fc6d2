"""What an ABI says about the structs that begin with their size."""

from __future__ import annotations

import re
from collections.abc import Iterator

from headers import Abi

NESTED = re.compile(r"nested (\w+)\[(\d+)\]\.(\w+)")

# What follows a struct's name in a type.
ANY = ""
BY_VALUE = r"(?!( const)? \*)"
WRITABLE = r" \*"
RETURNED = r"( const)? \*( \*| \()"


def is_sized(struct: str, abi: Abi) -> bool:
    return abi.get(f"field {struct}.struct_size", "").startswith("0 ")


def sized_in(spelling: str, use: str, abi: Abi) -> list[str]:
    """The sized structs that a type names in this way."""
    return [
        match[1] for match in re.finditer(rf"\b(rankcall_\w+)\b{use}", spelling) if is_sized(match[1], abi)
    ]


def reachable(struct: str, abi: Abi) -> set[str]:
    """The sized structs to which a struct's fields lead."""
    found: set[str] = set()
    waiting = [struct]
    while waiting:
        prefix = f"field {waiting.pop()}."
        fields = " ".join(value for key, value in abi.items() if key.startswith(prefix))
        new = set(sized_in(fields, ANY, abi)) - found
        found |= new
        waiting += new
    return found


def nested_sizes(abi: Abi) -> Abi:
    """For each struct that the library fills, at its present size, the sizes of those that it leads to."""
    functions = " ".join(value for key, value in abi.items() if key.startswith("function "))
    return {
        f"nested {outer}[{abi[f'size {outer}']}].{inner}": abi[f"size {inner}"]
        for outer in sorted(set(sized_in(functions, WRITABLE, abi)))
        for inner in sorted(reachable(outer, abi))
    }


def obstacles_to_growth(abi: Abi) -> Iterator[str]:
    """Yields each use of a sized struct in which the library could not adapt to a program's size of it."""
    for key, value in abi.items():
        is_callback = key.startswith(("typedef ", "field ")) and "(" in value
        if value != f"struct {key.split()[1]}":
            for struct in sized_in(value, BY_VALUE, abi):
                yield f"{struct} could not grow, since it is used by value: {key}"
        for struct in sized_in(value, RETURNED, abi):
            yield f"{struct} could not grow, since it is not returned through a sized struct: {key}"
        for outer in sized_in(value, ANY, abi) if is_callback else ():
            for struct in sorted(reachable(outer, abi)):
                yield f"{struct} could not grow, since a callback gets it through a {outer}: {key}"


def sizes_header(first: Abi) -> str:
    """The text of capi/struct_sizes.h, from the first value that was listed for each key."""
    lines = [
        "/* Generated from abi.txt by `make abi-update`. Do not edit. */",
        "#ifndef RC_STRUCT_SIZES_H",
        "#define RC_STRUCT_SIZES_H",
        "/* clang-format off */",
        "",
        "/* The size that each struct had when it was first listed. */",
    ]
    choices: dict[str, str] = {}
    for key, size in first.items():
        kind, name = key.split()
        if kind == "size" and is_sized(name, first):
            lines.append(f"#define RC_FIRST_SIZE_{name} {size}")
        elif match := NESTED.fullmatch(key):
            pair = f"{match[3]}_IN_{match[1]}"
            choices[pair] = f"(outer) >= {match[2]} ? {size} : {choices[pair]}" if pair in choices else size
    lines += ["", "/* The size of a nested struct in a program whose outer struct has the size `outer`. */"]
    lines += [f"#define RC_SIZE_OF_{pair}(outer) ({choice})" for pair, choice in choices.items()]
    return "\n".join([*lines, "", "/* clang-format on */", "#endif", ""])
