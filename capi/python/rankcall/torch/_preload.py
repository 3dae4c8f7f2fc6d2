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
from ._messages import Changes
from ._supervision import Supervised

_CHANGES_VARIABLE = "RANKCALL_PRELOAD_ENVIRONMENT"

# A script or the Guard would import these sooner or later. An older PyTorch lacks some.
_PYTORCH = (
    "torch._dynamo",
    "torch.distributed.checkpoint",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
)

# They count as one package, which a script imports unawares, as when it makes an optimiser.
_LAZY_PARTS = "torch._dynamo"

_Environment = Mapping[str, Optional[str]]


class Preload:
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        self._directory = os.getcwd()
        # For each package, what the script changes in the environment before it imports that.
        self._changes: dict[str, Changes] = json.loads(os.environ.pop(_CHANGES_VARIABLE, "{}"))
        self._inherited = dict(os.environ)
        self._side_effects: dict[str, Changes] = {}  # What importing each package did to the environment.
        self._threads: int | None = None  # How many PyTorch is to have again in a rank.

    def import_all(self) -> None:
        # Or else a module that only asks whether there is a GPU would start CUDA.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        with self._environment_of("numpy"), suppress(ImportError):
            importlib.import_module("numpy")
        with self._environment_of("torch"):
            torch = _import("torch")
        with self._environment_of(_LAZY_PARTS):
            for name in _PYTORCH:
                with suppress(ImportError):
                    importlib.import_module(name)
            _import(f"{__package__}._guard")
            _import(f"{__package__}._process_group").replace_pytorchs()
        if self._modules and torch.get_num_threads() > 1:  # OpenMP hangs in a child once it has had threads.
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)
        for name in self._modules:
            with self._environment_of(_package_of(name)):
                _import(name)
            if _library.is_loaded() or _has_used_a_device(torch) or torch.distributed.is_initialized():
                raise ArgumentError(
                    f"{name} cannot be preloaded: importing it starts a device, a process group or "
                    "rankcall's library, and none of those survives a fork"
                )
        _set_variables(_difference(os.environ, self._inherited))  # A script finds what it would find alone.
        gc.freeze()  # Or else a rank's first collection would copy every page that has an object in it.
        atexit.register(gc.unfreeze)  # Some extensions complain of objects that are never freed.

    @contextmanager
    def _environment_of(self, package: str) -> Iterator[None]:
        changes = self._changes.get(package, {})
        earlier = {name: os.environ.get(name) for name in changes}
        _set_variables(changes)
        before = dict(os.environ)
        yield
        self._side_effects.setdefault(package, {}).update(_difference(before, os.environ))
        _set_variables(earlier)

    def hand_over(self, supervision: Supervised) -> None:
        """Runs in a rank, before its script. It watches imports until the script has made all of them."""
        if self._threads:
            sys.modules["torch"].set_num_threads(self._threads)
        unseen = set(self._side_effects)
        expected, plain_import = dict(os.environ), builtins.__import__

        def check(package: str, prefix: str = "") -> None:
            """Compares the variables that begin with the prefix."""
            changes = _difference(expected, os.environ)
            known, own = self._changes.get(package, {}), self._side_effects[package]
            differing = _difference({**self._inherited, **known}, {**self._inherited, **changes})
            missed = {name for name in differing if name.startswith(prefix)} - {
                name for name in own if own[name] == os.environ.get(name)
            }
            if missed:
                is_early = not (supervision.attempt or sys.modules["torch.distributed"].is_initialized())
                # A value that is new at every start, such as a temporary path, can never be caught up with.
                if is_early and missed - known.keys():
                    supervision.ask_for_new_preload({**self._changes, **dict.fromkeys(unseen, changes)})
                log.warning(
                    "%s was preloaded, and has not seen what the script did to %s: if it reads that as it is "
                    "imported, set it before the launcher starts",
                    package,
                    ", ".join(sorted(missed)),
                )

        def settle(package: str) -> None:
            """The script would now have imported the package."""
            unseen.discard(package)
            for name, value in self._side_effects[package].items():
                if value is not None and os.environ.get(name) == expected.get(name):
                    os.environ[name] = expected[name] = value
            if unseen <= {_LAZY_PARTS} and builtins.__import__ is watching_import:
                builtins.__import__ = plain_import

        def watching_import(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if not level and (package := _package_of(name)) in unseen:
                check(package)
                for each in unseen & ({package, "numpy"} if package == "torch" else {package}):
                    settle(each)
            return plain_import(name, globals, locals, fromlist, level)

        def check_lazy_parts() -> None:
            if _LAZY_PARTS in unseen:
                check(_LAZY_PARTS, "TORCH")
                if sys.modules["torch.distributed"].is_initialized():
                    settle(_LAZY_PARTS)

        builtins.__import__, supervision.check_environment = watching_import, check_lazy_parts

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
