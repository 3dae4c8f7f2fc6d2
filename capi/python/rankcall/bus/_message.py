"""Messages, and their form on the way to and from the library."""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import _abi, _arguments
from .._errors import ArgumentError
from .._library import unchecked
from .._memory import Finalizer
from . import _variables

SOURCE_ID, SINK_ID = _abi.BUS_SOURCE_ID, _abi.BUS_SINK_ID
_NUMBERS = ("src_id", "dst_id", "scope_idx", "gen_step", "start_micro_step", "num_micro_step")


class MessageType(enum.IntEnum):
    STOP = _abi.BUS_STOP
    DATA_IS_READY = _abi.BUS_DATA_IS_READY
    DATA_IS_USELESS = _abi.BUS_DATA_IS_USELESS
    ERR = _abi.BUS_ERR
    RESET = _abi.BUS_RESET
    START = _abi.BUS_START
    DATA_WITH_VARS = _abi.BUS_DATA_WITH_VARS
    START_LOOP = _abi.BUS_START_LOOP


@dataclass(frozen=True)
class Message:
    """Paddle's InterceptorMessage. The ids are of interceptors, or in a control message of ranks."""

    src_id: int = 0
    dst_id: int = 0
    type: MessageType = MessageType.RESET
    scope_idx: int = 0
    vars: Mapping[str, Any] = field(default_factory=dict)
    gen_step: int = -1
    start_micro_step: int = -1
    num_micro_step: int = -1
    control: bool = False


def to_struct(message: Message, keepalive: list[object]) -> _abi.BusMessage:
    """The struct points into objects that are added to `keepalive`, and is valid while that list lives."""
    if not isinstance(message, Message):
        raise _arguments.wrong_type("the message", "a rankcall.bus.Message", message)
    if not isinstance(message.vars, Mapping):
        raise _arguments.wrong_type("a message's vars", "a dict", message.vars)
    made = _abi.BusMessage(
        type=_arguments.integer("a message's type", message.type, 1, len(MessageType)),
        control=_arguments.flag("control", message.control),
        **{name: _arguments.signed(name, getattr(message, name), 64) for name in _NUMBERS},
    )
    made.has_steps = (made.gen_step, made.start_micro_step, made.num_micro_step) != (-1, -1, -1)
    if (count := len(message.vars)) > _abi.BUS_MAX_VARS:
        raise ArgumentError(f"the message has {count} variables, and the limit is {_abi.BUS_MAX_VARS}")
    if count:
        variables = [_variables.outgoing(name, value, keepalive) for name, value in message.vars.items()]
        made.vars, made.var_count = _arguments.array(_abi.BusVar, variables), count
    return made


class Slot:
    """Room for one received message. Its memory is freed once the slot and all its variables are dropped."""

    def __init__(self) -> None:
        self.struct = _abi.BusMessage()
        release = functools.partial(unchecked("bus_message_release"), ctypes.byref(self.struct))
        self._finalizer = Finalizer(release)

    def is_full(self) -> bool:
        return bool(self.struct.type)

    def read(self) -> Message:
        struct, variables = self.struct, {}
        address = ctypes.addressof(struct.vars.contents) if struct.var_count else 0
        for _ in range(struct.var_count):
            var = _abi.BusVar.from_address(address)
            variables[var.name.decode(errors="backslashreplace")] = _variables.incoming(var, self._finalizer)
            address += var.struct_size
        numbers = {name: getattr(struct, name) for name in _NUMBERS}
        return Message(type=MessageType(struct.type), vars=variables, **numbers)
