"""Keeps a job's state in memory that outlives its ranks, with parity on other machines.

It knows no framework: a piece of state is named bytes. Times are in seconds, and None is no limit.
"""

from .._errors import KeeperRunning, KeeperStopped, LostError, NoKeeper, NoMemory, RunEnded
from ._client import newest, status, stop
from ._generation import Generation
from ._keeper import Keeper
from ._pieces import EVERYONE, Piece
from ._rank import Rank
from ._spans import Span, Spans

__all__ = [
    "EVERYONE",
    "Generation",
    "Keeper",
    "KeeperRunning",
    "KeeperStopped",
    "LostError",
    "NoKeeper",
    "NoMemory",
    "Piece",
    "Rank",
    "RunEnded",
    "Span",
    "Spans",
    "newest",
    "status",
    "stop",
]
