"""A generation that is held for reading."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from .. import _abi, _arguments, _memory
from .._abi import Code
from .._errors import ArgumentError
from .._library import invoke
from ._pieces import bytes_of
from ._waits import Deadline, Waiter

# A read of this many bytes or fewer usually ends within a slice.
_QUICK_READ_BYTES = 4 << 20


class Generation(Waiter):
    """All pieces of one step. Any thread may use it, also after its rank is closed.

    While it is held, snapshots take a third buffer or pause. So, unlike the package's other objects, it is
    also closed when the last reference to it is dropped.
    """

    _kind = "snapshot_generation"
    step: int
    world_size: int  # How many ranks wrote it.

    def __init__(self, source: Waiter, name: str, own_rank: int | None, timeout: float | None) -> None:
        """Not for users: `newest` and `Rank.hold` make a generation. It is closed if `source` has none."""
        self._handle = handle = ctypes.c_void_p()
        self._closed = self._inherited = False
        self._own_rank = own_rank
        self._sizes: dict[int, dict[str, int]] = {}  # By rank, and then by name.
        self._list_lock = threading.RLock()  # Keeps `close` from freeing a list that is being copied.
        # This comes before the handle is filled in, so that Ctrl-C cannot leave a generation held.
        self._finalizer = self._destroyer()
        try:
            self._closed = bool(
                source._wait_whole(
                    lambda ms: source._call(name, ms, handle, allow=(Code.NO_SNAPSHOT,)), timeout
                )
            )
            if not self._closed:
                step, world_size = ctypes.c_int64(), ctypes.c_int32()
                self._call("step", step)
                self._call("world_size", world_size)
                self.step, self.world_size = step.value, world_size.value
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"<Generation of step {getattr(self, 'step', None)}{', closed' if self._closed else ''}>"

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the generation is committed, or raises StateError if it never will be.

        The methods below wait for that too.
        """
        self._wait_in_slices(lambda ms: self._call("wait", ms), timeout)

    def pieces(self, rank: int | None = None, *, timeout: float | None = None) -> dict[str, int]:
        """The size of each piece that a rank held, by name. The default is the rank that this came from."""
        return dict(self._sizes_of(self._rank(rank), timeout))

    def read(self, name: str, rank: int | None = None, *, timeout: float | None = None) -> bytearray:
        """A checked copy of a piece that a rank held, from whichever machine has it."""
        _arguments.text("a piece's name", name)
        deadline = Deadline(timeout)
        # For an unknown name, the library has the error.
        buffer = bytearray(self._sizes_of(self._rank(rank), timeout).get(name, 0))
        self.read_into(name, buffer, rank, timeout=deadline.left())
        return buffer

    def read_into(
        self, name: str, buffer: Any, rank: int | None = None, *, timeout: float | None = None
    ) -> None:
        """As `read`, into a writable, contiguous buffer of the piece's size.

        After an error other than ArgumentError or TypeError, the buffer holds nothing of use.
        """
        encoded, holder = _arguments.text("a piece's name", name), self._rank(rank)
        view = bytes_of(name, buffer)
        if view.readonly or not view.c_contiguous:
            raise ArgumentError(
                f"the buffer for piece {name!r} must be writable and contiguous, in row-major order"
            )
        views = [view]
        try:
            self._wait_whole(
                lambda ms: self._read(holder, encoded, views[0], ms),
                timeout,
                quick=view.nbytes <= _QUICK_READ_BYTES,
            )
        finally:
            views.clear()  # The other thread may outlive this call, and a viewed bytearray cannot grow.

    def _read(self, rank: int, name: bytes, view: memoryview, timeout_ms: int) -> None:
        self._call("read", rank, name, _memory.address(view), view.nbytes, timeout_ms)

    def _rank(self, rank: int | None) -> int:
        self._checked_handle()
        if rank is not None:
            return _arguments.signed("rank", rank, 32)
        if self._own_rank is None:
            raise ArgumentError("this generation did not come from a rank, so say whose pieces with `rank`")
        return self._own_rank

    def _sizes_of(self, rank: int, timeout: float | None) -> dict[str, int]:
        if rank not in self._sizes:
            first, count = ctypes.POINTER(_abi.SnapshotPieceInfo)(), ctypes.c_size_t()
            self._wait_whole(lambda ms: self._call("pieces", rank, ms, first, count), timeout)
            with self._list_lock:
                self._checked_handle()
                self._sizes[rank] = {piece.name.decode(): piece.size for piece in first[: count.value]}
        return self._sizes[rank]

    def _release(self) -> None:
        with self._list_lock:
            invoke(f"{self._kind}_destroy", self._handle, allow=(Code.HANDLE, Code.FORKED))
