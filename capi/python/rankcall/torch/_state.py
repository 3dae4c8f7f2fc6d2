"""The user's objects: taking their state apart, and giving it back."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import torch.distributed as dist

from .. import ArgumentError
from . import _ddp, _devices, _random, _schedulers
from ._dtensor import Layouts, is_a, is_dtensor, local
from ._errors import CheckpointError, describe
from ._rank_state import Item, RankState, with_names
from ._tree import fingerprint, mark, rebuild
from ._world import gather


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass
class Capture:
    """The state at one moment. Its tensors are the objects' own, and change with them."""

    trees: dict[str, Any] = field(default_factory=dict)
    items: dict[str, Item] = field(default_factory=dict)
    optimizers: list[str] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Any] = field(default_factory=dict)
    holders: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Of the tensors that are shared.

    def freeze(self) -> None:
        """Copies all that may change before the next update, which leaves only the trained tensors."""
        self.trees = pickle.loads(self.pickled_trees())
        for key, item in self.items.items():
            if not item.trained:
                self.tensors[key] = self.tensors[key].clone()

    def pickled_trees(self) -> bytes:
        try:
            return pickle.dumps(self.trees)
        except Exception as error:
            raise CheckpointError(f"the state cannot be saved: {describe(error)}") from error

    def rank_state(self) -> RankState:
        return RankState(
            self.trees, self.items, self.optimizers, self.extras, lambda key: self.tensors[key].cpu()
        )


