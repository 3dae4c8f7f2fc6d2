"""Message bodies on their way to and from the library, and the response that a callback gets."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, Callable, Union

from .. import _abi, _arguments, _future, _memory
from .._abi import Code
from .._errors import ClosedError, Error
from ._archive import BinaryArchive

Part = Union[BinaryArchive, _arguments.Bytes]


def parts_array(archives: Sequence[Part], keepalive: list[object]) -> Any:
    """The array points into objects that are added to `keepalive`, and is valid while that list lives."""
    parts = []
    for archive in archives:
        data = archive._view() if isinstance(archive, BinaryArchive) else archive
        parts.append(
            _abi.RpcPart(*_memory.borrow("what is sent, unless it is a BinaryArchive,", data, keepalive))
        )
    return _arguments.array(_abi.RpcPart, parts)


def read_archive(message: _abi.RpcMessage) -> BinaryArchive:
    return BinaryArchive(ctypes.string_at(message.data or 0, message.size))


class Response:
    """How a call ended. `error` is None if there was a reply."""

    def __init__(self, server_id: int, consumer_id: int) -> None:
        self.server_id, self.consumer_id = server_id, consumer_id
        self._outcome: BinaryArchive | Error = ClosedError("the RPC server closed before the response came")

    @property
    def error(self) -> Error | None:
        return self._outcome if isinstance(self._outcome, Error) else None

    @property
    def archive(self) -> BinaryArchive:
        """The reply. It raises `error` if there is none."""
        if isinstance(self._outcome, Error):
            raise self._outcome
        return self._outcome

    def _fill(self, message: _abi.RpcMessage) -> None:
        if message.code == Code.OK:
            self._outcome = read_archive(message)
        elif message.code != Code.STATE:
            self._outcome = _future.failure(
                message.code, message.failure, [self.server_id], message.brpc_code
            )


Callback = Callable[[Response], object]
