"""The outcome of one action for each rank. Nothing here needs the library."""

from __future__ import annotations

import functools
import io
import itertools
import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Iterator
from typing import Any, Callable, NamedTuple

from ._errors import ArgumentError, Error

STATES = ("ok", "failed", "silent", "lost", "refused", "undelivered", "not_sent", "pending")

_ROWS_SHOWN = 12
_RANGES_SHOWN = 8
_ERROR_SHOWN = 200

_parse = json.JSONDecoder().raw_decode


class RankReport(NamedTuple):
    rank: int
    state: str  # ok, failed, silent, lost, refused, undelivered, not_sent or pending.
    status: int | None  # `status` and `reply_time` are None if there was no reply.
    sends: int
    reply_time: float | None
    data: bytes
    error: str
    recalled: bool  # The reply comes from a run that an earlier call with this id started.
    # The rank's process may have started after the id's first call, so an earlier process may have run it
    # too.
    restarted: bool


class Report:
    """An immutable copy of an action's outcome, indexed by rank. It is true if the action succeeded."""

    # The library's JSON has only the size of each rank's data. The data is here, end to end, unless the
    # entries were made at once.
    _joined_data = b""

    def __init__(self, document: str | bytes, ok: bool | None = None) -> None:
        """`document` is the report's JSON, parsed on first use. Passing `ok` avoids parsing it now."""
        self._text = document
        self._parsed: dict[str, Any] | None = None
        self._entries: list[RankReport] | None = None
        self.ok: bool = self._document()["ok"] if ok is None else ok

    def _document(self) -> dict[str, Any]:
        if self._parsed is None:
            text = self._text
            self._parsed = _parse(text if isinstance(text, str) else text.decode())[0]
        return self._parsed

    @property
    def name(self) -> str:
        return str(self._document()["name"])

    @property
    def id(self) -> str | None:
        id: str | None = self._document().get("id")
        return id

    @property
    def result(self) -> str:
        """One of running, ok, failed and cancelled."""
        return str(self._document()["result"])

    @property
    def cause(self) -> str:
        """Why the action ended before every rank had had its full time, or "" if it did not."""
        return str(self._document().get("cause", ""))

    @property
    def elapsed(self) -> float:
        return float(self._document()["elapsed_ms"]) / 1000

    @property
    def counts(self) -> dict[str, int]:
        """The number of ranks in each state."""
        return {**dict.fromkeys(STATES, 0), **self._document()["counts"]}

    def __iter__(self) -> Iterator[RankReport]:
        if self._entries is None:
            self._entries = self._make_entries(io.BytesIO(self._joined_data).read)
        return iter(self._entries)

    def _make_entries(self, read: Callable[[int], bytes]) -> list[RankReport]:
        """`read` is called in order for each rank that has a "data_size", and returns that rank's data."""
        new = tuple.__new__  # RankReport's own constructor is written in Python, and so is slower.
        return [
            new(
                RankReport,
                (
                    entry["rank"],
                    entry["state"],
                    entry.get("status"),
                    entry["sends"],
                    entry["reply_ms"] / 1000 if "reply_ms" in entry else None,
                    read(entry["data_size"]) if "data_size" in entry else a2b_base64(entry.get("data", "")),
                    entry.get("error", ""),
                    "recalled" in entry,
                    "restarted" in entry,
                ),
            )
            for entry in self._document()["ranks"]
        ]

    @functools.cached_property
    def _by_rank(self) -> dict[int, RankReport]:
        return {entry.rank: entry for entry in self}

    def __bool__(self) -> bool:
        return self.ok

    def __len__(self) -> int:
        return len(self._document()["ranks"])

    def __contains__(self, rank: object) -> bool:
        return rank in self._by_rank

    def __getitem__(self, rank: int) -> RankReport:
        return self._by_rank[rank]

    def ranks(self, *states: str) -> list[int]:
        """The ranks that are in any of these states, in order. With no states given, all ranks."""
        for state in states:
            if state not in self.counts:
                raise ArgumentError(f"{state!r} is not one of the states {', '.join(self.counts)}")
        return sorted(entry.rank for entry in self if not states or entry.state in states)

    def check(self) -> Report:
        """Returns the report if the action succeeded, and otherwise raises ActionFailed."""
        if not self.ok:
            raise ActionFailed(self)
        return self

    def to_json(self) -> str:
        document = self._document()
        ranks = [_with_base64(entry, rank.data) for entry, rank in zip(document["ranks"], self)]
        return json.dumps({**document, "ranks": ranks})

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in self.counts.items() if count)
        return f"<Report {self.name!r} {self.result}: {counts}>"

    def __str__(self) -> str:
        """A table with one row for each set of ranks that have the same state and error."""
        ranks_by_outcome: dict[tuple[str, str], list[int]] = {}
        for entry in self:
            detail = entry.error or (f"status {entry.status}" if entry.status else "")
            ranks_by_outcome.setdefault((entry.state, detail), []).append(entry.rank)
        # Every state is shown before any gets a second row.
        row_numbers = {state: itertools.count() for state in self.counts}
        shown = sorted(
            sorted(ranks_by_outcome, key=lambda key: next(row_numbers[key[0]]))[:_ROWS_SHOWN], key=self._order
        )
        rows = [("state", "ranks", "error" if any(detail for _, detail in shown) else "")]
        rows += [(key[0], fold(ranks_by_outcome[key]), printable(key[1][:_ERROR_SHOWN])) for key in shown]
        widths = [max(len(row[column]) for row in rows) for column in range(2)]

        heading = f"{printable(self.name)}: {self.result} after {self.elapsed * 1000:.1f} ms"
        lines = [f"{heading} ({printable(self.cause)})" if self.cause else heading]
        lines += [f"  {a:{widths[0]}}  {b:{widths[1]}}  {c}".rstrip() for a, b, c in rows]
        if len(ranks_by_outcome) > len(shown):
            lines.append(f"  and {len(ranks_by_outcome) - len(shown)} other errors")
        if restarted := [entry.rank for entry in self if entry.restarted]:
            lines.append(f"  restarted: {fold(restarted)}")
        return "\n".join(lines)

    def _order(self, key: tuple[str, str]) -> int:
        return list(self.counts).index(key[0])


class ActionFailed(Error):
    """Raised by `Report.check`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)

    @property
    def report(self) -> Report:
        report: Report = self.args[0]
        return report


def _with_base64(entry: dict[str, Any], data: bytes) -> dict[str, Any]:
    """Returns a rank's JSON object with its data where the size of the data was."""
    return dict(
        ("data", b2a_base64(data, newline=False).decode()) if key == "data_size" else (key, value)
        for key, value in entry.items()
    )


def fold(ranks: Iterable[int]) -> str:
    """Writes ranks as ranges, such as "0-3,5"."""
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    ]
    shown = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:_RANGES_SHOWN])
    more = sum(map(len, runs[_RANGES_SHOWN:]))
    return f"{shown} and {more} more" if more else shown


def printable(text: str) -> str:
    """Escapes control characters, so that a peer's text stays on one line and cannot affect the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
