"""A rank's side of a rescue: it guards the updates of its state, and answers the controller's orders."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from ._errors import describe
from ._log import log
from ._rescue import ROUND_TIMEOUT, SILENCE_TIMEOUT, Condition, Order, Outcome, RankStatus, Rescue


class Replica:
    """Knows whether this rank's state is whole, and lets it be read only then.

    The training loop brackets each update; any other thread may stop the rank. Once stopped, it finishes the
    update in progress and starts no other, so `write(step)` reads the state without a lock.
    """

    def __init__(self, rank: int, step: int, write: Callable[[int], object], write_timeout: float) -> None:
        self._rank = rank
        self._write = write
        self._write_timeout = write_timeout
        self._changed = threading.Condition()
        self._status = RankStatus(Condition.HOLDING, step)
        self._cause: str | None = None
        self._outcome: Outcome | None = None
        self._ordered_at = 0.0
        self._retired = False

    @property
    def status(self) -> RankStatus:
        return self._status

    @property
    def cause(self) -> str | None:
        """Why the rank has stopped, or None while it trains."""
        return self._cause

    def begin_update(self) -> bool:
        """Returns False if the rank has stopped, and its state must not change."""
        with self._changed:
            if self._cause is not None:
                return False
            self._status = RankStatus(Condition.UPDATING, self._status.step)
            return True

    def finish_update(self) -> None:
        with self._changed:
            self._become(RankStatus(Condition.HOLDING, self._status.step + 1))

    def abandon_update(self) -> None:
        """Marks the state as torn if an update is in progress."""
        with self._changed:
            if self._status.condition is Condition.UPDATING:
                self._become(RankStatus(Condition.TORN, self._status.step))

    def stop(self, cause: str) -> bool:
        """Returns True to the first caller."""
        with self._changed:
            if self._cause is not None or self._retired:
                return False
            self._cause, self._ordered_at = cause, time.monotonic()
            self._changed.notify_all()
            return True

    def retire(self) -> bool:
        """Ends a rank that has not stopped, so that it never will. Returns False if it is too late."""
        with self._changed:
            self._retired = self._cause is None
            self._changed.notify_all()
            return self._retired

    def handle_order(self, order: Order) -> RankStatus:
        """Returns the status once no update or write is in progress, and always well within the round."""
        with self._changed:
            self.stop(order.cause)
            self._ordered_at = time.monotonic()
            if order.writer == self._rank and self._status.condition is Condition.HOLDING:
                self._start_write()
            if order.outcome and not self._outcome:
                self._outcome = order.outcome
                self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._status.condition not in (Condition.UPDATING, Condition.WRITING),
                ROUND_TIMEOUT / 4,
            )
            return self._status

    def await_outcome(self) -> Outcome | None:
        """Waits for a stop, and then until the rank may exit. Returns None if it retires instead."""
        with self._changed:
            self._changed.wait_for(lambda: self._cause is not None or self._retired)
            if self._cause is None:
                return None
            while not self._outcome and (left := self._ordered_at + SILENCE_TIMEOUT - time.monotonic()) > 0:
                self._changed.wait(left)
            if not self._outcome:
                self._rescue_alone(self._cause)
            self._changed.wait_for(lambda: self._status.condition is not Condition.WRITING)
            return self._outcome

    def _rescue_alone(self, cause: str) -> None:
        # This step may not be the newest, but it has a file of its own and so cannot displace one that is.
        log.warning("rank %d hears no controller, and saves what it holds", self._rank)
        rescue = Rescue(cause, [self._rank], time.monotonic())
        while not self._outcome:
            status = self.handle_order(rescue.decide(time.monotonic()))
            rescue.record(self._rank, status, time.monotonic())

    def _become(self, status: RankStatus) -> None:
        self._status = status
        self._changed.notify_all()

    def _start_write(self) -> None:
        step = self._status.step
        self._become(RankStatus(Condition.WRITING, step))
        late = RankStatus(Condition.FAILED, step, f"its write took more than {self._write_timeout:g} s")
        timer = threading.Timer(self._write_timeout, self._end_write, [late])
        timer.daemon = True

        def write() -> None:
            try:
                self._write(step)
                self._end_write(RankStatus(Condition.SAVED, step))
            except BaseException as error:
                log.exception("rank %d could not write step %d", self._rank, step)
                self._end_write(RankStatus(Condition.FAILED, step, describe(error)))
            timer.cancel()

        timer.start()
        threading.Thread(target=write, name="rankcall-write", daemon=True).start()

    def _end_write(self, result: RankStatus) -> None:
        with self._changed:
            if self._status.condition is not Condition.SAVED:
                self._become(result)
