"""The threads that run a worker's handlers."""

from __future__ import annotations

import threading
import time
from typing import Callable

from ._lifetime import OwnThread

_LOOK_SECONDS = 0.02


class HandlerThreads:
    """One thread takes each request and runs it: handing it to another would cost more than most handlers do.

    A watcher starts a further thread when a handler runs long, so that a hung one holds up no other. It
    sleeps while nothing happens.

    The taking thread calls `step_away(request)` before a handler. Afterwards it takes the next request only
    if `come_back(request, False)` is true.
    """

    def __init__(self, serve: Callable[[HandlerThreads], object]) -> None:
        self._serve = lambda: serve(self)
        # Holds the request for which the taking thread has stepped away. Whoever pops it takes the next.
        self._vacancy: dict[int, bool] = {}
        self.come_back = self._vacancy.pop
        self._latest = 0
        self._watched = False
        self._alarm = threading.Event()
        self._ended = False
        OwnThread("handler", self._serve)
        OwnThread("watcher", self._watch)

    def step_away(self, request: int) -> None:
        self._vacancy[request] = True
        self._latest = request
        if not self._watched:
            self._alarm.set()

    def end(self) -> None:
        self._ended = True
        self._alarm.set()

    def _watch(self) -> None:
        while not self._ended:
            self._watched = True
            self._alarm.clear()
            seen = self._latest
            time.sleep(_LOOK_SECONDS)
            if self._vacancy.pop(seen, False) and not self._ended:
                OwnThread("handler", self._serve)
            self._watched = False
            if self._latest == seen and not self._ended:
                self._alarm.wait()
