"""The constants that calls take, and the results that they give."""

from __future__ import annotations

import enum
import json
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _abi

ALL_TABLES = _abi.PS_ALL_TABLES


class BarrierType(enum.IntEnum):
    """A server treats SEND_BARRIER and RECV_BARRIER alike. LEAVE takes a trainer out of later barriers."""

    SEND_BARRIER = _abi.PS_SEND_BARRIER
    RECV_BARRIER = _abi.PS_RECV_BARRIER
    LEAVE = _abi.PS_LEAVE


class SaveMode(enum.IntEnum):
    """Which rows of a sparse table a save has."""

    CHECKPOINT = _abi.PS_CHECKPOINT
    DELTA = _abi.PS_DELTA
    BASE = _abi.PS_BASE
    END_OF_DAY = _abi.PS_END_OF_DAY


class Shape(NamedTuple):
    """The length of a dense table, or the widths of a sparse or a geo table's rows. The others are 0."""

    size: int
    pull_width: int
    push_width: int


class Rows(NamedTuple):
    keys: NDArray[np.uint64]
    values: NDArray[np.float32]


class Stat(NamedTuple):
    """Totals of all servers. `extended` counts rows with embedx. `steps` is a global-step table's sum."""

    rows: int
    extended: int
    steps: int


class ProfileEntry(NamedTuple):
    """What one server spent on one command for one table."""

    server: int
    command: str
    table: int
    calls: int
    bytes: int
    seconds: float


def decode_rows(width: int, data: bytes) -> Rows:
    count, writable = len(data) // (8 + 4 * width), np.frombuffer(data, np.uint8).copy()
    keys, values = writable[: 8 * count], writable[8 * count :]
    return Rows(keys.view(np.uint64), values.view(np.float32).reshape(count, width))


def decode_stat(data: bytes) -> Stat:
    stat = _abi.PsStat.from_buffer_copy(data)
    return Stat(stat.rows, stat.extended, stat.steps)


def decode_profile(data: bytes) -> list[ProfileEntry]:
    return [ProfileEntry(*(entry[name] for name in ProfileEntry._fields)) for entry in json.loads(data)]
