"""Whether this rank has stopped, and why."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ._errors import Interrupted


class Stop:
    """Any thread may stop the rank. The training loop notices at its next update or step, or in its wait."""

    def __init__(self, tell_controllers: Callable[[str], None]) -> None:
        self._tell_controllers = tell_controllers
        self._lock = threading.Lock()
        self.cause: str | None = None
        self.lost = ""  # The ranks that the controller has lost.
        self.ordered = threading.Event()  # A controller has told all ranks to stop.
        self.decided = threading.Event()  # The rank has stopped, or has finished and never will.

    def begin_locally(self, cause: str) -> bool:
        """Stops this rank without telling the controllers. Returns True only to the first caller."""
        with self._lock:
            if self.decided.is_set():
                return False
            self.cause = cause
            self.decided.set()
            return True

    def begin(self, cause: str) -> bool:
        """As `begin_locally`, and has the controllers stop the other ranks."""
        if first := self.begin_locally(cause):
            self._tell_controllers(cause)
        return first

    def finish(self) -> bool:
        """Rules out any later stop. Returns False if the rank has stopped already."""
        with self._lock:
            self.decided.set()
            return self.cause is None

    def check(self) -> None:
        if self.cause is not None:
            raise Interrupted
