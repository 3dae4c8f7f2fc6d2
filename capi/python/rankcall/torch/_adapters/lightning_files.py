"""The names of Lightning's own checkpoints.

ModelCheckpoint adds "-v1" to a name that is taken. A step that is repeated would find its own files, and
last.ckpt would then stay at that step for ever. So the names that a job takes are noted as it takes them, and
those of steps that a resume has undone are free again. No other file is written over.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any


class TakenNames:
    def __init__(self, trainer: Any, notes: Path, step: Callable[[], int]) -> None:
        """This is a collective. `step` returns the Guard's step."""
        self._notes, self._step = notes, step
        taken = self._read() if trainer.is_global_zero else {}
        self._free = trainer.strategy.broadcast({name for name, at in taken.items() if at >= step()})

    def _read(self) -> dict[str, int]:
        taken = {}
        for line in self._notes.read_text().splitlines() if self._notes.exists() else []:
            with suppress(ValueError):  # A failure may have cut a line short, before its file was written.
                name, step = json.loads(line)
                taken[name] = step
        return taken

    def file_exists(self, original: Callable[..., bool], name: str, trainer: Any) -> bool:
        """Replaces ModelCheckpoint's `file_exists`, which it calls only to find a name to write under."""
        if original(name, trainer) and name not in self._free:
            return True
        self._free.discard(name)
        if trainer.is_global_zero:
            with self._notes.open("a") as notes:
                notes.write("\n" + json.dumps([name, self._step()]))
        return False
