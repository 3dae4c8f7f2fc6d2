"""A job's directory that says when this rank writes to it, so that the rank is not killed meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ._directory import Directory


class WatchedDirectory(Directory):
    def __init__(
        self, path: Path, keep: int | None, while_writing: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__(path, keep)
        self._while_writing = while_writing

    @contextmanager
    def writing(self, what: str) -> Iterator[None]:
        with self._while_writing(), super().writing(what):
            yield