class State:
    def __init__(self, objects: Mapping[str, Stateful]) -> None:
        if not isinstance(objects, Mapping):
            raise TypeError(f"state must map names to objects, and not be {type(objects).__name__}")
        if not objects:
            raise ArgumentError("state is empty, so there would be nothing to save")
        for name, value in objects.items():
            if not isinstance(name, str):
                raise TypeError(f"the names in state must be str, not {type(name).__name__}")
            if not all(callable(getattr(value, each, None)) for each in ("state_dict", "load_state_dict")):
                raise TypeError(f"state[{name!r}] must have the methods state_dict and load_state_dict")
        self.objects: dict[str, Any] = {name: _ddp.bare(value) for name, value in objects.items()}
        self._wrappers = list(
            dict.fromkeys(each for value in objects.values() for each in _ddp.wrappers(value))
        )
        self.layouts = Layouts()
        self._names: dict[int, str] = {}  # Of the parameters, by their ids.
        self._holders: dict[int, tuple[int, ...]] = {}  # Of those that DDP keeps equal.
        self._unequal: set[str] = (
            set()
        )  # The keys of tensors that should be equal on their holders, and are not.
        self._stored = 0  # How many captures have been made to be stored.
        self.devices: list[Any] = []

    def survey(self) -> None:
        """Learns how the job is laid out. It is a collective."""
        self.rank = dist.get_rank()
        for wrapper in self._wrappers:
            _ddp.fix_buckets(wrapper)
            if _ddp.keeps_equal(wrapper):
                self._holders.update(dict.fromkeys(map(id, _ddp.managed(wrapper)), _ddp.ranks(wrapper)))
        for index, (name, module) in enumerate(self.of_kind(torch.nn.Module)):
            for path, parameter in module.named_parameters():
                self._names.setdefault(id(parameter), f"{name}.{path}" if index else path)
        facts = gather(self._local_facts)
        shapes = {each[0] for each in facts}
        # Sharded state is written as a torch.distributed.checkpoint. The rest fits one file.
        self.sharded = len(shapes) > 1 or any(each[1] for each in facts)
        self.has_own_parameters = len(facts) > 1 and any(each[2] for each in facts)
        self.on_devices = any(each[3] for each in facts)

    def _local_facts(self) -> tuple[str, bool, bool, bool]:
        capture = self.capture()
        on_devices = (each.device for each in capture.tensors.values() if not _devices.is_on_host(each))
        self.devices = list(dict.fromkeys(on_devices))
        modules = [name for name, _ in self.of_kind(torch.nn.Module)]
        parameters = {
            key: item.whole
            for key, item in capture.items.items()
            if item.trained and key.split(".")[0] in modules
        }
        sharded = (
            bool(self.layouts)
            or any(is_a(each, "ZeroRedundancyOptimizer") for each in self.objects.values())
            or any(len(_ddp.ranks(each)) < dist.get_world_size() for each in self._wrappers)
        )
        own = any(key not in capture.holders for key in parameters)
        return fingerprint([sorted(self.objects), parameters], []), sharded, own, bool(self.devices)

    def of_kind(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self.objects.items() if isinstance(value, kind)]

    def parameters_of(self, optimizer: Any) -> dict[str, Any]:
        """By name, in the order of the optimiser's indexes."""
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        return {self._names.get(id(each), f"#{index}"): each for index, each in enumerate(parameters)}

    def expected_growth(self) -> dict[int, int]:
        """How many tensors like a parameter its optimiser will make in its first step, by the parameter's
        address. It errs on the low side."""
        growth = {}
        for _, outer in self.of_kind(torch.optim.Optimizer):
            optimizer = getattr(outer, "optim", outer)
            for group in optimizer.param_groups:
                count = (
                    2
                    if is_a(optimizer, "Adam") or is_a(optimizer, "AdamW")
                    else int(bool(group.get("momentum")))
                )
                fresh = (
                    each for each in group["params"] if each.requires_grad and each not in optimizer.state
                )
                growth.update({local(each).data_ptr(): count for each in fresh})
        return growth

    def capture(self, names: list[str] | None = None) -> Capture:
        """Calls `state_dict`, which may be a collective, on all objects or on some."""
        capture = Capture()
        with torch.no_grad():
            for name in self.objects if names is None else names:
                value = self.objects[name]
                if isinstance(value, torch.nn.Module):
                    self._add_module(capture, name, value)
                elif isinstance(value, torch.optim.Optimizer):
                    self._add_optimizer(capture, name, value)
                else:
                    self._add(capture, name, _schedulers.state_dict(value), {})
        capture.extras["random"] = _random.capture(self.devices)
        return capture

    def capture_to_store(self) -> Capture:
        """As `capture`, on all ranks. Now and then it checks that what should be shared is.

        The holders of a shared tensor each store a part of it, so if theirs differed, all would get a mix.
        That happens, for one, to a replicated bias under tensor parallelism when dropout differs by rank. A
        warm-up may put that off, so DTensors are compared again whenever the count of captures has doubled.
        """
        capture = self.capture()
        self._stored += 1
        if self._stored.bit_count() > 1 or (self._stored > 1 and not self.sharded):
            return capture
        own = {
            (key, ranks[0]): fingerprint(None, [capture.tensors[key]])
            for key, ranks in capture.holders.items()
        }
        everyone = gather(lambda: own)
        unequal = {
            key
            for other in everyone
            for (key, first), value in other.items()
            if everyone[first].get((key, first)) != value
        }
        self._unequal |= unequal
        return self.capture() if unequal else capture

    def _add_module(self, capture: Capture, name: str, module: Any) -> None:
        tree = module.state_dict()
        buffers = {_address(each) for each in module.buffers()}
        shared = {
            _address(each): self._holders[id(each)]
            for each in module.parameters()
            if id(each) in self._holders
        }
        trained = {
            id(value): shared.get(_address(value), ())
            for key, value in (tree.items() if isinstance(tree, dict) else ())
            if isinstance(value, torch.Tensor)
            and _address(value) not in buffers
            and "_extra_state" not in str(key)
        }
        self._add(capture, name, tree, trained)

    def _add_optimizer(self, capture: Capture, name: str, optimizer: Any) -> None:
        parameters = self.parameters_of(optimizer)
        is_zero = is_a(optimizer, "ZeroRedundancyOptimizer")
        tree = _shard_of_zero(optimizer, list(parameters.values())) if is_zero else optimizer.state_dict()
        if not _has_the_usual_form(tree, len(parameters)):
            self._add(capture, name, tree, {id(each): () for each in _tensors(tree)})
            return
        tree = with_names(tree, list(parameters))
        trained = {
            id(each): () if is_zero else self._holders.get(id(parameters[parameter]), ())
            for parameter, state in tree["state"].items()
            for each in _tensors(state)
        }
        capture.optimizers.append(name)
        self._add(capture, name, tree, trained)

    def _add(self, capture: Capture, name: str, tree: Any, trained: dict[int, tuple[int, ...]]) -> None:
        """`trained` has the holders, if there are others, of each trained tensor, by its id."""

        def take(key: str, value: Any) -> Any:
            if not _is_dense(value):
                return value
            while key in capture.items:
                key += "'"
            part, holders = local(value).detach(), trained.get(id(value), ())
            layout, offset, group = "", (0,) * value.ndim, holders[0] if holders else self.rank
            if is_dtensor(value):
                layout, offset, group, holders = self.layouts.place(value)
            if key in self._unequal:
                holders, group = (), self.rank
            capture.items[key] = Item(
                str(part.dtype).removeprefix("torch."), tuple(part.shape), tuple(value.shape), offset,
                group, holders[0] if holders else self.rank, layout, id(value) in trained,
            )  # fmt: skip
            capture.tensors[key] = part
            if len(holders) > 1:
                capture.holders[key] = holders
            return mark(key)

        capture.trees[name] = rebuild(tree, name, take)

    def load(self, state_dicts: dict[str, Any], origin: object) -> None:
        if state_dicts.keys() != self.objects.keys():
            raise CheckpointError(
                f"{origin} holds {sorted(state_dicts)}, but the job has {sorted(self.objects)}"
            )
        for name, value in self.objects.items():
            try:
                _schedulers.load_state_dict(value, state_dicts[name])
            except Exception as error:
                raise CheckpointError(f"{origin} does not fit state[{name!r}]: {describe(error)}") from error


def _is_dense(value: Any) -> bool:
    """Any other tensor stays in its tree, and is pickled."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return is_dtensor(value)
    return value.layout is torch.strided and not (value.is_quantized or value.is_meta or value.is_nested)


def _address(tensor: Any) -> object:
    """What a state_dict's tensor has in common with the parameter or buffer that it is."""
    return (local(tensor).data_ptr(), tensor.shape) if _is_dense(tensor) else id(tensor)


def _tensors(tree: Any) -> Iterator[Any]:
    if isinstance(tree, torch.Tensor):
        yield tree
    elif isinstance(tree, (dict, list, tuple)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _tensors(item)


def _has_the_usual_form(tree: Any, parameters: int) -> bool:
    try:
        indexes = [index for group in tree["param_groups"] for index in group["params"]]
        return indexes == list(range(parameters)) and set(tree["state"]) <= set(indexes)
    except (KeyError, TypeError):
        return False


def _shard_of_zero(optimizer: Any, parameters: list[Any]) -> Any:
    """ZeRO's own `state_dict` first wants all shards on one rank. It loads one that has only this rank's."""
    shard = optimizer.optim.state
    state = {index: shard[each] for index, each in enumerate(parameters) if each in shard}
    return {**torch.optim.Optimizer.state_dict(optimizer), "state": state}
