"""The threads that run a worker's handlers."""

from __future__ import annotations

import threading
import time
from typing import Callable

from ._lifetime import InternalThread

_WATCHDOG_INTERVAL_SECONDS = 0.02


class HandlerThreads:
    """Runs handlers on the thread that receives requests, and replaces that thread if a handler runs long.

    Handing each request to another thread would cost more than most handlers do. So the receiving thread runs
    the handler itself, and a watchdog starts a new receiving thread if the handler is still running after an
    interval. A hung handler therefore holds up no other. The watchdog sleeps while no requests come.

    Invariant: at most one thread has the role of receiving. That thread calls `begin_handler(request)` before
    a handler, which puts the request into `_busy_with`, and `end_handler(request, False)` afterwards. Both
    that call and the watchdog try to pop the entry, and exactly one succeeds. If the thread does, it keeps
    the role. Otherwise it must exit.
    """

    def __init__(self, serve: Callable[[HandlerThreads], object]) -> None:
        self._serve = lambda: serve(self)
        # The request whose handler the receiving thread is running, if any.
        self._busy_with: dict[int, bool] = {}
        self.end_handler = self._busy_with.pop
        self._latest = 0
        self._watchdog_awake = False
        self._wake_watchdog = threading.Event()
        self._ended = False
        InternalThread("handler", self._serve)
        InternalThread("watcher", self._watchdog)

    def begin_handler(self, request: int) -> None:
        self._busy_with[request] = True
        self._latest = request
        if not self._watchdog_awake:
            self._wake_watchdog.set()

    def end(self) -> None:
        self._ended = True
        self._wake_watchdog.set()

    def _watchdog(self) -> None:
        while not self._ended:
            self._watchdog_awake = True
            self._wake_watchdog.clear()
            seen = self._latest
            time.sleep(_WATCHDOG_INTERVAL_SECONDS)
            if self._busy_with.pop(seen, False) and not self._ended:
                InternalThread("handler", self._serve)
            self._watchdog_awake = False
            if self._latest == seen and not self._ended:
                self._wake_watchdog.wait()
