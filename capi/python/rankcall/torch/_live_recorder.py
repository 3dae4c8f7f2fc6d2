"""Saving without snapshots: all ranks agree on a step, and write it from their live state."""

from __future__ import annotations

import threading
from typing import Any

import torch
import torch.distributed as dist

from ._recorder import Recorder
from ._state import Capture
from ._world import gather

# How long a signal waits for the ranks to reach a boundary. torchrun kills them after 30 s.
SIGNAL_TIMEOUT = 25.0


class LiveRecorder(Recorder):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._group = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo")
        self._signal: str | None = None
        self._stopping = False  # Some rank has had a signal.
        self._marked: tuple[int, Capture] | None = None

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        self._stop.check()
        due, self._stopping = self._any(self.is_due(), self._signal is not None)
        if not (due or self._stopping):
            return
        capture = self._state.capture_to_store()
        if after_update:
            self.between.after_update(capture)
            capture.freeze()
            self._marked = step, capture
        else:
            self._write(step, capture)

    def confirm(self) -> None:
        if self._marked:
            (step, capture), self._marked = self._marked, None
            self._stop.check()
            found = self.between.before_update()
            (void,) = self._any(isinstance(found, str))
            self._count_void(self._changed(found) if isinstance(found, str) else None)
            if not void and isinstance(found, dict):
                capture.extras.update(found)
                self._write(step, capture)

    def _write(self, step: int, capture: Capture) -> None:
        self.write_live(step, capture)
        if self._stopping:
            self._stop.obey(next(filter(None, gather(lambda: self._signal))))

    def _any(self, *flags: bool) -> list[bool]:
        votes = torch.tensor(flags, dtype=torch.int32, device="cpu")
        dist.all_reduce(votes, dist.ReduceOp.MAX, self._group)
        return [bool(each) for each in votes]

    def on_signal(self, cause: str) -> None:
        if self._signal is None:
            self._signal = cause
            timer = threading.Timer(SIGNAL_TIMEOUT, self._stop.begin, [cause])
            timer.daemon = True
            timer.start()

    def is_due(self) -> bool:
        return super().is_due() or self._signal is not None

    def salvage(self) -> int | None:
        self._saver.await_write()
        return self.saved if self.saved >= 0 else None
