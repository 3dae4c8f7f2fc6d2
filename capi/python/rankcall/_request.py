"""The action that a handler is running."""

from __future__ import annotations

import ctypes

from ._abi import Code
from ._library import invoke


class Request:
    """What `Worker.current_request` gives. `id` is that of the controller's call, or None."""

    def __init__(self, worker: ctypes.c_void_p, serial: int, name: str, id: str | None) -> None:
        self._worker, self._serial = worker, serial
        self.name = name
        self.id = id

    @property
    def cancelled(self) -> bool:
        """Whether nobody waits for the handler any more. Any thread may ask.

        It is true once the action has been cancelled, has timed out or has given this rank up, and also once
        the handler has returned or the worker is closed.
        """
        ended = (Code.CANCELLED, Code.ARGUMENT, Code.HANDLE)
        return bool(invoke("worker_check_request", self._worker, self._serial, allow=ended))

    def __repr__(self) -> str:
        return f"Request(name={self.name!r}, id={self.id!r})"
