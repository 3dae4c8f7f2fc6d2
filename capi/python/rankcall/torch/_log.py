"""This package's logger, whose warnings are seen even if the program has not set up logging."""

from __future__ import annotations

import logging

log = logging.getLogger("rankcall.torch")


class _LastResort(logging.Handler):
    """Prints to standard error if logging is not set up, so that a job that stops always says why. The
    NullHandler of the parent logger switches off Python's own fallback."""

    def emit(self, record: logging.LogRecord) -> None:
        handlers = [*log.handlers, *logging.getLogger("rankcall").handlers, *logging.root.handlers]
        if logging.lastResort and all(
            isinstance(each, (logging.NullHandler, _LastResort)) for each in handlers
        ):
            logging.lastResort.handle(record)


log.addHandler(_LastResort(logging.WARNING))
