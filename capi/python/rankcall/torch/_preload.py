"""What a supervisor imports before it forks, and how that gets the environment that the script would give it.

A library may read any variable as it is imported, also from C. So the rank compares the whole environment
when the script comes to import a package that is there already. If the script has changed it, the supervisor
executes itself anew, and this time imports that package with the changes.
"""

from __future__ import annotations

import atexit
import builtins
import gc
import importlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, Optional

from .. import ArgumentError, _library
from ._errors import describe
from ._log import log
from ._supervision import Changes, Supervised

_CHANGES_VARIABLE = "RANKCALL_PRELOAD_ENVIRONMENT"

# A script or the Guard would import these sooner or later. An older PyTorch lacks some.
_PYTORCH = (
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
)

_Environment = Mapping[str, Optional[str]]


class Preload:
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        self._directory = os.getcwd()
        # For each package, what the script changes in the environment before it imports that.
        self._changes: dict[str, Changes] = json.loads(os.environ.pop(_CHANGES_VARIABLE, "{}"))
        self._inherited = dict(os.environ)

    def import_all(self) -> None:
        with self._environment_of("numpy"), suppress(ImportError):
            importlib.import_module("numpy")
        with self._environment_of("torch"):
            torch = _import("torch")
            for name in _PYTORCH:
                with suppress(ImportError):
                    importlib.import_module(name)
            _import(f"{__package__}._guard")
            _import(f"{__package__}._process_group").replace_pytorchs()
        for name in self._modules:
            with self._environment_of(_package_of(name)):
                _import(name)
            if _library.is_loaded() or _has_used_a_device(torch) or torch.distributed.is_initialized():
                raise ArgumentError(
                    f"{name} cannot be preloaded: importing it starts a device, a process group or "
                    "rankcall's library, and none of those survives a fork"
                )
        gc.freeze()  # Or else a rank's first collection would copy every page that has an object in it.
        atexit.register(gc.unfreeze)  # Some extensions complain of objects that are never freed.

    @contextmanager
    def _environment_of(self, package: str) -> Iterator[None]:
        changes = self._changes.get(package, {})
        before = {name: os.environ.get(name) for name in changes}
        _set_variables(changes)
        yield
        _set_variables(before)  # The script must find what it found the first time.

    def watch_imports(self, supervision: Supervised) -> None:
        """Runs in a rank, before its script. It takes itself away once the script has imported all."""
        unseen = {"numpy", "torch", *map(_package_of, self._modules)}
        at_fork, plain_import = dict(os.environ), builtins.__import__

        def check(package: str) -> None:
            changes = _difference(at_fork, os.environ)
            if missed := _difference(self._changes.get(package, {}), changes):
                is_early = not (supervision.attempt or sys.modules["torch.distributed"].is_initialized())
                # A value that is new at every start, such as a temporary path, can never be caught up with.
                if is_early and missed.keys() - self._changes.get(package, {}).keys():
                    supervision.ask_for_new_preload({**self._changes, **dict.fromkeys(unseen, changes)})
                log.warning(
                    "%s was preloaded, and has not seen what the script did to %s: if it reads that as it is "
                    "imported, set it before the launcher starts",
                    package,
                    ", ".join(sorted(missed)),
                )
            unseen.difference_update((package, "numpy") if package == "torch" else (package,))
            if not unseen and builtins.__import__ is watching_import:
                builtins.__import__ = plain_import

        def watching_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level and _package_of(name) in unseen:
                check(_package_of(name))
            return plain_import(name, globals, locals, fromlist, level)

        builtins.__import__ = watching_import

    def execute_again(self, changes: dict[str, Changes]) -> NoReturn:
        """Replaces the supervisor with one that imports its packages with these changes."""
        os.chdir(self._directory)
        os.execve(sys.executable, sys.orig_argv, {**self._inherited, _CHANGES_VARIABLE: json.dumps(changes)})


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ArgumentError(f"{name} cannot be preloaded: {describe(error)}") from error


def _package_of(module: str) -> str:
    return "torch" if module == __package__ else module.partition(".")[0]


def _has_used_a_device(torch: Any) -> bool:
    kinds = (getattr(torch, name, None) for name in ("cuda", "xpu", "npu"))
    return any(getattr(kind, "is_initialized", bool)() for kind in kinds)


def _difference(old: _Environment, new: _Environment) -> Changes:
    return {name: new.get(name) for name in {*old, *new} if old.get(name) != new.get(name)}


def _set_variables(values: _Environment) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
