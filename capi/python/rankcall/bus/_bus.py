"""One rank's end of the bus."""

from __future__ import annotations

import ctypes
import queue
from collections.abc import Iterable

from .. import _arguments, _transport
from .._endpoint import Endpoint, no_result
from .._errors import ArgumentError, StateError
from .._future import Future
from .._library import invoke
from .._lifetime import UNFINISHED, InternalThread, slices
from .._transport import Table, Transport
from ._message import Message, Slot, to_struct


def _interceptor(id: int) -> int:
    return _arguments.signed("an interceptor's id", id, 64)


class MessageBus(Endpoint):
    """Sends to the interceptors of other ranks, and queues the messages for its own. Any thread may use it.

    Ctrl-C loses no message: one that an interrupted `recv` had taken from the library stays in
    `_undelivered`, and later calls look there first.
    """

    _kind = "bus"

    def __init__(
        self,
        rank: int | None = None,
        table: Table = (),
        addr: str = "",
        *,
        interceptors: Iterable[int] = (),
        transport: Transport | None = None,
    ) -> None:
        """Adds the interceptors and then, given a rank, does `init`."""
        if rank is None and (table or addr):
            raise ArgumentError("a table or an address needs a rank")
        # The slots that interrupted receives had filled, each with its message's dst_id.
        self._undelivered: dict[Slot, int] = {}
        super().__init__(_transport.to_struct(transport))
        try:
            for id in interceptors:
                self.add_interceptor(id)
            if rank is not None:
                self.init(rank, table, addr)
        except BaseException:
            self.close()
            raise

    def init(self, rank: int, table: Table, addr: str = "") -> None:
        """Listens at table[rank], which `addr` must equal unless it is empty. It succeeds only once.

        An empty table makes a single rank that does not listen.
        """
        entries = _transport.table_array(table)
        arguments = (
            self._checked_handle(),
            _transport.peer(rank),
            entries,
            len(entries),
            _arguments.text("addr", addr),
        )
        failures: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def listen() -> None:  # On a thread, so that Ctrl-C need not wait for a name lookup.
            try:
                invoke("bus_init", *arguments)
                failures.put(None)
            except Exception as cause:
                failures.put(cause)

        InternalThread("init", listen)
        if failure := failures.get():
            self._checked_handle()
            raise failure

    def is_init(self) -> bool:
        initialised = ctypes.c_int32()
        invoke("bus_is_init", self._checked_handle(), initialised)
        return bool(initialised.value)

    def add_interceptor(self, id: int) -> None:
        """Makes a queue for the messages with this `dst_id`."""
        invoke("bus_add_interceptor", self._checked_handle(), _interceptor(id))

    def send(self, rank: int, message: Message, timeout: float | None = None) -> None:
        """Returns once the message is in its interceptor's queue, and so waits while that has no room.

        After Timeout the message has been withdrawn: it never arrives, and may be sent again.
        """
        keepalive: list[object] = []
        self._run(
            "send", _transport.peer(rank), to_struct(message, keepalive), timeout=timeout, decode=no_result
        )

    def start_send(self, rank: int, message: Message, timeout: float | None = None) -> Future[None]:
        """As `send`, but returns once the message is copied. Messages to one rank keep their order."""
        keepalive: list[object] = []
        struct = to_struct(message, keepalive)
        return self._start("send", _transport.peer(rank), struct, timeout=timeout, decode=no_result)

    def dispatch(self, message: Message) -> None:
        """Queues a copy for an interceptor of this rank. It never waits, so a full queue raises BusyError."""
        keepalive: list[object] = []
        invoke("bus_dispatch", self._checked_handle(), to_struct(message, keepalive))

    def recv(self, interceptor: int | None = None, timeout: float | None = None) -> Message | None:
        """The next message of one interceptor, or the oldest of any. None if the timeout passes."""
        wanted = None if interceptor is None else ctypes.c_int64(_interceptor(interceptor))
        slot = Slot()
        try:
            for ms in slices(timeout):
                handle = self._checked_handle()
                for held, dst_id in list(self._undelivered.items()):
                    # The pop fails if another thread has taken this message first.
                    if interceptor in (None, dst_id) and self._undelivered.pop(held, None) is not None:
                        slot = held
                        return slot.read()
                if not invoke("bus_recv", handle, wanted, ms, slot.struct, allow=UNFINISHED):
                    return slot.read()
        except StateError:
            self._checked_handle()
            raise
        except BaseException:
            if slot.is_full():
                self._undelivered[slot] = slot.struct.dst_id
            raise
        self._checked_handle()
        return None

    def fileno(self) -> int:
        """For `select`: readable while a message is queued."""
        descriptor = ctypes.c_int32()
        invoke("bus_fd", self._checked_handle(), descriptor)
        return descriptor.value

    def barrier(self, timeout: float | None = None) -> None:
        """Waits until every rank has called it.

        After MissingRanks or Ctrl-C this rank still counts as arrived, and the next call resumes the same
        barrier.
        """
        self._run_collective("barrier", timeout=timeout)

    def increase_barrier_count(self, rank: int = 0) -> None:
        """Acts as a control message from one of Paddle's ranks: its arrival, or rank 0's release."""
        invoke("bus_increase_barrier_count", self._checked_handle(), _transport.peer(rank))
