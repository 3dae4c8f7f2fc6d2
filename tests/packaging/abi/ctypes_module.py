"""Generates the Python package's _abi.py from the ABI list.

Names lose their prefix: rankcall_call_group becomes CallGroup, and RANKCALL_MAX_WORLD becomes MAX_WORLD.
`char *` becomes c_char_p, a pointer to void or to an opaque handle becomes c_void_p, and any other pointer
keeps its target. ctypes_choices.py lists the exceptions.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

import ctypes_choices
import structs
from headers import Abi

LINE_LENGTH = 110
SCALAR = re.compile(r"u?int(8|16|32|64)_t|size_t|char|int|float|double")
LITERAL = re.compile(r'-?(0|[1-9]\d*)|0x[0-9a-fA-F]+|"[^"]*"')
LIMITS = {"INT32_MAX": "2**31 - 1", "UINT32_MAX": "2**32 - 1", "INT64_MAX": "2**63 - 1"}

TEMPLATE = '''\
# Generated from capi/abi.txt by `make abi-update`. Do not edit.
# The generator is tests/packaging/abi/ctypes_module.py.
"""The C ABI as ctypes sees it. The headers in include/rankcall/ document it."""

from __future__ import annotations

import ctypes
import enum
from ctypes import (
{imports}
)
from typing import Any, ClassVar

# fmt: off

{constants}


class Code(enum.IntEnum):
    """The result of a call: RANKCALL_OK or one of RANKCALL_ERR_*."""

{codes}


class Sized(ctypes.Structure):
    """A struct that begins with its own size, which the constructor fills in."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


{types}


# For each function rankcall_NAME, the type of its result and then the types of its parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {{
{functions}
}}
'''


def entries(abi: Abi, *kinds: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the value of each line of these kinds."""
    for key, value in abi.items():
        kind, name = key.split()
        if kind in kinds:
            yield name, value


def class_name(c_name: str) -> str:
    return "".join(word.capitalize() for word in c_name.split("_")[1:])


def split_signature(spelling: str) -> list[str]:
    """Splits "RESULT (A, B)" into the result and the parameters."""
    result, _, parameters = spelling.removesuffix(")").partition(" (")
    return [result, *filter(None, parameters.split(", "))]


def wrap(line: str) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return textwrap.fill(line, LINE_LENGTH, subsequent_indent=indent, break_long_words=False)


class Types:
    """Translates C types into ctypes expressions.

    A struct or a callback type is defined when it is first named, so `definitions` always has each type after
    the types that it uses.
    """

    def __init__(self, abi: Abi) -> None:
        self._abi = abi
        self.definitions: dict[str, str] = {}  # Python source, by C name.

    def translate(self, spelling: str) -> str:
        """`spelling` is a type as the list writes it, such as "char const * const *"."""
        spelling = re.sub(r" const\b|\bstruct ", "", spelling)
        if match := re.fullmatch(r"(.*)\[(\d+)\]", spelling):
            return f"{self.translate(match[1])} * {match[2]}"
        if spelling.endswith(") *"):
            signature = split_signature(spelling.removesuffix(" *"))
            return f"ctypes.CFUNCTYPE({', '.join(map(self.translate, signature))})"
        if spelling.endswith(" *"):
            return self._pointer_to(spelling.removesuffix(" *"))
        if spelling == "void":
            return "None"
        if SCALAR.fullmatch(spelling):
            return "c_size_t" if spelling == "size_t" else f"c_{spelling.removesuffix('_t')}"
        return self._named(spelling)

    def _pointer_to(self, target: str) -> str:
        is_opaque = self._abi.get(f"typedef {target}") == f"struct {target}" and not self._is_struct(target)
        if target == "void" or is_opaque:
            return "c_void_p"
        return "c_char_p" if target == "char" else f"POINTER({self.translate(target)})"

    def _is_struct(self, name: str) -> bool:
        return f"size {name}" in self._abi

    def _named(self, name: str) -> str:
        if name in self.definitions:
            return class_name(name)
        if self._is_struct(name):
            self.definitions[name] = self._struct(name)
            return class_name(name)
        aliased = self._abi.get(f"typedef {name}")
        if aliased is None:
            raise ValueError(f"ctypes_module.py has no ctypes type for {name}")
        if not aliased.endswith(") *"):
            return self.translate(aliased)
        self.definitions[name] = wrap(f"{class_name(name)} = {self.translate(aliased)}")
        return class_name(name)

    def _struct(self, name: str) -> str:
        is_sized = structs.is_sized(name, self._abi)
        lines = [
            f"class {class_name(name)}({'Sized' if is_sized else 'ctypes.Structure'}):",
            "    _fields_ = (",
        ]
        # A struct only grows at its end, so the list has its fields in the order of their offsets.
        for path, value in entries(self._abi, "field"):
            struct, _, field = path.partition(".")
            if struct == name and not (is_sized and field == "struct_size"):
                ctype = ctypes_choices.FIELD_TYPES.get(path) or self.translate(value.partition(" ")[2])
                lines.append(f'        ("{field}", {ctype}),')
        return "\n".join([*lines, "    )"])


def is_code(name: str) -> bool:
    return name == "RANKCALL_OK" or name.startswith("RANKCALL_ERR_")


def constant_lines(abi: Abi) -> Iterator[str]:
    for name, value in sorted(entries(abi, "macro", "enum")):
        if is_code(name) or value.endswith("-argument"):
            continue
        value = value.removeprefix("(").removesuffix(")")
        if value in LIMITS or LITERAL.fullmatch(value):
            yield f"{name.removeprefix('RANKCALL_')} = {LIMITS.get(value, value)}"
        else:
            yield f"# {name} is left out, because its value is not a plain literal."


def code_lines(abi: Abi) -> Iterator[str]:
    codes = [(int(value), name) for name, value in entries(abi, "enum") if is_code(name)]
    for number, name in sorted(codes):
        yield f"    {name.removeprefix('RANKCALL_').removeprefix('ERR_')} = {number}"


def function_lines(abi: Abi, types: Types) -> Iterator[str]:
    for name, signature in sorted(entries(abi, "function")):
        result, *parameters = split_signature(signature)
        translated = [types.translate(result)] + [
            ctypes_choices.PARAMETER_TYPES.get((name, position)) or types.translate(parameter)
            for position, parameter in enumerate(parameters)
        ]
        items = ", ".join(translated) + ("" if parameters else ",")
        yield wrap(f'    "{name.removeprefix("rankcall_")}": ({items}),')


def import_lines(source: str) -> Iterator[str]:
    """Imports the ctypes names that `source` uses, in the order that ruff wants: c_int8 before c_int16."""
    names = {"c_size_t", *re.findall(r"\b(?:c_\w+|POINTER)\b(?!\")", source)}
    for name in sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(2), name)):
        yield f"    {name},"


def generate(abi: Abi) -> str:
    """Returns the text of _abi.py."""
    types = Types(abi)
    for struct, _ in entries(abi, "size"):
        types.translate(struct)
    functions = "\n".join(function_lines(abi, types))
    definitions = "\n\n\n".join(types.definitions.values())
    return TEMPLATE.format(
        imports="\n".join(import_lines(definitions + functions)),
        constants="\n".join(constant_lines(abi)),
        codes="\n".join(code_lines(abi)),
        types=definitions,
        functions=functions,
    )
