"""RPC messages, and their form on the way to the library."""

from __future__ import annotations

import array
import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _abi, _arguments, _memory, _tensor
from .._errors import ArgumentError
from .._memory import borrow
from . import _types

# The layouts of rankcall_dgl_message and rankcall_dgl_tensor. `struct` fills or reads all fields in one call
# and checks their ranges, which ctypes does not. tests/python/test_abi.py compares them with the headers.
MESSAGE_LAYOUT = struct.Struct("NqiiiiPNPN")
TENSOR_LAYOUT = struct.Struct("NPNPiBBH")
_MESSAGE_SIZE, _TENSOR_SIZE = ctypes.sizeof(_abi.DglMessage), ctypes.sizeof(_abi.DglTensor)
_pack_message, _pack_tensor = MESSAGE_LAYOUT.pack, TENSOR_LAYOUT.pack

# In CPython the contents of a `bytes` begin this far after its id. Every way to get that address from ctypes
# makes the send of a small message a fifth slower, or more.
_SAMPLE = b"sample"
_BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_SAMPLE), ctypes.c_void_p).value or 0) - id(_SAMPLE)


class RPCMessage(NamedTuple):
    """DGL's message, with its fields in DGL's order. In one that was received, `data` is `bytes`."""

    service_id: int
    msg_seq: int = 0
    client_id: int = 0
    server_id: int = 0
    data: _arguments.Bytes = b""
    tensors: Sequence[Any] = ()
    group_id: int = 0


def to_struct(message: RPCMessage, keepalive: list[object]) -> bytes:
    """A rankcall_dgl_message, which points into the message and into what is added to `keepalive`."""
    service, serial, client, server, data, tensors, group = message
    if type(data) is bytes:
        start, size = id(data) + _BYTES_OFFSET, len(data)
    else:
        start, size = borrow("a message's data", data, keepalive)
    if type(tensors) is not tuple and type(tensors) is not list:
        raise _arguments.wrong_type("a message's tensors", "a list or a tuple", tensors)
    table, count = _tensor_table(tensors, keepalive) if tensors else (0, 0)
    try:
        return _pack_message(_MESSAGE_SIZE, serial, service, client, server, group, start, size, table, count)
    except (struct.error, OverflowError) as cause:
        for name in ("service_id", "client_id", "server_id", "group_id"):
            _arguments.integer(name, getattr(message, name), -(2**31), 2**31 - 1)
        _arguments.integer("msg_seq", serial, -(2**63), 2**63 - 1)
        raise ArgumentError(f"the message is malformed: {cause}") from None


def _tensor_table(tensors: Sequence[Any], keepalive: list[object]) -> tuple[int, int]:
    """Packs an array of rankcall_dgl_tensor, and returns its address and length."""
    rows = []
    for tensor in tensors:
        if isinstance(tensor, _tensor.Tensor) and tensor.lod:
            raise ArgumentError("DGL cannot carry a tensor's levels of detail")
        view, shape, dtype = _tensor.outgoing(tensor)
        code, bits = _types.code_and_bits(dtype)
        ndim = len(shape)
        lengths = array.array("q", shape)
        keepalive += view, lengths
        start = _memory.address(view)
        rows.append(
            _pack_tensor(_TENSOR_SIZE, start, view.nbytes, lengths.buffer_info()[0], ndim, code, bits, 0)
        )
    table = array.array("B", b"".join(rows))
    keepalive.append(table)
    return table.buffer_info()[0], len(rows)
