"""TLS for a job on several machines that was given none."""

from __future__ import annotations

from pathlib import Path

from .. import TLS


def exchange_keys(private: Path, attempt: str, leader: int, leaders: list[int]) -> TLS:
    raise NotImplementedError
