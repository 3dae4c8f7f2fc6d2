"""A controller's console, through which the command reaches a job by its directory."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

from . import _abi, _arguments
from ._abi import Code
from ._controller import Controller
from ._library import invoke

_COMMANDS = {_abi.COMMAND_STACKS: "stacks", _abi.COMMAND_SAVE: "save", _abi.COMMAND_STOP: "stop"}


class Console:
    """include/rankcall/console.h describes it. It ends with its controller."""

    def __init__(
        self,
        controller: Controller,
        *,
        directory: Path,
        attempt: str,
        keeper: str | None,
        listen: str,
        status_listen: str | None,
    ) -> None:
        self._controller = controller
        config = _abi.ConsoleConfig(
            directory=os.fsencode(directory),
            attempt=_arguments.text("attempt", attempt),
            keeper=_arguments.optional_text("keeper", keeper),
            listen=_arguments.text("listen", listen),
            status_listen=_arguments.optional_text("status_listen", status_listen),
        )
        invoke("controller_open_console", controller._checked_handle(), config)

    def next_command(self) -> tuple[int, str] | None:
        """Waits for a command's id and name. None once the controller is closed."""
        id, command = ctypes.c_uint64(), ctypes.c_int32()
        while not self._controller.closed:
            arguments = self._controller._handle, -1, id, command
            if not invoke("controller_next_command", *arguments, allow=(Code.CANCELLED, Code.HANDLE)):
                return id.value, _COMMANDS[command.value]
        return None

    def answer(self, id: int, outcome: int, text: str) -> None:
        encoded = text.replace("\0", r"\0").encode(errors="backslashreplace")
        handle = self._controller._handle
        invoke("controller_answer_command", handle, id, outcome, encoded, allow=(Code.HANDLE,))

    def close(self) -> None:
        invoke("controller_close_console", self._controller._handle, allow=(Code.HANDLE,))
