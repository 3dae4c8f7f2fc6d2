"""A job's directory: the names of its checkpoints, who owns it, and what the user has removed from it.

    step-000001200.pt, step-000001200/   a checkpoint, which gets its name only once it is whole
    .rankcall/owner                      the random name of the attempt that uses the directory
    .rankcall/lock                       its byte 0 is locked by that attempt's rank 0, and byte 1 by
                                         its supervisor, which keeps other jobs out during a restart
    .rankcall/provisional-1200           says that the checkpoint has only what rank 0 knew
    .rankcall/doubtful-1200              says that this is likely to make a difference
    .rankcall/trial-1200                 says that it was written only to see whether a stop could save, so
                                         that it displaces no other checkpoint, and the next replaces it
    .rankcall/incidents.jsonl, running,  see `_incident_file`
        launcher
    .rankcall/console-*, history.json    see engine/console
    .rankcall/history-TOKEN/             all that follows from the checkpoints that are there
        written-1200                     says that the checkpoint has been written, or resumed from
        1200-*                           work in progress

Snapshots belong to a history. It ends when the user removes its newest checkpoint or its folder, and then
they are neither used nor written. This module does not import PyTorch, because the agent uses it.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from .. import ArgumentError
from ._errors import CheckpointError, describe

OWNER_TIMEOUT = 15.0  # How long the attempt before may take to end, and a file to show on another machine.
CONSOLE_TIMEOUT = 2.0

_SUPERVISOR_BYTE = 1
_CHECKPOINT = re.compile(r"step-(\d{9,})(\.pt)?")
_MARKS = frozenset({"provisional", "doubtful", "trial"})
_URL = re.compile(r"[A-Za-z][\w+.-]*://|(s3a?|gs|gcs|hdfs|oss|obs|az|abfss?|https?|file):/")


def resolve(directory: str | os.PathLike[str]) -> Path:
    text = os.fspath(directory)
    if _URL.match(text):  # pathlib turns "//" into "/", so a URL may come with one slash.
        raise ArgumentError(
            f"the directory {text!r} is a URL: give a path on a file system that all ranks share"
        )
    try:
        return Path(text).expanduser().resolve()
    except RuntimeError as error:
        raise ArgumentError(f"the directory {text!r} cannot be resolved: {error}") from error


class Claim(NamedTuple):
    """What rank 0 tells the others once it owns the directory."""

    owner: str
    history: str
    job: str  # The name of the keepers. Another history gets other keepers, and so none of the old snapshots.


class Checkpoint(NamedTuple):
    step: int
    name: str
    provisional: bool = False
    doubtful: bool = False


def try_lock(file: IO[bytes], index: int = 0, kind: int = fcntl.LOCK_EX) -> bool:
    """Locks one byte for this process, and not for its forked children.

    A file system without locks grants them all. Writers then duplicate their work, and do no harm.
    """
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB, 1, index)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _is_reserved(lock: IO[bytes]) -> bool:
    if not try_lock(lock, _SUPERVISOR_BYTE):
        return True
    with suppress(OSError):
        fcntl.lockf(lock, fcntl.LOCK_UN, 1, _SUPERVISOR_BYTE)
    return False


def pauses(timeout: float) -> Iterator[None]:
    """Yields at once, and then after ever longer pauses, until the time is up."""
    deadline, pause = time.monotonic() + timeout, 0.005
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(1.5 * pause, 0.5)
        yield


def sync(path: Path) -> None:
    """Syncs a file or a directory. A directory that cannot be read or synced is skipped."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (path.is_dir() and error.errno in (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)):
            raise


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


