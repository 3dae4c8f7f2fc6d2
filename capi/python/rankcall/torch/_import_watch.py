"""Finds the variables that a script sets for a package which its supervisor has imported already.

A library may read any variable as it is imported, also from C. So the rank compares the whole environment
when the script comes to import a preloaded package. If the script has changed it, the supervisor executes
itself anew, and this time imports that package with the changes.
"""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Mapping
from typing import Any

from ._log import log
from ._messages import Changes
from ._supervision import Supervised

# PyTorch's compiler and the modules that it imports. A script imports them indirectly, as when it makes an
# optimiser.
LAZY_PARTS = "torch._dynamo"
_LAZY_PREFIXES = "TORCH_", "TORCHDYNAMO", "TORCHINDUCTOR"


class ImportWatch:
    def __init__(
        self, given: dict[str, Changes], side_effects: dict[str, Changes], supervision: Supervised
    ) -> None:
        """For each package, `given` has the changes that it was imported with, and `side_effects` those that
        it made."""
        self._given, self._side_effects, self._supervision = given, side_effects, supervision
        self._unseen = set(side_effects)
        self._baseline = dict(os.environ)  # The environment without the script's changes.
        self._plain_import = builtins.__import__

    def install(self) -> None:
        """The hook on imports takes itself away once the script has imported every package."""
        builtins.__import__ = self._import
        self._supervision.check_environment = self._check_lazy_parts

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if not level and (package := package_of(name)) in self._unseen:
            self._check(package)
            for each in self._unseen & ({package, "numpy"} if package == "torch" else {package}):
                self._mark_imported(each)
        return self._plain_import(name, globals, locals, fromlist, level)

    def _check_lazy_parts(self) -> None:
        if LAZY_PARTS in self._unseen:
            self._check(LAZY_PARTS, _LAZY_PREFIXES)
            if _has_process_group():
                self._mark_imported(LAZY_PARTS)

    def _check(self, package: str, prefixes: tuple[str, ...] = ("",)) -> None:
        """Compares the variables that begin with one of the prefixes."""
        given = self._given.get(package, {})
        missed = {
            name
            for name, value in difference({**self._baseline, **given}, os.environ).items()
            if name.startswith(prefixes) and (name, value) not in self._side_effects[package].items()
        }
        if not missed:
            return
        # A variable causes only one new preload, because its value may differ at every start, as a temporary
        # path does.
        if missed - given.keys() and not (self._supervision.attempt or _has_process_group()):
            changes = difference(self._baseline, os.environ)
            self._supervision.ask_for_new_preload({**self._given, **dict.fromkeys(self._unseen, changes)})
        log.warning(
            "%s was preloaded, and has not seen what the script did to %s: if it reads that as it is "
            "imported, set it before the launcher starts",
            package,
            ", ".join(sorted(missed)),
        )

    def _mark_imported(self, package: str) -> None:
        """Sets the variables that importing the package would have set now."""
        self._unseen.discard(package)
        for name, value in self._side_effects[package].items():
            if value is not None and os.environ.get(name) == self._baseline.get(name):
                os.environ[name] = self._baseline[name] = value
        if self._unseen <= {LAZY_PARTS} and builtins.__import__ == self._import:
            builtins.__import__ = self._plain_import


def _has_process_group() -> bool:
    return bool(sys.modules["torch.distributed"].is_initialized())


def package_of(module: str) -> str:
    return "torch" if module == __package__ else module.partition(".")[0]


def difference(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> Changes:
    return {name: new.get(name) for name in {*old, *new} if old.get(name) != new.get(name)}
