"""Finds NaNs and infinities in parameters and optimiser state."""

from __future__ import annotations

import cmath
from typing import Any

from ._state import Capture
from ._tree import as_bytes


class Finite:
    """Checks trained tensors. An infinity that was there at the start, as in a mask, may stay there."""

    def __init__(self, start: Capture) -> None:
        self._allowed: dict[str, Any] = {}
        for key, tensor in start.tensors.items():
            if start.items[key].trained and not _surely_finite(tensor):
                self._allowed[key] = tensor.isinf().reshape(-1).cpu()

    def holds(self, key: str, dtype: Any, data: Any, offset: int = 0) -> bool:
        """Checks a whole tensor, or some of its bytes, which begin at an offset in it."""
        if not (data.numel() and (dtype.is_floating_point or dtype.is_complex)):
            return True
        values = data if data.dtype == dtype else data.view(dtype)
        if _surely_finite(values):
            return True
        values = values.reshape(-1)
        good = (values.float() if dtype.itemsize == 1 else values).isfinite().cpu()
        allowed = self._allowed.get(key, good[:0])[offset // dtype.itemsize :][: len(values)]
        return bool((good | (allowed & values.isinf().cpu()) if len(allowed) == len(good) else good).all())

    def first_fault(self, capture: Capture) -> str | None:
        for key, tensor in capture.tensors.items():
            if capture.items[key].trained and not self.holds(key, tensor.dtype, as_bytes(tensor)):
                return key
        return None


def _surely_finite(values: Any) -> bool:
    """A quick test by the tensor's sum. A sum can overflow, so False calls for an exact check."""
    if not (values.is_floating_point() or values.is_complex()):
        return True
    # The tensor's own `isfinite` takes several operations, which cost more than a small tensor's sum.
    return cmath.isfinite((values.float() if values.dtype.itemsize == 1 else values).sum().item())
