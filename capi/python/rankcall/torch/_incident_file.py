"""A job's incidents, as lines of JSON in its directory. engine/internal/jobdir reads them.

The process that learns of an incident appends it at once, so that it outlives a job that never restarts. Its
cost is known only later, and rank 0 appends that when the job has resumed.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any

from ._directory import pauses, try_lock
from ._errors import describe
from ._log import log
from ._stopped_ranks import parent_process

# How much of the file's end a writer reads. The incidents since the last resume are within it.
_TAIL_BYTES = 256 << 10
_LOCK_TIMEOUT = 1.0
_MAX_CAUSE = 4000


class IncidentFile:
    """No method raises if the disk fails, because a job must not end just because this file is unwritable."""

    def __init__(self, directory: Path) -> None:
        self._private = directory / ".rankcall"
        # It names the attempt that is training, until that finishes or has an incident.
        self._running = self._private / "running"
        # It names the process that would restart the job, so that the command can wait for that.
        self._launcher = self._private / "launcher"

    def add(self, id: str, kind: str, cause: str, step: int, idle: float) -> None:
        """`idle` is the seconds since the last step. Of several reports of one `id`, the first counts."""
        with _warning_only(), self._open() as (file, entries):
            if all(entry.get("id") != id for entry in entries):
                _append(file, _incident(id, kind, cause, step, idle))
                self._running.unlink(missing_ok=True)

    def note_start(self, attempt: str, step: int) -> None:
        """Closes the open incidents, after adding one if the previous attempt ended without any."""
        with _warning_only():
            if self._running.exists() or (self._private / "incidents.jsonl").exists():
                self._resume(step)
            self._running.write_text(attempt)
            self._launcher.unlink(missing_ok=True)
            if os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0" and (parent := parent_process()):
                inode = self._private.parent.stat().st_ino
                self._launcher.write_text(json.dumps({**parent._asdict(), "directory": inode}))

    def note_finish(self) -> None:
        with _warning_only():
            self._running.unlink(missing_ok=True)
            self._launcher.unlink(missing_ok=True)

    def is_stopped_launch(self) -> bool:
        """Whether torchrun has restarted a job after its owner's stop, as it does if a rank was killed."""
        stop = self.owners_stop()
        return bool(stop and stop.get("launch", "") == _launch())

    def owners_stop(self) -> dict[str, Any] | None:
        """The last incident, if it is the owner's stop and the job has not trained since."""
        with suppress(OSError), (self._private / "incidents.jsonl").open("rb") as file:
            return next((each for each in _read_tail(file)[-1:] if each.get("kind") == "stopped"), None)
        return None

    def _resume(self, step: int) -> None:
        with self._open() as (file, entries):
            resumes = [index for index, entry in enumerate(entries) if entry["event"] == "resumed"]
            unresolved = entries[resumes[-1] + 1 :] if resumes else entries
            if not unresolved and self._running.exists():
                unresolved = [self._vanished(step)]
                _append(file, unresolved[0])
            if unresolved:
                last = unresolved[-1]
                lost = time.time() - datetime.fromisoformat(last["time"]).timestamp() + last["idle_seconds"]
                # After a stop, it was the user who chose to go back.
                repeated = 0 if unresolved[0]["kind"] == "stopped" else max(unresolved[0]["step"] - step, 0)
                cost = {
                    "lost_seconds": round(max(lost, 0), 3),
                    "lost_steps": repeated,
                }
                _append(file, {"event": "resumed", "time": _now(), "step": step, **cost})

    def _vanished(self, resumed_step: int) -> dict[str, Any]:
        """Makes the incident of an attempt that recorded none, from the console's history."""
        step, alive_at = resumed_step, self._running.stat().st_mtime
        with suppress(OSError, ValueError, LookupError, TypeError):
            history = self._private / "history.json"
            alive_at = max(alive_at, history.stat().st_mtime)
            step = max(step, int(json.loads(history.read_bytes())["step_times"][-1]["step"]))
        cause = "the job ended without a word, as when its machine is lost or all its processes are killed"
        return _incident(self._running.read_text(), "vanished", cause, step, time.time() - alive_at)

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], list[dict[str, Any]]]]:
        with (self._private / "incidents.jsonl").open("a+b") as file:
            any(try_lock(file) for _ in pauses(_LOCK_TIMEOUT))
            yield file, _read_tail(file)


@contextmanager
def _warning_only() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # The user has removed the directory.
    except OSError as error:
        log.warning("the file of incidents is not up to date: %s", describe(error))


def _incident(id: str, kind: str, cause: str, step: int, idle: float) -> dict[str, Any]:
    entry = {"event": "incident", "time": _now(), "kind": kind, "cause": cause[:_MAX_CAUSE], "step": step}
    entry |= {"idle_seconds": round(max(idle, 0), 3), "id": id}
    if kind == "stopped" and (launch := _launch()):
        entry["launch"] = launch
    return entry


def _launch() -> str | None:
    """Returns a name for this launch of torchrun: that of the random folder which holds its attempts."""
    folder, found, _ = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("/attempt_")
    return os.path.basename(folder) if found else None


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def _append(file: IO[bytes], entry: dict[str, Any]) -> None:
    size = file.seek(0, os.SEEK_END)
    is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
    file.write(b"\n" * is_torn + json.dumps(entry).encode() + b"\n")
    file.flush()


def _read_tail(file: IO[bytes]) -> list[dict[str, Any]]:
    """Reads the file's last entries. It skips malformed lines, such as one that a crash has cut short."""
    file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    entries = []
    for line in file:
        with suppress(ValueError, LookupError, TypeError):
            entry = json.loads(line)
            if entry["event"] == "incident":
                datetime.fromisoformat(entry["time"])
                entry |= {"kind": str(entry["kind"]), "step": int(entry["step"])}
                entries.append(entry | {"idle_seconds": float(entry["idle_seconds"])})
            elif entry["event"] == "resumed":
                entries.append(entry)
    return entries
