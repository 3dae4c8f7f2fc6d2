"""A last-moment checkpoint for data-parallel PyTorch training. See `Guard`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ._errors import CheckpointError, Stopped

if TYPE_CHECKING:
    from ._guard import Guard
    from ._process_group import init_process_group

__all__ = ["CheckpointError", "Guard", "Stopped", "init_process_group"]

# The controller's process imports this package too, and should not pay for PyTorch.
_NEED_PYTORCH = {"Guard": "._guard", "init_process_group": "._process_group"}


def __getattr__(name: str) -> object:
    if name not in _NEED_PYTORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_PYTORCH[name], __name__), name)
