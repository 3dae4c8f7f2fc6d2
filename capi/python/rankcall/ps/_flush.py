"""The future of a flush."""

from __future__ import annotations

import itertools

from .._endpoint import no_result
from .._future import Future
from .._lifetime import Closable

_numbers = itertools.count()


class Flush(Future[None]):
    """The future of a flush, which passes on a push's error if the flush that got it is never read.

    The library reports a failed push to only one flush. So a flush stays in the client's `unread` set until
    it is known to hold no such error, or until its own `result` or that of a later flush has been read.
    """

    def __init__(self, owner: Closable, unread: set[Flush]) -> None:
        """The client adds each flush to `unread` once it is started."""
        super().__init__(owner, no_result)
        self._unread, self._number = unread, next(_numbers)
        for earlier in self._earlier():
            if not earlier.done():
                break
            if not earlier._has_failed_push():
                unread.discard(earlier)

    def result(self, timeout: float | None = None) -> None:
        if self._wait(timeout):
            # This flush ran to its end, so the earlier flushes are ending too and waiting for them is brief.
            if self._results[0].error is None or self._has_failed_push():
                for earlier in reversed(self._earlier()):
                    if earlier._wait(None) and earlier._has_failed_push():
                        self._results[0] = earlier._results[0]
                    self._unread.discard(earlier)
            self._unread.discard(self)
        super().result(0)

    def _earlier(self) -> list[Flush]:
        earlier = [each for each in self._unread.copy() if each._number < self._number]
        return sorted(earlier, key=lambda each: each._number)

    def _has_failed_push(self) -> bool:
        """A push's error names a server. The flush's own timeout or cancellation does not."""
        return bool(getattr(self._results[0].error, "ranks", ()))
