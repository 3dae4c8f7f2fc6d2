"""Copies reports out of the library."""

from __future__ import annotations

import ctypes

from ._library import fetch, unchecked
from ._report import Report

_USUAL_SIZE = 1 << 18  # Room for the JSON of most reports. A longer report is fetched again.


class Reader:
    """Copies and then frees the report that `handle` points to. One Reader serves many reports in turn."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._buffer, self._needed = ctypes.create_string_buffer(_USUAL_SIZE), ctypes.c_size_t()
        self._copy, self._destroy = unchecked("report_json"), unchecked("report_destroy")
        self._arguments = (
            handle,
            self._buffer,
            ctypes.c_size_t(_USUAL_SIZE),
            ctypes.byref(self._needed),
            None,
        )

    def take(self, ok: bool | None = None) -> Report:
        try:
            if self._copy(*self._arguments):
                return Report(fetch("report_json", self._handle, self._needed.value), ok)
            return Report(self._buffer.value, ok)
        finally:
            self._destroy(self._handle, None)


def take(handle: ctypes.c_void_p, name: str | None = None) -> Report:
    """Copies and frees one report. `name` is for an engine's report, since only Python knows that name."""
    report = Reader(handle).take()
    if name is not None:
        report._document()["name"] = name
    return report
