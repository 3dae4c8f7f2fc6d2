"""The paths of saves, as a fleet script gives them."""

from __future__ import annotations

import os
from pathlib import Path

from .._errors import ArgumentError


def resolve(path: str | os.PathLike[str]) -> str:
    """A server would take a relative path from its data directory, and follows no absolute link."""
    if not os.fspath(path):
        raise ArgumentError("the path is empty")
    if os.fspath(path).startswith(("hdfs:", "afs:")):
        raise ArgumentError(f"the servers use only mounted file systems, and cannot reach {path}")
    return os.path.realpath(path)


def has_table(save: str, table: int) -> bool:
    """A manifest without its files counts, so that a damaged save is refused and not loaded in part.

    So do files that a crash has left to be moved into place, which a load does first.
    """
    places = ("", "rankcall-manifests/", ".rankcall/", ".rankcall/*.ready/", ".rankcall/*.committed/")
    names = (f"{table:03}", f"{table:03}.*.json")
    return any(any(Path(save).glob(place + name)) for place in places for name in names)
