"""The built-in action that shows where every rank's Python threads are."""

from __future__ import annotations

import gc
import json
import re
import sys
import threading
import traceback
from collections.abc import Container
from types import FrameType
from typing import NamedTuple

from ._lifetime import InternalThread
from ._report import Report, fold, printable

ACTION = "dump_stacks"
# A worker may answer this with a signal for which `faulthandler` writes the main thread's stack.
SIGNAL_ACTION = "dump_main_stack"


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class StackGroup(NamedTuple):
    """The ranks that have a thread at the same place."""

    ranks: list[int]
    main: bool
    thread: str  # The thread's name on the first of these ranks.
    frames: tuple[Frame, ...]  # The innermost is last.


def _current_frames() -> dict[int, FrameType]:
    """Python 3.11 deadlocks if a collection frees a threading.local while it lists the threads' frames."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        if collecting:
            gc.enable()


def dump(in_handlers: Container[threading.Thread]) -> bytes:
    """Returns this process's stacks as JSON. It reads no source file, since the disk may be what hangs."""
    threads = {thread.ident: thread for thread in threading.enumerate()}
    found = []
    for ident, innermost in _current_frames().items():
        thread = threads.get(ident)
        idle = isinstance(thread, InternalThread) and thread not in in_handlers
        if not idle and ident != threading.get_ident():
            frames = [
                Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
                for frame, line in traceback.walk_stack(innermost)
            ]
            name = thread.name if thread else str(ident)
            found.append({"name": name, "main": thread is threading.main_thread(), "frames": frames[::-1]})
    return json.dumps(found).encode()


def _parse(data: bytes) -> list[tuple[bool, str, tuple[Frame, ...]]]:
    return [
        (
            bool(thread["main"]),
            str(thread["name"]),
            tuple(Frame(str(file), int(line), str(function)) for file, line, function in thread["frames"]),
        )
        for thread in json.loads(data)
    ]


def _parse_faulthandler(data: bytes) -> tuple[Frame, ...]:
    found = re.findall(r'(?m)^  File "(.*)", line (\d{1,10}|\?+) in (.*)\n', data.decode(errors="replace"))
    return tuple(
        Frame(file, int(line) if line.isdigit() else 0, function) for file, line, function in reversed(found)
    )


class Stacks:
    """The ranks' stacks, grouped. `groups` lists main threads before others, and the rarest stack first."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.missing: dict[int, str] = {}  # Why a rank gave no stacks.
        self.signalled: set[int] = set()  # The ranks that gave only their main thread's stack, on a signal.
        groups_by_stack: dict[tuple[bool, tuple[Frame, ...]], StackGroup] = {}
        for entry in sorted(report):
            if entry.state != "ok":
                self.missing[entry.rank] = entry.error or entry.state
                continue
            try:
                threads = _parse(entry.data)
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                self.missing[entry.rank] = "its answer is not a list of Python stacks"
                continue
            for main, name, frames in threads:
                ranks = groups_by_stack.setdefault((main, frames), StackGroup([], main, name, frames)).ranks
                if ranks[-1:] != [entry.rank]:
                    ranks.append(entry.rank)
        self.groups = sorted(groups_by_stack.values(), key=lambda group: (not group.main, len(group.ranks)))

    def add_signalled(self, report: Report) -> None:
        """Takes the answers to SIGNAL_ACTION from ranks that were silent. Their stacks come first."""
        ranks_by_stack: dict[tuple[Frame, ...], list[int]] = {}
        for entry in sorted(report):
            if entry.state == "ok" and (frames := _parse_faulthandler(entry.data)):
                ranks_by_stack.setdefault(frames, []).append(entry.rank)
                self.signalled.add(entry.rank)
                self.missing.pop(entry.rank, None)
        groups = [StackGroup(ranks, True, "MainThread", frames) for frames, ranks in ranks_by_stack.items()]
        self.groups[:0] = sorted(groups, key=lambda group: len(group.ranks))

    def __str__(self) -> str:
        causes: dict[str, list[int]] = {}
        for rank, cause in self.missing.items():
            causes.setdefault(cause, []).append(rank)
        lines = [f"{name_ranks(ranks)}: no stacks: {cause}" for cause, ranks in causes.items()]
        if self.signalled:
            lines.append(
                f"{name_ranks(sorted(self.signalled))}: only a signal got an answer, as when the GIL is held"
            )
        for group in self.groups:
            lines.append(f"{name_ranks(group.ranks)}, {'main thread' if group.main else group.thread}:")
            lines += [f"  {frame.file}:{frame.line} in {frame.function}" for frame in group.frames]
        return "\n".join(map(printable, lines))


def name_ranks(ranks: list[int]) -> str:
    return f"ranks {fold(ranks)}" if ranks[1:] else f"rank {ranks[0]}"
