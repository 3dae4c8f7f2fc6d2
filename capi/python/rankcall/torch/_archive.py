"""Reading what `torch.save` has written, and checking it."""

from __future__ import annotations

import pickle
import zipfile
import zlib
from contextlib import suppress
from typing import IO, Any

import torch

from . import _old_schedulers
from ._errors import CheckpointError, Damaged, describe

FORMAT = "rankcall.torch"
VERSION = 1
NOT_PLAIN = (
    "it holds more than tensors and plain data: allow that with torch.serialization.add_safe_globals, "
    "or give the Guard a `load` of your own"
)


def load(file: IO[bytes], origin: object) -> Any:
    # torch.save writes a zip archive with checksums, unless told not to, but torch.load never looks at them.
    try:
        with zipfile.ZipFile(file) as archive:
            if any(member.CRC for member in archive.infolist()) and (member := archive.testzip()):
                raise zipfile.BadZipFile(f"the checksum of {member} is wrong")
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise Damaged(f"{origin} is damaged: {error}") from error
    file.seek(0)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not hasattr(torch.serialization, "add_safe_globals"):
            with suppress(pickle.UnpicklingError):
                return _old_schedulers.load(file)
        raise CheckpointError(f"{origin} is whole, so keep it, but {NOT_PLAIN}. {describe(error)}") from error


def header(step: int, world_size: int) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "step": step, "world_size": world_size}


def check_header(checkpoint: Any, step: int, origin: object) -> None:
    if not isinstance(checkpoint, dict) or checkpoint.get("format") != FORMAT:
        raise CheckpointError(f"{origin} is not a checkpoint of {FORMAT}")
    if checkpoint.get("version") != VERSION:
        raise CheckpointError(
            f"{origin} has format version {checkpoint.get('version')}, and this release of rankcall reads "
            f"version {VERSION}: upgrade rankcall"
        )
    if checkpoint.get("step") != step:
        raise CheckpointError(
            f"{origin} holds step {checkpoint.get('step')}, which is not what its name says"
        )
    if "world_size" not in checkpoint:
        raise CheckpointError(f"{origin} lacks its world size")
