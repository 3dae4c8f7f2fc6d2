"""The random states of a rank, as data that is fit for JSON."""

from __future__ import annotations

import ctypes
import random
import sys
from collections.abc import Iterable
from typing import Any

import torch

from ._devices import module_of


def capture(devices: Iterable[Any]) -> dict[str, Any]:
    states = {"python": random.getstate(), "cpu": _to_text(torch.get_rng_state())}
    for index, device in enumerate(devices):
        states[f"device {index}"] = _to_text(module_of(device).get_rng_state(device))
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = _plain(numpy.random.get_state(legacy=False))
    return states


def restore(states: dict[str, Any], devices: Iterable[Any]) -> None:
    version, words, gaussian = states["python"]
    random.setstate((version, tuple(words), gaussian))
    torch.set_rng_state(_from_text(states["cpu"]))
    for index, device in enumerate(devices):
        if text := states.get(f"device {index}"):
            module_of(device).set_rng_state(_from_text(text), device)
    if (numpy := sys.modules.get("numpy")) and "numpy" in states:
        numpy.random.set_state(states["numpy"])


def _plain(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _plain(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def _to_text(state: Any) -> str:
    return ctypes.string_at(state.data_ptr(), len(state)).hex()


def _from_text(text: str) -> Any:
    return torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8)
