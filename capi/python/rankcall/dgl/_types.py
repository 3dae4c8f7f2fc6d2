"""Converts between the names of element types and DLPack's code and bits."""

from __future__ import annotations

import functools
import re

from .. import _abi
from .._errors import ArgumentError

_KINDS = {_abi.DGL_INT: "int", _abi.DGL_UINT: "uint", _abi.DGL_FLOAT: "float", _abi.DGL_BFLOAT: "bfloat"}
_CODES = {kind: code for code, kind in _KINDS.items()}


@functools.cache
def name_of(code: int, bits: int) -> str:
    return f"{_KINDS.get(code, f'code{code}_')}{bits}"


@functools.cache
def code_and_bits(name: str) -> tuple[int, int]:
    if name == "bool":  # As DGL itself sends it.
        return _abi.DGL_UINT, 8
    if match := re.fullmatch(r"([a-z]+)(?:(\d+)_)?(\d+)", name):
        code, bits = _CODES.get(match[1], int(match[2] or 0)), int(match[3])
        if code < 256 and bits % 8 == 0 and name_of(code, bits) == name:
            return code, bits
    raise ArgumentError(f"DGL has no type for elements of {name}")
