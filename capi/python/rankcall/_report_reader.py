"""Moves reports out of the library: first the JSON without the ranks' data, and then the data as it is."""

from __future__ import annotations

import ctypes
import io
from collections.abc import Iterator

from ._library import fetch, invoke, unchecked
from ._report import Report

_USUAL_SIZE = 1 << 18  # Room for the JSON of most reports, and then for their data.
_ALL_RANKS = (ctypes.c_size_t(0), ctypes.c_size_t(-1))


class Reader:
    """Copies and then frees the report that `handle` points to. One Reader serves many reports in turn."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._buffer, self._needed = ctypes.create_string_buffer(_USUAL_SIZE), ctypes.c_size_t()
        self._view = memoryview(self._buffer)
        self._copy_json, self._take_data = unchecked("report_metadata_json"), unchecked("report_take_data")
        self._destroy = unchecked("report_destroy")
        output = (self._buffer, ctypes.c_size_t(_USUAL_SIZE), ctypes.byref(self._needed), None)
        self._json_arguments, self._data_arguments = (handle, *output), (handle, *_ALL_RANKS, *output)

    def take(self, ok: bool | None = None) -> Report:
        try:
            if self._copy_json(*self._json_arguments):
                report = Report(fetch("report_metadata_json", self._handle, self._needed.value), ok)
            else:
                report = Report(self._buffer.value, ok)
            if self._take_data(*self._data_arguments):
                replies = self._replies([entry.get("data_size", 0) for entry in report._document()["ranks"]])
                report._entries = report._make_entries(lambda _size: next(replies))
            else:
                report._joined_data = self._view[: self._needed.value].tobytes()
            return report
        finally:
            self._destroy(self._handle, None)

    def _replies(self, sizes: list[int]) -> Iterator[bytes]:
        """Yields the data of each rank that has any. The library frees each batch once it has been taken."""
        for first, end, size in _batches(sizes):
            # Nothing else can see a new bytes object, so the library may fill it. If the batch is one reply,
            # `read` returns that very object, and the reply is not copied again.
            batch = bytes(size)
            invoke("report_take_data", self._handle, first, end - first, batch, size, None)
            yield from map(io.BytesIO(batch).read, filter(None, sizes[first:end]))


def _batches(sizes: list[int]) -> Iterator[tuple[int, int, int]]:
    """Cuts the ranks into runs with little data or a single reply. Yields each run's bounds and bytes."""
    first = total = 0
    for index, size in enumerate(sizes):
        if total and total + size > _USUAL_SIZE:
            yield first, index, total
            first, total = index, 0
        total += size
    yield first, len(sizes), total


def take(handle: ctypes.c_void_p, name: str | None = None) -> Report:
    """Copies and frees one report. `name` is for an engine's report, since only Python knows that name."""
    report = Reader(handle).take()
    if name is not None:
        report._document()["name"] = name
    return report
