"""Warns after the first step of what would make a later save or resume fail."""

from __future__ import annotations

import io
import os
import pickle
import time

import torch

from ._archive import NOT_PLAIN
from ._directory import Directory, remove, sync
from ._errors import describe
from ._log import log
from ._state import Capture, State

# torchrun sends SIGKILL 30 s after SIGTERM, and the ranks need a little of that to stop.
SAVE_BUDGET = 25.0
PROBE_BYTES = 32 << 20


def look_ahead(state: State, directory: Directory, step: int, *, has_own_format: bool) -> None:
    """Warns if a save or a resume may fail, and raises if the state cannot be pickled. All ranks call it."""
    capture = state.capture()
    capture.pickled_trees()
    if state.rank == 0:
        if not has_own_format:
            _warn_if_not_loadable(capture)
        _warn_if_too_large(directory, step, sum(each.nbytes for each in capture.tensors.values()))


def _warn_if_not_loadable(capture: Capture) -> None:
    file = io.BytesIO()
    torch.save(capture.trees, file)
    try:
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except pickle.UnpicklingError as error:
        log.warning("a checkpoint could not be loaded, since %s. %s", NOT_PLAIN, describe(error))


def _warn_if_too_large(directory: Directory, step: int, size: int) -> None:
    """Warns if writing `size` bytes would take too long, at the rate of a trial write."""
    if size <= PROBE_BYTES:
        return
    noise = os.urandom(PROBE_BYTES)  # Zeros would be written too fast by a file system that compresses.
    probe, began = directory.scratch(step), time.monotonic()
    try:
        probe.write_bytes(noise)
        sync(probe)
        seconds = (time.monotonic() - began) * size / PROBE_BYTES
    except OSError as error:
        log.warning("a trial write in %s failed, so a save may too: %s", directory.path, error)
        return
    finally:
        remove(probe)
    if seconds > SAVE_BUDGET:
        log.warning(
            "saving %s MB in %s would take about %.0f s, and a scheduler may end the whole job sooner after "
            "a signal: use faster storage, or save_every",
            f"{size / 1e6:,.0f}",
            directory.path,
            seconds,
        )
