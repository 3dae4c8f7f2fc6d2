"""The user's objects: whether they can be rescued, and their state as of the last complete step."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .. import ArgumentError
from ._errors import CheckpointError, describe

# Known by name, since to import them is slow, and not every installation has them.
_SHARDED = {
    "FullyShardedDataParallel",
    "FSDPModule",
    "DTensor",
    "ShardedTensor",
    "ZeroRedundancyOptimizer",
    "DeepSpeedEngine",
    "ZeROOptimizer",
}


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class State:
    def __init__(self, objects: Mapping[str, Stateful]) -> None:
        if not isinstance(objects, Mapping):
            raise TypeError(f"state must map names to objects, and not be {type(objects).__name__}")
        if not objects:
            raise ArgumentError("state is empty, so there would be nothing to save")
        for name, value in objects.items():
            if not isinstance(name, str):
                raise TypeError(f"the names in state must be str, not {type(name).__name__}")
            if not all(
                callable(getattr(value, method, None)) for method in ("state_dict", "load_state_dict")
            ):
                raise TypeError(f"state[{name!r}] must have the methods state_dict and load_state_dict")
            if sign := next(_signs_of_sharding(value), None):
                raise ArgumentError(
                    f"state[{name!r}] is sharded ({sign}). A dead rank takes its shard with it, so only "
                    "state that every rank holds whole can be rescued: DDP, but not FSDP or ZeRO"
                )
        self._objects: dict[str, Stateful] = {name: _bare(value) for name, value in objects.items()}
        self._buffer_keys = {name: _saved_buffers(module) for name, module in self._modules()}
        self._buffers: dict[str, dict[str, Any]] = {}
        self._devices = {tensor.device for tensor in _tensors(self.capture())}

    def await_devices(self) -> None:
        """An accelerator runs behind the program, so work that was merely queued is not yet complete."""
        for device in self._devices:
            getattr(torch, device.type).synchronize(device)

    def mark(self) -> None:
        """Copies the buffers at the end of a step, because the next forward pass changes BatchNorm's."""
        self._buffers = {
            name: {
                key: module.get_buffer(path).detach().clone() for key, path in self._buffer_keys[name].items()
            }
            for name, module in self._modules()
        }

    def live(self) -> dict[str, Any]:
        return {name: value.state_dict() for name, value in self._objects.items()}

    def outline(self) -> dict[str, Any]:
        """The state without the contents of its tensors."""
        return {name: _outline(value) for name, value in self.live().items()}

    def capture(self) -> dict[str, Any]:
        """The state at the last mark. It shares tensors with the objects, so holds until the next update."""
        state = self.live()
        for name, buffers in self._buffers.items():
            state[name].update(buffers)
        return state

    def restore(self, state: dict[str, Any], origin: object) -> None:
        if state.keys() != self._objects.keys():
            raise CheckpointError(f"{origin} holds {sorted(state)}, but the job has {sorted(self._objects)}")
        for name, value in self._objects.items():
            try:
                value.load_state_dict(state[name])
            except Exception as error:
                raise CheckpointError(f"{origin} does not fit state[{name!r}]: {describe(error)}") from error

    def size(self) -> int:
        """Bytes in tensors, which is nearly all of a checkpoint."""
        sizes = {
            tensor.data_ptr(): tensor.nbytes for tensor in _tensors(self.capture()) if not tensor.is_sparse
        }
        return sum(sizes.values())

    def _modules(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._objects.items() if isinstance(value, torch.nn.Module)]


def _bare(value: Any) -> Any:
    """Without the wrappers of DDP and torch.compile, the keys are those of the model itself."""
    if isinstance(value, DistributedDataParallel):
        return _bare(value.module)
    return _bare(value._orig_mod) if type(value).__name__ == "OptimizedModule" else value


def _saved_buffers(module: Any) -> dict[str, str]:
    """Each one's path, by its key in the state. A wrapper such as checkpoint_wrapper makes the two differ."""
    buffers = dict(module.named_buffers(remove_duplicate=False))
    by_memory = {_memory_of(buffer): path for path, buffer in buffers.items() if _memory_of(buffer)}
    paths = {
        key: key if key in buffers else by_memory.get(_memory_of(value))
        for key, value in module.state_dict().items()
    }
    return {key: path for key, path in paths.items() if path}


def _memory_of(value: Any) -> tuple[int, object] | None:
    if isinstance(value, torch.Tensor) and value.layout is torch.strided and value.numel():
        return value.data_ptr(), value.shape
    return None


def _outline(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty(0)
    if isinstance(value, dict):
        outline = copy.copy(value)  # Its class may be what cannot be loaded.
        for key, item in value.items():
            outline[key] = _outline(item)
        return outline
    return type(value)(map(_outline, value)) if type(value) in (list, tuple) else value


def _tensors(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


def _signs_of_sharding(value: Any) -> Iterator[str]:
    parts = [value]
    if isinstance(value, torch.nn.Module):
        parts += [*value.modules(), *value.parameters()]
    elif isinstance(value, torch.optim.Optimizer):
        parts += [parameter for group in value.param_groups for parameter in group["params"]]
    for part in parts:
        yield from (kind.__name__ for kind in type(part).__mro__ if kind.__name__ in _SHARDED)
        if isinstance(part, DistributedDataParallel) and part.process_group.size() < dist.get_world_size():
            yield "DistributedDataParallel over only some of the ranks"
    # Last, because on sharded state this may be a collective.
    for tensor in _tensors(value.state_dict()):
        yield from (kind.__name__ for kind in type(tensor).__mro__ if kind.__name__ in _SHARDED)
