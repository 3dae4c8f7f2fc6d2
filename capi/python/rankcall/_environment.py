"""What launchers tell a process through its environment."""

from __future__ import annotations

import os

from ._errors import ArgumentError

DEFAULT_PORT = 29600


def _first(*names: str) -> tuple[str, str]:
    for name in names:
        if value := os.environ.get(name, "").strip():
            return name, value
    raise ArgumentError(f"neither {' nor '.join(names)} is set")


def rank() -> int:
    # Under both launchers at once, Slurm numbers the torchruns and torchrun numbers the ranks.
    name, value = _first("RANK", "SLURM_PROCID")
    try:
        return int(value)
    except ValueError:
        raise ArgumentError(f"{name} must be a whole number, not {value!r}") from None


def controller() -> str:
    name, value = _first("RANKCALL_CONNECT", "MASTER_ADDR")
    if name == "RANKCALL_CONNECT":
        return value
    return f"[{value.strip('[]')}]:{DEFAULT_PORT}" if ":" in value else f"{value}:{DEFAULT_PORT}"
