"""Reads a file that holds a scheduler's state as PyTorch 2.3 gives it, which its own `weights_only` refuses.

MultiStepLR has a Counter. OneCycleLR and SWALR have a method as `anneal_func`, whose pickle may hold the
scheduler and the optimiser. No class that the file names is imported, and the method is dropped.
"""

from __future__ import annotations

import functools
import pickle
from collections import OrderedDict
from types import SimpleNamespace
from typing import IO, Any

import torch

_PARTS_OF_A_METHOD = ("__builtin__.getattr", "__builtin__.dict", "collections.defaultdict")
_TENSOR_MAKERS = ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


class _Dropped:
    """Takes the place of the method and of its parts, and ignores all that it is given."""

    def __init__(self, *_: object) -> None:
        pass

    __setstate__ = __setitem__ = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set attributes on what this returns, so it returns nothing that they would harm."""
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict":
            return OrderedDict
        if full_name == "collections.Counter":
            return dict
        if full_name in _PARTS_OF_A_METHOD or module.startswith("torch.optim."):
            return _Dropped
        if module == "torch._utils" and name in _TENSOR_MAKERS:
            return functools.partial(getattr(torch._utils, name))
        if module == "torch" and (name == "Size" or isinstance(vars(torch).get(name), torch.dtype)):
            return getattr(torch, name)
        raise pickle.UnpicklingError(f"unsupported class {full_name}")


def load(file: IO[bytes]) -> Any:
    """Raises UnpicklingError if the file needs more than that."""
    file.seek(0)
    pickling = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler)
    checkpoint = torch.load(file, map_location="cpu", pickle_module=pickling, weights_only=False)
    _drop_methods(checkpoint)
    return checkpoint


def _drop_methods(tree: Any) -> None:
    if tree is _Dropped or isinstance(tree, _Dropped):
        raise pickle.UnpicklingError("unsupported object outside a scheduler's anneal_func")
    if isinstance(tree, dict) and isinstance(tree.get("anneal_func"), _Dropped):
        del tree["anneal_func"]
    if isinstance(tree, (dict, list, tuple)):
        for item in tree.items() if isinstance(tree, dict) else tree:
            _drop_methods(item)
