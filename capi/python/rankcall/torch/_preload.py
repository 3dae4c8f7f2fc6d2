"""What a supervisor imports before it forks, in the environment that the script would give it."""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from .. import ArgumentError, _library
from ._errors import describe
from ._import_watch import LAZY_PARTS, ImportWatch, difference, package_of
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
        # Without this, a module that only asks whether there is a GPU would start CUDA.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        with self._environment_of("numpy"), suppress(ImportError):
            importlib.import_module("numpy")
        with self._environment_of("torch"):
            torch = _import("torch")
        with self._environment_of(LAZY_PARTS):
            for name in _PYTORCH:
                with suppress(ImportError):
                    importlib.import_module(name)
            _import(f"{__package__}._guard")
            _import(f"{__package__}._process_group").replace_pytorchs()
        # These modules may compute as they are imported, and OpenMP hangs in a forked child if the parent has
        # started its threads.
        if self._modules:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)
        for name in self._modules:
            with self._environment_of(package_of(name)):
                _import(name)
            if _library.is_loaded() or _has_used_a_device(torch) or torch.distributed.is_initialized():
                raise ArgumentError(
                    f"{name} cannot be preloaded: importing it starts a device, a process group or "
                    "rankcall's library, and none of those survives a fork"
                )
        # The script must see the environment that it would have without a supervisor.
        _set_variables(difference(os.environ, self._inherited))
        gc.freeze()  # Without this, a rank's first collection would copy every page that holds an object.
        atexit.register(gc.unfreeze)  # Some extensions complain of objects that are never freed.

    @contextmanager
    def _environment_of(self, package: str) -> Iterator[None]:
        changes = self._changes.get(package, {})
        earlier = {name: os.environ.get(name) for name in changes}
        _set_variables(changes)
        before = dict(os.environ)
        yield
        self._side_effects.setdefault(package, {}).update(difference(before, os.environ))
        _set_variables(earlier)

    def hand_over(self, supervision: Supervised) -> None:
        """Runs in a rank, before its script."""
        if self._threads:  # This also renews PyTorch's thread pool, which crashes if two threads do that.
            sys.modules["torch"].set_num_threads(self._threads)
        ImportWatch(self._changes, self._side_effects, supervision).install()

    def execute_again(self, changes: dict[str, Changes]) -> NoReturn:
        """Replaces the supervisor with one that imports its packages with these changes."""
        os.chdir(self._directory)
        os.execve(sys.executable, sys.orig_argv, {**self._inherited, _CHANGES_VARIABLE: json.dumps(changes)})


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ArgumentError(f"{name} cannot be preloaded: {describe(error)}") from error


def _has_used_a_device(torch: Any) -> bool:
    kinds = (getattr(torch, name, None) for name in ("cuda", "xpu", "npu"))
    return any(getattr(kind, "is_initialized", bool)() for kind in kinds)


def _set_variables(values: Changes) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
