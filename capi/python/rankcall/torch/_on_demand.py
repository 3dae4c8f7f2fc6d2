"""A rank's side of `rankcall save` and `rankcall stop`.

A controller runs one action at a time, and must stay free to stop the job. So the write runs on a thread, and
the controller repeats its request until the answer is no longer that it is running.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from ._errors import CheckpointError, describe

# Its payload is a JSON object with a request's "id", and "before_stop". An empty payload only shows that the
# rank can answer.
SAVE_ACTION = "torch.save"
_ANSWER_WITHIN = 0.2


class SaveOnDemand:
    def __init__(self, save: Callable[[bool], int | None]) -> None:
        """`save` is the recorder's `save_on_demand`."""
        self._save = save
        self._lock = threading.Lock()
        self._request = b""
        self._outcome: Future[int | None] | None = None
        self._is_closed = False

    def answer(self, request: bytes) -> bytes:
        """Returns a JSON object with the "step" or an "error", or with neither while the write is running."""
        with self._lock:
            is_free = not self._is_closed and (self._outcome is None or self._outcome.done())
            if request and request != self._request and is_free:
                self._request, self._outcome = request, Future()
                arguments = self._outcome, json.loads(request)["before_stop"]
                threading.Thread(target=self._run, args=arguments, name="rankcall-save", daemon=True).start()
            outcome = self._outcome
        if not (request and outcome) or wait([outcome], _ANSWER_WITHIN).not_done or request != self._request:
            return b"{}"
        if error := outcome.exception():
            text = str(error) if isinstance(error, CheckpointError) else describe(error)
            return json.dumps({"error": text}).encode()
        return json.dumps({"step": outcome.result()}).encode()

    def _run(self, outcome: Future[int | None], before_stop: bool) -> None:
        try:
            outcome.set_result(self._save(before_stop))
        except BaseException as error:
            outcome.set_exception(error)

    def close(self) -> None:
        """Waits for a write that is running, since the Guard releases the directory next."""
        with self._lock:
            self._is_closed = True
        if self._outcome:
            wait([self._outcome])
