"""The receiving end."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

from .. import _abi, _arguments
from .._abi import Code
from .._errors import Timeout
from .._library import fetch, invoke
from ._endpoint import (
    DEFAULT_QUEUE_SIZE,
    DEFAULT_SLOT_TIMEOUT_SECONDS,
    FULL_SLICE,
    MAX_ID,
    Endpoint,
    after_first_slice,
    first_slice,
)
from ._errors import PeerError, exception
from ._message import RPCMessage
from ._slots import NO_SENDER, BytesSlot, MessageSlot, Slot

_ANY = _abi.DGL_ANY_SENDER
_EMPTY = int(Code.DGL_EMPTY)
_Outcome = tuple[Any, int]  # Bytes, a message or a PeerError, and the sender.


class Receiver(Endpoint):
    """Receives from a fixed number of senders. Any thread may use it.

    Each receive returns None if its timeout passes. It raises PeerError for a sender that died or sent bad
    bytes, after delivering that sender's earlier messages, and QueueClosed once nothing more will come.

    Invariants:

    - A slot in `_free_slots` is empty, and any other slot belongs to one receive or to its tensors.
    - Ctrl-C loses no message: whatever an interrupted receive had taken from the library stays in
      `_undelivered`, and later receives look there first.
    """

    _kind = "dgl_receiver"

    def __init__(
        self,
        queue_size: int = DEFAULT_QUEUE_SIZE,
        max_thread_count: int = 0,
        *,
        slot_timeout: float | None = DEFAULT_SLOT_TIMEOUT_SECONDS,
    ) -> None:
        """It has a queue of `queue_size` bytes for each sender.

        A connection that closes without a valid frame frees its slot. If the slot then stays empty for
        `slot_timeout` seconds, its sender counts as dead.
        """
        slot_timeout_ms = -1 if slot_timeout is None else _arguments.limit_ms("slot_timeout", slot_timeout)
        self._free_slots: dict[type[Slot], list[Slot]] = {BytesSlot: [], MessageSlot: []}
        # What interrupted receives had taken from the library, by the id of the outcome, oldest first.
        self._undelivered: dict[int, tuple[type[Slot], _Outcome]] = {}
        super().__init__(queue_size, max_thread_count, slot_timeout_ms)

    def listen(self, addr: str, n: int) -> str:
        """Begins to accept `n` senders at "tcp://HOST:PORT", and returns `address`. The port may be 0."""
        with contextlib.suppress(Timeout):
            self.wait(addr, n, 0)
        return self.address

    def wait(self, addr: str, n: int, timeout: float | None = None) -> bool:
        """Listens, unless a call with the same `addr` and `n` already has, and waits for all `n` senders.

        Senders are numbered from 0 as they connect. It returns True as DGL does, or raises Timeout and keeps
        listening. PeerError says that a slot has stayed empty past `slot_timeout`.
        """
        count = _arguments.integer("n", n, 1, _abi.DGL_MAX_PEERS)
        self._call("wait", _arguments.text("addr", addr), count, timeout=timeout)
        return True

    @property
    def address(self) -> str:
        """The "tcp://HOST:PORT" that was bound, or ""."""
        return fetch("dgl_receiver_address", self._checked_handle()).decode()

    def fileno(self) -> int:
        """For `select`: readable from when something arrives until a receive from any sender returns None."""
        descriptor = ctypes.c_int()
        invoke("dgl_receiver_fd", self._checked_handle(), descriptor)
        return descriptor.value

    def recv(self, timeout: float | None = None) -> tuple[bytes, int] | None:
        """Returns the next frame and its sender. The senders are served in round-robin order."""
        return self._receive(BytesSlot, _ANY, timeout)

    def recv_from(self, id: int, timeout: float | None = None) -> bytes | None:
        outcome = self._receive(BytesSlot, _arguments.integer("id", id, 0, MAX_ID), timeout)
        return None if outcome is None else outcome[0]

    def recv_message(self, timeout: float | None = None) -> tuple[RPCMessage, int] | None:
        """Returns the next RPC message and its sender. The senders are served in round-robin order."""
        return self._receive(MessageSlot, _ANY, timeout)

    def recv_message_from(self, id: int, timeout: float | None = None) -> RPCMessage | None:
        outcome = self._receive(MessageSlot, _arguments.integer("id", id, 0, MAX_ID), timeout)
        return None if outcome is None else outcome[0]

    def _receive(self, kind: type[Slot], source: int, timeout: float | None) -> _Outcome | None:
        cancels, ms = self._cancels, FULL_SLICE if timeout is None else first_slice(timeout)
        slot = outcome = None
        try:
            while self._undelivered and (outcome := self._oldest_undelivered(kind, source)):
                if self._undelivered.pop(id(outcome), None):  # Another thread may have been quicker.
                    break
                outcome = None
            if outcome is None:
                free_slots = self._free_slots[kind]
                try:
                    slot = free_slots.pop()
                except IndexError:
                    slot = kind()
                code = slot.receive(self._handle, source, ms, *slot.outputs)
                if code:
                    code = self._keep_waiting(code, slot, source, timeout, cancels)
                    if code == _EMPTY:
                        empty = slot
                        slot = None  # Once the slot is free another thread may fill it, so forget it first.
                        empty.clear_error()
                        free_slots.append(empty)
                        return None
                outcome = slot.read_or_error() if code else slot.read()
                if slot.reusable and not code:
                    slot.release()
                    slot.sender.value = NO_SENDER
                    free_slots.append(slot)
        except BaseException:
            if outcome is None and slot is not None and slot.is_full():
                outcome = slot.read_or_error()
            if outcome is not None:
                self._undelivered[id(outcome)] = kind, outcome
            raise
        if outcome[0].__class__ is PeerError:
            raise outcome[0]
        return outcome

    def _oldest_undelivered(self, kind: type[Slot], source: int) -> _Outcome | None:
        self._checked_handle()
        for its_kind, outcome in list(self._undelivered.values()):
            if its_kind is kind and source in (_ANY, outcome[1]):
                return outcome
        return None

    def _keep_waiting(self, code: int, slot: Slot, source: int, timeout: float | None, cancels: int) -> int:
        """Continues a wait whose first slice gave no message. Returns OK, DGL_EMPTY or PEER."""

        def attempt(ms: ctypes.c_int64) -> int:
            slot.clear_error()
            return slot.receive(self._handle, source, ms, *slot.outputs)

        if code == _EMPTY and (left := after_first_slice(timeout)) != 0:
            code = self._wait(attempt, left, cancels)
        if code in (Code.OK, _EMPTY, Code.PEER):
            return code
        self._checked_handle()
        raise exception(slot.error)

    def finalize(self, timeout: float | None = 2) -> bool:
        """Waits until the senders have ended and all that they sent has been taken, and then closes.

        It closes in any case, and returns False if the timeout passed first.
        """
        if not self._closed and not self._inherited:
            try:
                self._finalize(timeout)
            except Timeout:
                return False
        return True

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure is None:
            self.finalize()
        self.close()

    def _release(self) -> None:
        self._destroy()
        self._undelivered.clear()
