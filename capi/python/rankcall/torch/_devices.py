"""Copies state from accelerators to the host, beside the next step's forward and backward pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import torch

from ._tree import summary


def is_on_host(tensor: Any) -> bool:
    return bool(tensor.device.type == "cpu")


def module_of(device: Any) -> Any:
    """Returns the device's module, such as torch.cuda or torch.npu. They all have the same calls."""
    return getattr(torch, device.type)


def pinned(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


class Transfer:
    """One device's side stream and pinned memory, and the copy that is under way.

    The program may write to a tensor while it is being copied, and nothing can stop that. So the device
    summarises the bytes in the program's own stream, before any later write, and the copy counts only if it
    has the same summary.
    """

    def __init__(self, device: Any) -> None:
        self._device, self._module = device, module_of(device)
        self._stream = self._module.Stream(device)
        self._memory = pinned(0)
        self._done: Any = None
        self._sources: list[Any] = []  # Their memory must not be reused while it is being copied.
        self._copies: list[Any] = []

    def start(self, flat: list[Any]) -> list[Any]:
        """Returns where each flat byte tensor will be. It does not wait for the device."""
        self._sources = [*flat, summary(flat)]
        sizes = [-(-len(each) // 64) * 64 for each in self._sources]
        if len(self._memory) < sum(sizes):
            self._memory = pinned(0)  # Free the old memory before allocating the new.
            self._memory = pinned(sum(sizes))
        places = self._memory[: sum(sizes)].split(sizes)
        self._copies = [place[: len(each)] for place, each in zip(places, self._sources)]
        self._stream.wait_stream(self._module.current_stream(self._device))
        with self._module.stream(self._stream):
            self._copy()
        self._done = self._stream.record_event()
        return self._copies[:-1]

    def _copy(self) -> None:
        for copy, source in zip(self._copies, self._sources):
            copy.copy_(source, non_blocking=True)

    def hold_back(self) -> None:
        """Has the program's stream wait for the copy. The host does not wait."""
        if self._done is not None:
            self._module.current_stream(self._device).wait_event(self._done)

    def finish(self, check_stop: Callable[[], None]) -> bool:
        """Returns whether the copy is whole. A stream may hang for ever, so this only ever polls."""
        check_stop()
        while not self._done.query():
            time.sleep(0.0002)
            check_stop()
        self._done, self._sources = None, []
        return bool(torch.equal(summary(self._copies[:-1]), self._copies[-1]))
