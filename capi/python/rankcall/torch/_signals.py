"""Keeps signals from ending a rank, or tearing an update, before the checkpoint is written."""

from __future__ import annotations

import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar

_OPTIONAL = frozenset({signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1})


class StopSignals:
    """Hands the given signals to `on_stop`, on a thread. Install and restore it from the main thread.

    The thread reads the interpreter's wake-up descriptor. A handler written in Python would wait for the
    main thread, which may never come out of a collective.
    """

    active: ClassVar[StopSignals | None] = None

    def __init__(
        self, numbers: Iterable[signal.Signals] | None, on_stop: Callable[[signal.Signals], None]
    ) -> None:
        """None stands for SIGTERM and SIGINT, and those of `_OPTIONAL` that the program leaves alone."""
        self._optional = _OPTIONAL if numbers is None else frozenset()
        self.numbers = frozenset((signal.SIGTERM, signal.SIGINT) if numbers is None else numbers)
        self._on_stop = on_stop
        self.received = False  # As the main thread sees it, which may be before `on_stop` runs.

    def install(self) -> None:
        self.numbers |= self._optional - _handled_or_ignored()
        reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._wakeup = signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        self._handlers = {number: signal.signal(number, self._receive) for number in self.numbers}
        StopSignals.active = self
        threading.Thread(target=self._listen, args=[reading], name="rankcall-signals", daemon=True).start()

    def restore(self) -> None:
        StopSignals.active = None
        for number, handler in self._handlers.items():
            if self._is_ours(number):
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        signal.set_wakeup_fd(self._wakeup)
        os.close(self._writing)

    def _receive(self, number: int, _: object) -> None:
        self.received = True
        # Write it again, in case something such as asyncio has replaced the wake-up descriptor.
        with suppress(BlockingIOError):
            os.write(self._writing, bytes([number]))
        _ignore_sigchld()

    def _listen(self, reading: int) -> None:
        with open(reading, "rb", buffering=0) as pipe:
            while byte := pipe.read(1):
                if self._is_ours(byte[0]):
                    self._on_stop(signal.Signals(byte[0]))

    def _is_ours(self, number: int) -> bool:
        """The program may set its own handler for an optional signal inside the block too."""
        return number in self.numbers and (
            number not in self._optional or signal.getsignal(number) == self._receive
        )


def _handled_or_ignored() -> set[signal.Signals]:
    """Asks the kernel, because Python does not know the handlers that C code or `faulthandler` sets."""
    masks = re.findall(r"(?m)^Sig(?:Ign|Cgt):\s*(\w+)", Path("/proc/self/status").read_text(errors="replace"))
    return {number for number in _OPTIONAL for mask in masks if int(mask, 16) >> (number - 1) & 1}


# The SIGTERM that stops a rank also kills its DataLoader's workers. The loader's handler of SIGCHLD then
# raises wherever the main thread is: in the optimiser, or on its way into the code that keeps it alive.


def _ignore_sigchld() -> None:
    """Disables the handler of SIGCHLD. This comes in time, since Python runs handlers in order of number."""
    if callable(signal.getsignal(signal.SIGCHLD)):
        signal.signal(signal.SIGCHLD, lambda *_: None)


@contextmanager
def children_deferred(*, drop: bool = False) -> Iterator[None]:
    """Has the handler of SIGCHLD run after the block and not in it, or with `drop` not at all."""
    handler = signal.getsignal(signal.SIGCHLD)
    if not callable(handler):
        yield
        return
    arrived = False

    def note(*_: object) -> None:
        nonlocal arrived
        arrived = True

    signal.signal(signal.SIGCHLD, note)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGCHLD) is note:  # Otherwise `_ignore_sigchld` has replaced it meanwhile.
            signal.signal(signal.SIGCHLD, handler)
    if arrived and not drop:
        handler(signal.SIGCHLD, None)


# A forked child must die of SIGTERM as usual, and not report it to its parent through the inherited
# descriptor. The signals stay blocked until the child has its old handlers back.
_forking = threading.local()


def _before_fork() -> None:
    active = StopSignals.active
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, active.numbers if active else ())


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    if StopSignals.active:
        StopSignals.active.restore()
    _after_fork()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
