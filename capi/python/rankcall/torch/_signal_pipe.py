"""The signals that a supervisor gets."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

PASSED_ON = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2


class SignalPipe:
    """Turns signals into bytes in a pipe. Those that the launcher ignores stay ignored."""

    def __init__(self) -> None:
        self.pipe, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        numbers = [each for each in PASSED_ON if signal.getsignal(each) != signal.SIG_IGN]
        self.numbers = *numbers, signal.SIGCHLD, signal.SIGCONT
        signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in self.numbers}

    def take(self) -> bytes:
        with suppress(BlockingIOError):
            return os.read(self.pipe, 1 << 16)
        return b""

    def restore(self) -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        os.close(self.pipe)
        os.close(self._writing)
