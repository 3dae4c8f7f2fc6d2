"""The keeper's memory, as a rank sees it between `reserve` and the commit."""

from __future__ import annotations

import contextlib
import functools
import operator
import weakref
from collections.abc import Iterator
from typing import Any, Callable

from .. import _memory
from .._errors import Error, StateError
from ._pieces import Declaration

# What keeps the addresses of each living view valid, by the view's id. A released view no longer refers to
# it, but a tensor from torch.frombuffer refers to nothing except the view.
_mappings: dict[int, tuple[weakref.ref[memoryview], object]] = {}


class Span:
    """The part of a piece that this rank must copy: `size` bytes from `offset` in the piece.

    It is the whole piece unless other ranks of the machine hold that too, and it may be empty.
    """

    __slots__ = ("_spans", "address", "name", "offset", "size")

    def __init__(self, spans: Spans, name: str, struct: Any) -> None:
        self._spans = spans
        self.name = name
        self.address: int = struct.bytes  # A multiple of 64.
        self.offset: int = struct.offset
        self.size: int = struct.size

    def __repr__(self) -> str:
        return f"<Span of {self.name!r}: {self.size} bytes from {self.offset}>"

    @property
    def view(self) -> memoryview:
        """The bytes to fill. The view is released when the step ends, so a later use raises."""
        return self._spans._view(self.address, self.size)


class Spans:
    """One step's spans, by position or by name. A `with` block commits them, or aborts if it raises.

    Spans and their views are made only on demand, because a step may have thousands.
    """

    def __init__(
        self, declaration: Declaration, array: Any, mapping: object, end: Callable[[str], None]
    ) -> None:
        self._declaration, self._array = declaration, array
        # Until the step ends, this keeps the addresses valid.
        self._mapping: object | None = mapping
        self._end = end
        self._views: list[memoryview] = []
        self._ended = False  # By a commit or an abort, unlike a close.

    @property
    def layout(self) -> bytes:
        """A key that is equal for two steps of a rank if every span has the same address, offset and size."""
        return bytes(self._array)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, key: int | str) -> Span:
        position = self._declaration.positions[key] if isinstance(key, str) else operator.index(key)
        return Span(self, self._declaration.pieces[position].name, self._array[position])

    def __iter__(self) -> Iterator[Span]:
        return (
            Span(self, piece.name, struct) for piece, struct in zip(self._declaration.pieces, self._array)
        )

    def __enter__(self) -> Spans:
        self._checked_mapping()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._ended:
            return
        if kind is None:
            self._end("commit")
        else:
            with contextlib.suppress(Error):  # The block's own exception says more.
                self._end("abort")

    def _checked_mapping(self) -> object:
        mapping = self._mapping
        if mapping is None:
            raise StateError("these spans are of a step that has ended, or of a rank that is closed")
        return mapping

    def _view(self, address: int, size: int) -> memoryview:
        mapping = self._checked_mapping()
        view = _memory.view_at(address, size, mapping)
        # The callback is no Python function, in which Ctrl-C would be lost.
        _mappings[id(view)] = weakref.ref(view, functools.partial(_mappings.pop, id(view))), mapping
        self._views.append(view)
        return view

    def _revoke(self) -> None:
        """Releases the views. What was made from a view cannot be revoked, but keeps the addresses valid."""
        self._mapping = None
        while self._views:
            with contextlib.suppress(BufferError, IndexError):
                self._views.pop().release()
