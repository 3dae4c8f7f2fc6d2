"""Passes the library's log to `logging`."""

from __future__ import annotations

import logging
from typing import Any

from . import _abi

logger = logging.getLogger("rankcall")
logger.addHandler(logging.NullHandler())

_LEVELS = {
    _abi.LOG_DEBUG: logging.DEBUG,
    _abi.LOG_INFO: logging.INFO,
    _abi.LOG_WARN: logging.WARNING,
    _abi.LOG_ERROR: logging.ERROR,
}


def _write(_user: int, level: int, line: bytes) -> None:
    logger.log(_LEVELS.get(level, logging.ERROR), "%s", line.decode(errors="replace"))


_sink = _abi.LogSink(_write)


def config_fields() -> dict[str, Any]:
    """The log fields of a config struct. Debug lines slow every event, so they are on only if enabled now."""
    debug = logger.isEnabledFor(logging.DEBUG)
    return {"log_sink": _sink, "log_level": _abi.LOG_DEBUG if debug else _abi.LOG_INFO}
