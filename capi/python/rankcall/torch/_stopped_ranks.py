"""Kills ranks that SIGSTOP has stopped. They can do nothing themselves, and the launcher's SIGTERM waits."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    """Identifies a process. A pid is valid only in its namespace, and only the start time tells the process
    from a later one with the same pid."""

    namespace: str
    pid: int
    started: str


def this_process() -> Process | None:
    """Returns None where /proc does not show this process's own pid namespace."""
    with suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            return Process(f"{boot} {os.readlink('/proc/self/ns/pid')}", os.getpid(), _stat(os.getpid())[1])
    return None


def parent_process() -> Process | None:
    own, parent = this_process(), os.getppid()
    with suppress(OSError):
        return own and own._replace(pid=parent, started=_stat(parent)[1])
    return None


def neighbours(processes: list[Process | None], own: Process | None) -> dict[int, Process]:
    """Takes every rank's process, and returns by rank those that `own` can name by their pid."""
    return {
        rank: each for rank, each in enumerate(processes) if each and own and each.namespace == own.namespace
    }


def kill_stopped(ranks: dict[int, Process]) -> list[int]:
    """Returns the ranks that it has killed. A rank that a debugger holds is left alone."""
    return [rank for rank, process in ranks.items() if _kill_if_stopped(process)]


def _kill_if_stopped(process: Process) -> bool:
    if not hasattr(os, "pidfd_open"):
        return False
    with suppress(OSError):
        # The descriptor is opened before the check, so the signal reaches only the checked process.
        descriptor = os.pidfd_open(process.pid)
        try:
            if _stat(process.pid) == ("T", process.started):
                signal.pidfd_send_signal(descriptor, signal.SIGKILL)
                return True
        finally:
            os.close(descriptor)
    return False


def _stat(pid: int) -> tuple[str, str]:
    """A process's state and its start time. They follow its name, which may have any bytes."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return fields[0], fields[19]
