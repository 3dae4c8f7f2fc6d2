"""Threads for handlers or callbacks."""

from __future__ import annotations

import collections
import threading
from typing import Callable

from .._lifetime import InternalThread
from .._logs import logger


class Pool:
    """Runs tasks in the order in which they were added, at most `limit` at once. Threads start on demand.

    Unlike the threads of `concurrent.futures`, these do not keep the interpreter alive.
    """

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._changed = threading.Condition()  # Guards all the fields below.
        self._tasks: collections.deque[Callable[[], object]] = collections.deque()
        self._unfinished = 0
        self._ended = False
        # Start one thread now, because tasks may be added at exit, when no thread can be started.
        self._threads = [self._new_thread()]

    def add(self, task: Callable[[], object]) -> None:
        with self._changed:
            self._tasks.append(task)
            self._unfinished += 1
            self._changed.notify()
            if len(self._threads) < min(self._unfinished, self._limit):
                try:
                    self._threads.append(self._new_thread())
                except RuntimeError as cause:
                    logger.debug("the %s threads stay at %d: %s", self._name, len(self._threads), cause)

    def end(self, drop_waiting: bool) -> None:
        """Lets the threads exit once no task is left. No task may be added afterwards."""
        with self._changed:
            if drop_waiting:
                self._tasks.clear()
            self._ended = True
            self._changed.notify_all()

    @property
    def is_full(self) -> bool:
        """Whether a task that is added now must wait for a running task to end."""
        return self._unfinished >= self._limit

    @property
    def threads(self) -> list[InternalThread]:
        return list(self._threads)

    def _new_thread(self) -> InternalThread:
        return InternalThread(f"rpc-{self._name}", self._work)

    def _work(self) -> None:
        while task := self._next():
            try:
                task()
            except BaseException:
                logger.exception("an RPC %s raised", self._name)
            del task  # It may hold the last reference to a request.
            with self._changed:
                self._unfinished -= 1

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._tasks or self._ended)
            return self._tasks.popleft() if self._tasks else None