class Directory:
    def __init__(self, path: Path, keep: int | None, history: str = "") -> None:
        self.path = path
        self.private = path / ".rankcall"
        self._keep = keep
        self._history = self.private / history
        self._lock: IO[bytes] | None = None
        self._is_trial = False

    # ---- Who owns it ----

    def claim(self, *, is_restart: bool = False) -> Claim:
        """Takes the directory for this attempt. Only rank 0 calls it."""
        with self.writing("checkpoints"):
            self.private.mkdir(parents=True, exist_ok=True)
            sync(self.path.parent)
            self._lock = (self.private / "lock").open("ab")
            is_free = (is_restart or not _is_reserved(self._lock) for _ in pauses(OWNER_TIMEOUT))
            if not any(each and try_lock(self._lock) for each in is_free):
                raise CheckpointError(f"another job is using {self.path}: each needs a directory of its own")
            owner = secrets.token_hex(16)
            (self.private / owner).write_text(owner)
            (self.private / owner).replace(self.private / "owner")
            for trial in self._marked(self.private, "trial"):  # No checkpoint has replaced it, so it is kept.
                self._keep_trial(trial)
            for history in self.private.glob("history-*"):
                self._history = history
                if self.is_current():
                    break
                remove(history)
            else:
                self._history = self.private / f"history-{secrets.token_hex(8)}"
                self._history.mkdir()
        job = hashlib.sha256(os.fsencode(self._history)).hexdigest()[:32]
        return Claim(owner, self._history.name, f"rankcall.torch-{job}")

    def join(self, claim: Claim, rank: int) -> None:
        """Checks that this rank could save, so that a fault shows now and not when a rank has died."""
        self._history = self.private / claim.history
        if not any(self._owner() == claim.owner for _ in pauses(OWNER_TIMEOUT)):
            raise CheckpointError(
                f"rank {rank} does not see what rank 0 has written to {self.path}: all ranks must share the "
                "directory, and no other job may use it"
            )
        with self.writing("checkpoints"):
            trial = self.scratch(0)
            trial.mkdir()
            try:
                (trial / "a").write_bytes(b"trial")
                sync(trial / "a")
                (trial / "a").replace(trial / "b")
            finally:
                remove(trial)

    def require_owner(self, owner: str) -> None:
        """Raises if another job has taken the directory, as it can where locks do not span machines."""
        if self._owner() not in (owner, None):
            raise CheckpointError(f"another job has taken {self.path}: each needs a directory of its own")

    def reserve(self) -> None:
        """Keeps other launches from claiming the directory, until `release`. Only a supervisor calls it."""
        with suppress(OSError):  # The rank finds out what is wrong with the directory.
            self._lock = (self.private / "lock").open("ab")
            # Another launch may hold this lock briefly, to test it.
            any(try_lock(self._lock, _SUPERVISOR_BYTE) for _ in pauses(1))

    @contextmanager
    def unclaimed(self) -> Iterator[bool]:
        """Yields whether no job is using the directory. If so, none can claim it during the block."""
        try:
            lock = (self.private / "lock").open("rb")
        except FileNotFoundError:
            yield True
            return
        with lock:
            yield try_lock(lock, kind=fcntl.LOCK_SH)

    def await_console_closed(self, owner: str) -> None:
        """Waits briefly until the console has closed, which it shows by removing its owner's contact file."""
        any(not (self.private / f"console-{owner}.owner.json").exists() for _ in pauses(CONSOLE_TIMEOUT))

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def _owner(self) -> str | None:
        with suppress(FileNotFoundError):
            os.listdir(self.private)  # It makes NFS look again for a file that it has found missing.
            return (self.private / "owner").read_text()
        return None

    # ---- What it holds ----

    def checkpoints(self) -> list[Checkpoint]:
        """The oldest first."""
        provisional, doubtful = (
            self._marked(self.private, "provisional"),
            self._marked(self.private, "doubtful"),
        )
        matches = filter(None, map(_CHECKPOINT.fullmatch, os.listdir(self.path)))
        found = sorted((int(each[1]), each[0]) for each in matches)
        return [
            Checkpoint(step, name, step in provisional, step in provisional & doubtful)
            for step, name in found
        ]

    def has_exact(self, step: int) -> bool:
        return any(each.step == step and not each.provisional for each in self.checkpoints())

    def is_current(self) -> bool:
        """Whether the history is still valid: the user has removed neither its folder nor its checkpoint."""
        try:
            # A checkpoint is named before it is marked, and pruned only after a newer one is.
            written = max(self._marked(self._history, "written"), default=None)
            return written is None or any(each.step >= written for each in self.checkpoints())
        except FileNotFoundError:
            return False

    @staticmethod
    def _marked(folder: Path, mark: str) -> set[int]:
        matches = (re.fullmatch(rf"{mark}-(\d+)", name) for name in os.listdir(folder))
        return {int(match[1]) for match in matches if match}

    # ---- Changing it ----

    @contextmanager
    def writing(self, what: str) -> Iterator[None]:
        """Turns a failed write into a CheckpointError which, unlike PyTorch's error, names a full disk."""
        try:
            yield
        except CheckpointError:
            raise
        except Exception as error:
            cause, earlier = describe(error), error.__context__
            if {errno.ENOSPC, errno.EDQUOT} & {getattr(each, "errno", None) for each in (error, earlier)}:
                cause = f"the disk is full ({cause})"
            raise CheckpointError(f"cannot write {what} in {self.path}: {cause}") from error

    def work(self, step: int, name: str) -> Path:
        """A place for work on a step, which is removed once a later step is written."""
        return self._history / f"{step}-{name}"

    def scratch(self, step: int) -> Path:
        return self.work(step, secrets.token_hex(8))

    @contextmanager
    def publishing(self, step: int, *, is_trial: bool) -> Iterator[None]:
        """Brackets the write of a step, which may find that another writer has done the work."""
        self._is_trial = is_trial
        try:
            yield
        finally:
            self._is_trial = False
        if not is_trial:
            self._keep_trial(step)

    def _keep_trial(self, step: int) -> None:
        (self.private / f"trial-{step}").unlink(missing_ok=True)

    def publish(self, written: Path, step: int, marks: Collection[str] = ()) -> None:
        """Gives a synced file or folder its name, in the place of any other checkpoint of the step."""
        name = f"step-{step:09}" if written.is_dir() else f"step-{step:09}.pt"
        marks = [*marks, "trial"] if self._is_trial else marks
        for mark in marks:
            (self.private / f"{mark}-{step}").touch()
            sync(self.private)
        if written.is_dir() and (self.path / name).exists():
            (self.path / name).replace(self.scratch(step))
        written.replace(self.path / name)
        sync(self.path)
        for mark in _MARKS.difference(marks):
            (self.private / f"{mark}-{step}").unlink(missing_ok=True)
        self.depend_on(step)
        with suppress(OSError):  # The next write tries again.
            self._prune(step, name)

    def depend_on(self, step: int) -> None:
        """Records that the history ends if the user removes this checkpoint while it is the newest."""
        (self._history / f"written-{step}").touch()

    def set_aside(self, checkpoint: Checkpoint) -> Path:
        (self._history / f"written-{checkpoint.step}").unlink(missing_ok=True)
        return (self.path / checkpoint.name).replace(
            self.path / f"{checkpoint.name}.damaged-{secrets.token_hex(2)}"
        )

    def _prune(self, step: int, name: str) -> None:
        present = self.checkpoints()
        exact = [each for each in present if not each.provisional]
        trials = self._marked(self.private, "trial")
        counted = [each for each in present if each.step not in trials]
        kept = {*counted[-(self._keep or len(counted)) :], *exact[-1:]}
        for each in present:
            if each not in kept or (each.step == step and each.name != name):
                # A folder loses its name first, so that no half of it is ever taken for a checkpoint.
                remove((self.path / each.name).replace(self.scratch(each.step)))
        for mark in _MARKS:
            for marked in self._marked(self.private, mark) - {each.step for each in kept}:
                if marked < step:
                    (self.private / f"{mark}-{marked}").unlink(missing_ok=True)
        for older in self._marked(self._history, "written"):
            if older < step:
                (self._history / f"written-{older}").unlink(missing_ok=True)
        for entry in self._history.glob("[0-9]*-*"):
            if exact and int(entry.name.partition("-")[0]) < exact[-1].step:
                remove(entry)
