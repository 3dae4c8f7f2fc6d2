"""A last-moment checkpoint for data-parallel PyTorch training. See `Guard`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._errors import CheckpointError, Stopped

if TYPE_CHECKING:
    from ._guard import Guard

__all__ = ["CheckpointError", "Guard", "Stopped"]


def __getattr__(name: str) -> object:
    # The controller's process imports this package too, and should not pay for PyTorch.
    if name == "Guard":
        from ._guard import Guard

        return Guard
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
