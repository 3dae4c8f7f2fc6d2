"""Pieces, and the form in which C takes them."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Union

from .. import _abi, _arguments
from .._errors import ArgumentError


class Everyone(enum.Enum):
    EVERYONE = "everyone"

    def __repr__(self) -> str:
        return "EVERYONE"


EVERYONE = Everyone.EVERYONE
Holders = Union[Iterable[int], Everyone]


def frozen_holders(holders: Holders) -> tuple[int, ...] | Everyone:
    if holders is EVERYONE:
        return holders
    if isinstance(holders, (str, bytes)) or not isinstance(holders, Iterable):
        raise _arguments.wrong_type("a piece's holders", "EVERYONE or an iterable of ranks", holders)
    return tuple(holders)


@dataclass(frozen=True, init=False)
class Piece:
    """Named bytes. The name need only be unique among the pieces of each rank that holds it."""

    name: str
    size: int
    holders: tuple[int, ...] | Everyone

    def __init__(self, name: str, size: int, holders: Holders = ()) -> None:
        """`holders` are EVERYONE or the ranks that have these same bytes. The default is this rank alone."""
        _arguments.text("a piece's name", name)
        ranks = frozen_holders(holders)
        vars(self).update(
            name=name,
            size=_arguments.integer(f"the size of piece {name!r}", size, 0, 2**63 - 1),
            holders=ranks if ranks is EVERYONE else tuple(map(_arguments.rank, ranks)),
        )


class Declaration:
    """A step's pieces as a C array. It is slow to make, so a rank keeps it while its pieces stay the same."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = pieces
        self.array = _arguments.array(_abi.SnapshotPiece, [_to_struct(piece) for piece in pieces])
        self.positions = {piece.name: position for position, piece in enumerate(pieces)}


def _to_struct(piece: Piece) -> _abi.SnapshotPiece:
    if not isinstance(piece, Piece):
        raise _arguments.wrong_type("a piece", "a Piece", piece)
    struct = _abi.SnapshotPiece(name=piece.name.encode(), size=piece.size, everyone=piece.holders is EVERYONE)
    if piece.holders is not EVERYONE and piece.holders:
        struct.holders = _arguments.array(ctypes.c_int32, list(piece.holders))
        struct.holder_count = len(piece.holders)
    return struct


def bytes_of(name: str, data: Any) -> memoryview:
    """A view of a piece's data or buffer."""
    try:
        view = memoryview(data)
    except TypeError:
        raise _arguments.wrong_type(f"piece {name!r}", "bytes, an array or another buffer", data) from None
    # A field's name stands between colons, and the code O outside them is a pointer to a Python object.
    if "O" in view.format and "O" in "".join(view.format.split(":")[::2]):
        raise ArgumentError(
            f"piece {name!r} holds Python objects, whose addresses mean nothing after a restart"
        )
    return view
