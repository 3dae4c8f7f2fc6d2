"""The process that a supervisor forks to run the script, with all that it starts in turn."""

from __future__ import annotations

import ctypes
import fcntl
import multiprocessing.util
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

from ._messages import MAX_MESSAGE

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Makes this process the parent of what a dead rank leaves behind, so that it can wait for that."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


class RankProcess:
    """A rank's process. It leads a session, and so a process group that also has its loader's workers. A
    process that starts a session of its own, as an agent does, is never killed with it."""

    def __init__(self) -> None:
        """Forks. In the child `pid` is 0, and in each process `channel` leads to the other."""
        near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        watched, self._held_open = os.pipe()
        supervisor = os.getpid()
        _flush_output()
        self.pid = os.fork()
        self.channel, unused = (near, far) if self.pid else (far, near)
        unused.close()
        os.close(watched if self.pid else self._held_open)
        if not self.pid:
            os.setsid()
            _die_with(supervisor, watched)
            _spare_resource_tracker()
        self.status: int | None = None  # Negative for a signal.
        self.was_killed = False
        self.is_listening = True  # The channel is open.
        self.stopped_since: float | None = None

    def messages(self) -> Iterator[object]:
        """Yields the messages that have arrived, without waiting."""
        while self.is_listening:
            try:
                data = self.channel.recv(MAX_MESSAGE, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return
            except ConnectionResetError:  # It has ended with the verdict unread. Its messages still follow.
                continue
            self.is_listening = bool(data)
            if data:
                yield pickle.loads(data)

    def let_stop(self, cause: str) -> None:
        """Ends the rank's wait for a verdict, now or when it begins."""
        with suppress(BrokenPipeError, ConnectionResetError):
            self.channel.send(cause.encode(errors="replace"), socket.MSG_NOSIGNAL)
            self.channel.shutdown(socket.SHUT_WR)

    def send_signal(self, number: int) -> None:
        if self.status is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.was_killed |= self.status is None
        self.send_signal(signal.SIGKILL)
        self.kill_group()

    def kill_group(self) -> None:
        if self._has_members():  # While it has one, no other process can get the group's number.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def is_gone(self) -> bool:
        return self.status is not None and not self._has_members()

    def _has_members(self) -> bool:
        try:
            os.waitid(os.P_PGID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    def reap(self) -> None:
        """Reaps all children that have ended, orphans included, and notes whether the rank has stopped."""
        with suppress(ChildProcessError):
            while (news := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = news
                if pid == self.pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                    self.status = os.waitstatus_to_exitcode(status)
                elif pid == self.pid:
                    self.stopped_since = time.monotonic() if os.WIFSTOPPED(status) else None

    def describe_end(self) -> str:
        assert self.status is not None
        if self.status >= 0:
            return f"exited with status {self.status}"
        if self.stopped_since and self.status == -signal.SIGKILL:  # A controller kills stopped ranks too.
            return "was stopped, and then killed"
        return f"died of {signal_name(-self.status)}"

    def close(self) -> None:
        self.channel.close()
        os.close(self._held_open)


def _die_with(supervisor: int, pipe: int) -> None:
    """Has the kernel kill this process group when the pipe's other end closes. A parent-death signal would
    reach only this process."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    if os.getppid() != supervisor:
        os._exit(1)


def _spare_resource_tracker() -> None:
    """multiprocessing's tracker removes a dead process's shared memory, so it must not die with the group."""
    spawn, trackers = multiprocessing.util.spawnv_passfds, []

    def spawn_apart(path: Any, arguments: Any, descriptors: Any) -> int:
        if "multiprocessing.resource_tracker" not in str(arguments):
            return spawn(path, arguments, descriptors)
        trackers.append(subprocess.Popen(arguments, pass_fds=descriptors, start_new_session=True))
        return trackers[-1].pid

    multiprocessing.util.spawnv_passfds = spawn_apart  # type: ignore[assignment]


def signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def exit_with(status: int) -> NoReturn:
    """Ends the supervisor as a rank ended. It has nothing to clean up, and PyTorch is slow to unload."""
    _flush_output()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Its core would overwrite the rank's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status if status >= 0 else 128 - status)  # A container's first process cannot signal itself.


def _flush_output() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
