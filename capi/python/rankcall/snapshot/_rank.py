"""A rank, which writes its pieces into its machine's keeper."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _abi, _arguments, _memory
from .._abi import Code
from .._errors import ArgumentError
from .._library import invoke
from ._client import KeeperUser
from ._generation import Generation
from ._pieces import Declaration, Holders, Piece, bytes_of, frozen_holders
from ._spans import Spans


class Rank(KeeperUser):
    """One rank's end. It is for one thread at a time; any thread may call `close` and `status`.

    Closing it, in whatever way, keeps the state for a restart. Only `finish` drops it. After a timeout,
    the same call of `wait_joined`, `begin`, `reserve`, `save` or `finish` resumes the wait.
    """

    _kind = "snapshot_rank"

    def __init__(
        self,
        job: str,
        rank: int,
        world_size: int,
        *,
        keepers: Iterable[str] = (),
        machine: str | None = None,
        run: str | None = None,
    ) -> None:
        """Joins in the background, and waits up to 30 s for a keeper to start.

        `job` and `machine` are as its keeper has them. `keepers` has the address of every machine's keeper,
        in any order, unless there is one machine. Only ranks that give the same `run` start together.
        """
        self.world_size = _arguments.integer("world_size", world_size, 1, _abi.SNAPSHOT_MAX_WORLD)
        self.rank = self._own_rank = _arguments.rank(rank, self.world_size)
        if isinstance(keepers, (str, bytes)) or not isinstance(keepers, Iterable):
            raise _arguments.wrong_type("keepers", "a list of addresses", keepers)
        addresses = [_arguments.text("a keeper's address", address) for address in keepers]
        self._spans: Spans | None = None  # Those of the step that is open.
        self._declaration = Declaration([])  # The last step's.
        self._saved_shapes: object = None  # What `save` made `_declaration` from, if it did.
        # Views of the spans share this, so their addresses stay valid for as long as any of them lives.
        self._mapping: object = None
        super().__init__(
            _abi.SnapshotRankConfig(
                job=_arguments.text("job", job),
                machine=_arguments.optional_text("machine", machine),
                run=_arguments.optional_text("run", run),
                keepers=_arguments.array(ctypes.c_char_p, addresses),
                keeper_count=len(addresses),
                rank=self.rank,
                world_size=self.world_size,
            )
        )
        self._mapping = self._destroyer()

    def wait_joined(self, timeout: float | None = None) -> None:
        """Returns once every rank has joined and what was lost is rebuilt. Other methods wait for it too."""
        self._wait_in_slices(lambda ms: self._call("wait_joined", ms), timeout)

    def discard(self) -> None:
        """Says that this rank does not resume from the keepers.

        Without it, a step before the newest generation's is refused, and so is any step if the state is lost.
        The old generation stays until a new one is committed.
        """
        self._call("discard")

    def save(
        self,
        step: int,
        data: Mapping[str, Any],
        *,
        holders: Mapping[str, Holders] | None = None,
        force: bool = False,
        timeout: float | None = None,
    ) -> bool:
        """Begins a step as `begin` does and, if it is recorded, copies the data and commits.

        `data` has each piece's name and its whole bytes, in any object with the buffer protocol. `holders`
        names the pieces that other ranks have too, each with EVERYONE or with all ranks that hold it.
        """
        step, force = _arguments.signed("step", step, 64), _arguments.flag("force", force)
        if not isinstance(data, Mapping):
            raise _arguments.wrong_type("data", "a dict of names and buffers", data)
        views = [_memory.contiguous(bytes_of(name, each)) for name, each in data.items()]
        pieces = self._declare_data(list(data), [view.nbytes for view in views], holders).array
        addresses = array.array("Q", map(_memory.address, views))
        pointers = (ctypes.c_void_p * len(views)).from_buffer(addresses)
        recorded = ctypes.c_int32()
        self._wait_in_slices(
            lambda ms: self._call("save", step, force, pieces, pointers, len(views), ms, recorded), timeout
        )
        return bool(recorded)

    def begin(self, step: int, *, force: bool = False, timeout: float | None = None) -> bool:
        """Whether this step is recorded. If so, `reserve` or `abort` must follow.

        Every rank calls it for the same steps, in rising order, and all get the same answer. With `force`,
        which all ranks must then pass, it waits until the step can be recorded.
        """
        step, force = _arguments.signed("step", step, 64), _arguments.flag("force", force)
        recorded = ctypes.c_int32()
        self._wait_in_slices(lambda ms: self._call("begin", step, force, ms, recorded), timeout)
        return bool(recorded)

    def reserve(self, pieces: Iterable[Piece], *, timeout: float | None = None) -> Spans:
        """Declares this step's pieces, and returns a span to fill for each.

        Use the result in a `with` statement, or else call `commit` or `abort`.
        """
        if not isinstance(pieces, Iterable):
            raise _arguments.wrong_type("pieces", "a list of Piece", pieces)
        declaration, listed = self._declaration, list(pieces)
        if listed != declaration.pieces:
            self._saved_shapes = None
            self._declaration = declaration = Declaration(listed)
        filled = (_abi.SnapshotSpan * len(listed))()
        spans = Spans(declaration, filled, self._mapping, self._end_step)
        self._wait_in_slices(
            lambda ms: self._call("reserve", declaration.array, len(listed), ms, filled), timeout
        )
        self._spans = spans
        return spans

    def commit(self) -> None:
        """Says that the spans are filled. It does not wait."""
        self._end_step("commit")

    def abort(self) -> None:
        """Gives up the step, for all ranks, with or without `reserve` before. The generation before stays."""
        self._end_step("abort")

    def hold(self, timeout: float | None = None) -> Generation:
        """Holds the generation of this rank's last commit. It does not wait for other ranks or the parity."""
        return Generation(self, "hold", self.rank, timeout)

    def finish(self, timeout: float | None = None) -> None:
        """The job's normal end, which drops its state. It returns once every rank has called it."""
        self._wait_in_slices(lambda ms: self._call("finish", ms), timeout)

    def _declare_data(
        self, names: list[str], sizes: list[int], holders: Mapping[str, Holders] | None
    ) -> Declaration:
        if holders is not None and not isinstance(holders, Mapping):
            raise _arguments.wrong_type("holders", "a dict of names and ranks", holders)
        shared = {name: frozen_holders(ranks) for name, ranks in (holders or {}).items()}
        if (names, sizes, shared) != self._saved_shapes:
            if unknown := shared.keys() - set(names):
                raise ArgumentError(f"holders names {unknown.pop()!r}, which is not in the data")
            self._saved_shapes = None
            self._declaration = Declaration(
                [Piece(name, size, shared.get(name, ())) for name, size in zip(names, sizes)]
            )
            self._saved_shapes = (names, sizes, shared)
        return self._declaration

    def _end_step(self, how: str) -> None:
        self._checked_handle()
        if (spans := self._revoke_spans()) is not None:
            spans._ended = True
        self._call(how)

    def _revoke_spans(self) -> Spans | None:
        spans, self._spans = self._spans, None
        if spans is not None:
            spans._revoke()
        return spans

    def _release(self) -> None:
        self._revoke_spans()
        invoke("snapshot_rank_leave", self._handle, allow=(Code.HANDLE,))
        self._mapping = None
        self._forget()

    def _mark_inherited(self) -> None:
        super()._mark_inherited()
        self._revoke_spans()
