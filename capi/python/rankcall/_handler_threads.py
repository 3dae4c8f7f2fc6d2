"""The threads that run a worker's handlers."""

from __future__ import annotations

import threading
import time
from typing import Callable, Optional

from ._lifetime import OwnThread

Task = Callable[[], object]
Take = Callable[[], Optional[Task]]

_LOOK_SECONDS = 0.02


class HandlerThreads:
    """One thread takes each task and runs it, since handing it to another would cost more than most tasks do.

    A watcher starts a further thread when a task runs long, so that a hung handler holds up no other. It
    sleeps while nothing happens.
    """

    def __init__(self, take: Take) -> None:
        """`take` waits for a task, and returns None once there will be no more."""
        self._take = take
        self._watching = threading.Event()
        self._lock = threading.Lock()  # Guards the three below.
        self._taking = True  # A thread is waiting for the next task, or is about to.
        self._taken = 0
        self._ended = False
        OwnThread("handler", self._serve)
        OwnThread("watcher", self._watch)

    def end(self) -> None:
        with self._lock:
            self._ended = True
            self._watching.set()

    def _serve(self) -> None:
        while task := self._take():
            with self._lock:
                self._taking = False
                self._taken += 1
                if not self._watching.is_set():
                    self._watching.set()
            task()
            del task  # Its payload may be large, and the next wait long.
            with self._lock:
                if self._taking:
                    return
                self._taking = True

    def _watch(self) -> None:
        while self._watching.wait():
            taken = self._taken
            time.sleep(_LOOK_SECONDS)
            with self._lock:
                if self._ended:
                    return
                if self._taken != taken:
                    continue
                self._watching.clear()
                stuck, self._taking = not self._taking, True
            if stuck:
                OwnThread("handler", self._serve)
