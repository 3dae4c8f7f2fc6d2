"""Runs a controller's actions."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from ctypes import byref

from . import _abi, _arguments, _report_reader
from ._abi import Code
from ._errors import ArgumentError, ClosedError
from ._library import exception, invoke, unchecked
from ._lifetime import SLICE_SECONDS, OwnedLock
from ._report import Report

_ANY_CODE = tuple(Code)
_SLICE_MS = ctypes.c_int64(round(SLICE_SECONDS * 1000))
_TIMEOUT = int(Code.TIMEOUT)


class Caller:
    """Runs one controller's actions, one at a time.

    It reuses its structs and buffers, because making them costs as much as sending the action. Only the owner
    of `_action_lock` may touch them. However `call` ends, even by Ctrl-C at any point, no action is left
    running, the library's report is freed, and the lock is released.
    """

    def __init__(self, handle: ctypes.c_void_p, world_size: int) -> None:
        self._handle, self._world_size = handle, world_size
        self._begin, self._finish = unchecked("controller_begin"), unchecked("controller_finish")
        self._action_lock = OwnedLock()  # Guards all the fields below.
        self._call, self._everyone = _abi.Call(), _abi.CallGroup(everyone=True)
        self._only_everyone = ctypes.pointer(self._everyone)
        self._report, self._error = ctypes.c_void_p(), _abi.Error()
        self._begin_arguments = (handle, byref(self._call), byref(self._error))
        self._finish_arguments = (handle, _SLICE_MS, byref(self._report), byref(self._error))
        self._reader = _report_reader.Reader(self._report)

    def call(
        self,
        name: str,
        payload: _arguments.Payload,
        ranks: Iterable[int] | None,
        timeout: float | None,
        policy: str | None,
        id: str | None,
        min_ranks: int | None,
    ) -> Report:
        owner = object()
        try:
            self._action_lock.acquire(owner)
            call, everyone = self._call, self._everyone
            call.name = _arguments.text("the action's name", name)
            call.timeout_ms = 0 if timeout is None else _arguments.limit_ms("timeout", timeout)
            call.policy = 0 if policy is None else _arguments.policy(policy)
            call.id = None if id is None else _arguments.text("the action's id", id)
            call.min_ranks = (
                0 if min_ranks is None else _arguments.integer("min_ranks", min_ranks, 1, self._world_size)
            )
            if id == "":
                raise ArgumentError("the action's id is empty")
            if ranks is None and type(payload) is bytes and len(payload) <= _abi.MAX_PAYLOAD:
                everyone.payload, everyone.payload_size = payload, len(payload)
                call.groups, call.group_count = self._only_everyone, 1
            else:
                groups = [_group(group) for group in _arguments.groups(payload, ranks, self._world_size)]
                call.groups, call.group_count = _arguments.array(_abi.CallGroup, groups), len(groups)
            report = self._run()
            self._action_lock.release()
            return report
        except BaseException:
            if self._action_lock.is_held_by(owner):
                self._abandon()
            raise

    def _run(self) -> Report:
        self._report.value = None
        refused = self._begin(*self._begin_arguments)
        # The library has copied the payloads, which may be large, so drop the references to them.
        self._everyone.payload, self._call.groups = b"", self._only_everyone
        if refused:
            raise exception(self._error)
        while (code := self._finish(*self._finish_arguments)) == _TIMEOUT:
            pass
        if code == Code.HANDLE:
            raise ClosedError("the controller was closed during the call")
        if not self._report:
            raise exception(self._error)
        report = self._reader.take(ok=not code)
        if code == Code.SUPERSEDED:
            raise exception(self._error)
        return report

    def _abandon(self) -> None:
        """Cleans up after a call that raised. Each step is harmless if the call had not got that far."""
        try:
            invoke("controller_cancel", self._handle, allow=_ANY_CODE)
            invoke("controller_finish", self._handle, -1, None, allow=_ANY_CODE)
            invoke("report_destroy", self._report, allow=_ANY_CODE)
        finally:
            self._action_lock.release()


def _group(group: _arguments.Group) -> _abi.CallGroup:
    made = _abi.CallGroup(payload=group.payload, payload_size=len(group.payload), everyone=not group.ranks)
    if group.ranks:
        made.ranks, made.rank_count = _arguments.array(ctypes.c_int32, group.ranks), len(group.ranks)
    return made
