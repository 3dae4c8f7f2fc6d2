"""Loads the shared library, calls it, and turns its codes into exceptions."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Container
from typing import Callable

from . import _abi, _errors, _timer_slack
from ._abi import Code
from ._version import VERSION

FORKED = (
    "rankcall cannot be used in a process forked from one that had started it; "
    'start this one with "spawn", as in multiprocessing.get_context("spawn")'
)

Exceptions = dict[int, type[_errors.Error]]  # By code.
EXCEPTIONS: Exceptions = {
    Code.ARGUMENT: _errors.ArgumentError,
    Code.HANDLE: _errors.ClosedError,
    Code.STATE: _errors.StateError,
    Code.BUSY: _errors.BusyError,
    Code.TIMEOUT: _errors.Timeout,
    Code.NETWORK: _errors.NetworkError,
    Code.REFUSED: _errors.RefusedError,
    Code.SUPERSEDED: _errors.Superseded,
    Code.FILE: _errors.FileError,
    Code.SNAPSHOT_LOST: _errors.LostError,
    Code.RUN_ENDED: _errors.RunEnded,
    Code.NO_KEEPER: _errors.NoKeeper,
    Code.KEEPER_RUNNING: _errors.KeeperRunning,
    Code.KEEPER_STOPPED: _errors.KeeperStopped,
}


def _path() -> str:
    bundled = os.path.join(os.path.dirname(__file__), _abi.SONAME)
    return os.environ.get("RANKCALL_LIBRARY") or (bundled if os.path.exists(bundled) else _abi.SONAME)


@functools.cache
def _library() -> ctypes.CDLL:
    # Go unblocks SIGCHLD on its threads, where a handler without SA_ONSTACK overruns a goroutine's stack.
    # Adding the flag after Python has installed a handler would leave a moment without it.
    if sys.version_info < (3, 10):
        raise _errors.LibraryError(
            "rankcall needs Python 3.10 or later: an older one installs signal handlers without SA_ONSTACK, "
            "so a handler of SIGCHLD, such as a DataLoader's, can crash the process"
        )
    path = _path()
    try:
        with _timer_slack.for_new_threads():
            library = ctypes.CDLL(path)
        number = library.rankcall_version()
        version = (number // 1000000, number // 1000 % 1000, number % 1000)
        if version[0] != VERSION[0] or version < VERSION:
            found, needed = (".".join(map(str, parts)) for parts in (version, VERSION))
            raise _errors.LibraryError(f"{path} is version {found}, and this package is made for {needed}")
        for name, types in _abi.FUNCTIONS.items():
            function = getattr(library, "rankcall_" + name)
            function.restype, function.argtypes = types[0], types[1:]
    except (OSError, AttributeError) as cause:
        raise _errors.LibraryError(
            f"cannot use the rankcall library (RANKCALL_LIBRARY can name another): {cause}"
        ) from None
    return library


def is_loaded() -> bool:
    return _library.cache_info().currsize > 0


def invoke(
    name: str, *arguments: object, allow: Container[int] = (), exceptions: Exceptions = EXCEPTIONS
) -> int:
    """Calls rankcall_NAME, without the GIL. Returns OK or an allowed code, and raises any other."""
    error = _abi.Error()
    code: int = getattr(_library(), "rankcall_" + name)(*arguments, error)
    if not code or code in allow:
        return code
    raise exception(error, exceptions)


@functools.cache
def unchecked(name: str) -> Callable[..., int]:
    """Returns rankcall_NAME without argument conversion, which costs too much on the hot paths.

    Each argument, the error included, must be exactly what C takes: a plain int is passed as an int32_t.
    """
    return _library()["rankcall_" + name]


@functools.cache
def unchecked_holding_gil(name: str) -> Callable[..., int]:
    """As `unchecked`, for a function so short that releasing the GIL would cost more. It must not block."""
    library = _library()
    return ctypes.PyDLL(library._name, handle=library._handle)["rankcall_" + name]


def exception(error: _abi.Error, exceptions: Exceptions = EXCEPTIONS) -> _errors.Error:
    if error.code == Code.FORKED:
        return _errors.ForkedError(FORKED)
    return exceptions.get(error.code, _errors.Error)(error.message.decode(errors="replace"))


def fetch(name: str, handle: ctypes.c_void_p, expected_size: int = 256) -> bytes:
    """Calls a function that fills a buffer with text, and retries with a larger buffer if needed."""
    needed = ctypes.c_size_t(expected_size)
    while True:
        buffer = ctypes.create_string_buffer(1 << needed.value.bit_length())
        if not invoke(name, handle, buffer, len(buffer), needed, allow=(Code.BUFFER,)):
            return buffer.value
