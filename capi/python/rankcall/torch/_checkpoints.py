"""A directory of checkpoints, one file for each step."""

from __future__ import annotations

import io
import os
import pickle
import re
import secrets
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ._errors import CheckpointError, describe
from ._log import log

FORMAT = "rankcall.torch"
VERSION = 1
KEEP = 2
# torchrun sends SIGKILL 30 s after SIGTERM, and the ranks need a little of that to agree.
SAVE_BUDGET = 25.0
PROBE_BYTES = 32 << 20

Save = Callable[[dict[str, Any], str], object]
Load = Callable[[str], Any]

_NAME = re.compile(r"step-(\d{9,})\.pt(\.[0-9a-f]+\.partial)?")
_NOT_PLAIN = (
    "it holds more than tensors and plain data: allow that with torch.serialization.add_safe_globals, "
    "or give the Guard a `load` of your own"
)


class Checkpoints:
    """A file gets its name only once it is whole. Since the name holds the step, a writer that is late, or
    was given up for dead, cannot replace a newer checkpoint."""

    def __init__(
        self, directory: str | os.PathLike[str], save: Save | None = None, load: Load | None = None
    ) -> None:
        self._directory = Path(directory).absolute()
        self._save: Save = save or torch.save
        self._has_own_save = save is not None
        self._load: Load = load or _load_checked
        self._writing = threading.Lock()

    def path(self, step: int) -> Path:
        return self._directory / f"step-{step:09}.pt"

    def prepare(self) -> None:
        """Finds out now, and not when a rank has died, whether this rank could write."""
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._directory).close()
            _sync(self._directory.parent)
            for match in filter(None, map(_NAME.fullmatch, os.listdir(self._directory))):
                if match[2]:  # Its writer was killed with an earlier attempt.
                    (self._directory / match[0]).unlink(missing_ok=True)
        except OSError as error:
            raise CheckpointError(f"cannot write checkpoints in {self._directory}: {error}") from error

    def steps(self) -> list[int]:
        matches = map(_NAME.fullmatch, os.listdir(self._directory))
        return sorted(int(match[1]) for match in matches if match and not match[2])

    def write(self, step: int, world_size: int, state: dict[str, Any], *, anew: bool = False) -> None:
        """Returns once the step is durable, whoever wrote it unless it is to be written `anew`."""
        path = self.path(step)
        with self._writing:
            began = time.monotonic()
            try:
                if anew or not path.exists():
                    header = {"format": FORMAT, "version": VERSION, "step": step, "world_size": world_size}
                    self._create(path, {**header, "state": state})
                _sync(self._directory)
            except Exception as error:
                raise CheckpointError(f"cannot write {path}: {describe(error)}") from error
            _warn_if_slow(f"saving step {step} took", time.monotonic() - began)
            with suppress(OSError):  # The next write tries again.
                self._prune()

    def read(self, step: int) -> dict[str, Any]:
        path = self.path(step)
        if not path.exists():
            raise CheckpointError(
                f"{path} is not here, though another rank has it: all must share the directory"
            )
        try:
            checkpoint = self._load(str(path))
        except Exception as error:
            if isinstance(error, pickle.UnpicklingError) and self._load is _load_checked:
                raise CheckpointError(
                    f"{path} is whole, so keep it, but {_NOT_PLAIN}. {describe(error)}"
                ) from error
            raise CheckpointError(
                f"cannot load {path}; remove it to resume from an older checkpoint. {describe(error)}"
            ) from error
        if not isinstance(checkpoint, dict) or checkpoint.get("format") != FORMAT:
            raise CheckpointError(f"{path} is not a checkpoint of {FORMAT}")
        if checkpoint.get("version") != VERSION:
            raise CheckpointError(
                f"{path} has format version {checkpoint.get('version')}, and this release of rankcall reads "
                f"version {VERSION}: upgrade rankcall"
            )
        if checkpoint.get("step") != step:
            raise CheckpointError(
                f"{path} holds step {checkpoint.get('step')}, which is not what its name says"
            )
        if not isinstance(checkpoint.get("state"), dict) or "world_size" not in checkpoint:
            raise CheckpointError(f"{path} lacks its state or its world size")
        return checkpoint

    def warn_if_unserializable(self, outline: dict[str, Any]) -> None:
        """Warns if a state like this, which has stubs for its tensors, could not be saved or loaded."""
        if self._has_own_save:
            return
        file = io.BytesIO()
        try:
            torch.save(outline, file)
        except Exception as error:
            log.warning("the state cannot be saved, so a rescue would fail: %s", describe(error))
            return
        if self._load is _load_checked:
            try:
                torch.load(io.BytesIO(file.getvalue()), weights_only=True)
            except pickle.UnpicklingError as error:
                log.warning("a checkpoint could not be loaded, since %s. %s", _NOT_PLAIN, describe(error))

    def warn_if_too_large(self, size: int) -> None:
        """Warns if writing `size` bytes would take too long, at the rate of a trial write."""
        if size <= PROBE_BYTES:
            return
        noise = os.urandom(PROBE_BYTES)  # Zeros would be written too fast by a file system that compresses.
        try:
            with tempfile.TemporaryFile(dir=self._directory) as probe:
                began = time.monotonic()
                probe.write(noise)
                probe.flush()
                os.fsync(probe.fileno())
                seconds = (time.monotonic() - began) * size / PROBE_BYTES
        except OSError as error:
            log.warning("a trial write in %s failed, so a save may too: %s", self._directory, error)
            return
        _warn_if_slow(f"saving {size / 1e6:,.0f} MB in {self._directory} would take about", seconds)

    def _create(self, path: Path, checkpoint: dict[str, Any]) -> None:
        partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
        try:
            self._save(checkpoint, str(partial))
            _sync(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _prune(self) -> None:
        kept = self.steps()[-KEEP:]
        for match in filter(None, map(_NAME.fullmatch, os.listdir(self._directory))):
            # A partial file of the newest step, or a later one, may still have its writer.
            if int(match[1]) < (kept[-1] if match[2] else kept[0]):
                (self._directory / match[0]).unlink(missing_ok=True)


def _load_checked(path: str) -> Any:
    # torch.save writes a zip archive with checksums, unless told not to, but torch.load never looks at them.
    with zipfile.ZipFile(path) as archive:
        if any(member.CRC for member in archive.infolist()) and (damaged := archive.testzip()):
            raise ValueError(f"the checksum of {damaged} is wrong")
    return torch.load(path, map_location="cpu", weights_only=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _warn_if_slow(what: str, seconds: float) -> None:
    if seconds > SAVE_BUDGET:
        log.warning(
            "%s %.0f s, and torchrun kills the survivors 30 s after a failure: "
            "use faster storage, or call save() regularly",
            what,
            seconds,
        )
