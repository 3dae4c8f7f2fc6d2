"""The user's objects: taking their state apart, and giving it back."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import torch
import torch.distributed as dist

from .. import ArgumentError
from . import _ddp, _devices, _random, _schedulers
from ._dtensor import Layouts, Place, is_dtensor
from ._errors import CheckpointError, describe
from ._model import Holders, Model, address, is_dense, is_zero, parts_of
from ._rank_state import Item, RankState, with_names
from ._tree import fingerprint, mark, marks, rebuild, tensors_in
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

    def frozen(self, names: list[str] | None = None) -> Capture:
        """Copies all objects or some. It shares the trained tensors, so is valid until the next update."""
        trees = pickle.loads(self.pickled_trees())
        tensors = {}
        for name in trees if names is None else names:
            for key in marks(trees[name]):
                tensors[key] = self.tensors[key] if self.items[key].trained else self.tensors[key].clone()
        return replace(self, trees=trees, tensors=tensors)

    def pickled_trees(self) -> bytes:
        try:
            return pickle.dumps(self.trees)
        except Exception as error:
            raise CheckpointError(f"the state cannot be saved: {describe(error)}") from error

    def rank_state(self) -> RankState:
        return RankState(
            self.trees, self.items, self.optimizers, self.extras, lambda key: self.tensors[key].cpu()
        )


class _Facts(NamedTuple):
    shapes: str
    sharded: bool
    own_parameters: bool
    on_devices: bool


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
        self.model = Model(objects.items())
        kinds = torch.nn.Module, torch.optim.Optimizer
        self.others = [name for name, value in self.objects.items() if not isinstance(value, kinds)]
        # The modules and optimisers whose state the other objects may pass on.
        self._parts = {
            name: []
            if _schedulers.steers_optimizer(self.objects[name])
            else list(parts_of(self.objects[name]))
            for name in self.others
        }
        self.layouts = Layouts()
        # The shapes of tensors that differ among their holders.
        self._unequal: frozenset[tuple[int, ...]] = frozenset()
        self._stored = 0  # How many captures have been made to be stored.
        self.devices: list[Any] = []

    def survey(self) -> None:
        """Learns how the job is laid out. It is a collective."""
        self.rank = dist.get_rank()
        self.model.prepare()
        facts = gather(self._own_facts)
        self.modules_differ = any(each.shapes != facts[0].shapes for each in facts)
        # Sharded state is written as a torch.distributed.checkpoint. The rest fits one file.
        self.sharded = self.modules_differ or any(each.sharded for each in facts)
        self.has_own_parameters = len(facts) > 1 and any(each.own_parameters for each in facts)
        self.on_devices = any(each.on_devices for each in facts)

    def _own_facts(self) -> _Facts:
        tensors = self.capture().tensors.values()
        self.devices = list(dict.fromkeys(each.device for each in tensors if not _devices.is_on_host(each)))
        return _Facts(
            shapes=fingerprint([sorted(self.objects), self.model.shapes()], []),
            sharded=bool(self.layouts) or self.model.is_sharded(),
            own_parameters=self.model.has_own_parameters(),
            on_devices=bool(self.devices),
        )

    def capture(self, names: list[str] | None = None) -> Capture:
        """Calls `state_dict`, which may be a collective, on all objects or on some."""
        capture = Capture()
        self.model.notice_unfrozen()
        with torch.no_grad():
            for name in self.objects if names is None else names:
                value = self.objects[name]
                if isinstance(value, torch.nn.Module):
                    self._add_module(capture, name, value)
                elif isinstance(value, torch.optim.Optimizer):
                    self._add_optimizer(capture, name, value)
                else:
                    self._add_other(capture, name, value)
        return capture

    def capture_to_store(self, *, is_written: bool) -> Capture:
        """As `capture`, on all ranks and with the random states, which nothing but a resume needs."""
        capture = self.capture()
        self._stored += 1
        is_compared = is_written or self._stored == 1 or (self.sharded and self._stored.bit_count() == 1)
        if is_compared and self._find_unequal(capture):
            capture = self.capture()
        capture.extras["random"] = _random.capture(self.devices)
        return capture

    def _find_unequal(self, capture: Capture) -> bool:
        """Checks that what should be shared is, and returns whether some is not. It is a collective.

        The holders of a shared tensor each store a part of it, so if theirs differed, all would get a mix.
        That happens, for one, to a replicated bias under tensor parallelism when dropout differs by rank. A
        warm-up may put that off, so sharded state is compared again whenever the count of captures has
        doubled. If a tensor differs, all of its shape are taken to, its parameter among them.
        """
        own = {
            (key, ranks[0], capture.items[key].whole): fingerprint(None, [capture.tensors[key]])
            for key, ranks in capture.holders.items()
        }
        everyone = gather(lambda: own)
        unequal = {
            shape
            for other in everyone
            for (key, first, shape), value in other.items()
            if everyone[first].get((key, first, shape)) != value
        }
        self._unequal |= unequal
        return bool(unequal)

    def _add_module(self, capture: Capture, name: str, module: Any) -> None:
        tree = module.state_dict()
        buffers = {address(each) for each in module.buffers()}
        holders = {address(each): ranks for each, ranks in self.model.trained([module]) if ranks}
        # A hook may return copies of the parameters, so any tensor that is neither a buffer nor extra state
        # counts as a parameter.
        trained = {
            id(value): holders.get(where, ())
            for key, value in (tree.items() if isinstance(tree, dict) else ())
            if isinstance(value, torch.Tensor)
            and (where := address(value)) not in buffers
            and "_extra_state" not in str(key)
        }
        self._add(capture, name, tree, trained)

    def _add_other(self, capture: Capture, name: str, value: Any) -> None:
        tree = _schedulers.state_dict(value)
        known = {address(each): ranks for each, ranks in self.model.trained(self._parts[name])}
        tensors = tensors_in(tree) if known else ()
        self._add(
            capture,
            name,
            tree,
            {id(each): known[address(each)] for each in tensors if address(each) in known},
        )

    def _add_optimizer(self, capture: Capture, name: str, optimizer: Any) -> None:
        parameters = self.model.parameters_of(optimizer)
        is_shard = is_zero(optimizer)
        tree = _shard_of_zero(optimizer, list(parameters.values())) if is_shard else optimizer.state_dict()
        if not _has_the_usual_form(tree, len(parameters)):
            self._add(capture, name, tree, {id(each): () for each in tensors_in(tree)})
            return
        tree = with_names(tree, list(parameters))
        trained = {
            id(each): () if is_shard else self.model.holders(parameters[parameter])
            for parameter, state in tree["state"].items()
            for each in tensors_in(state)
        }
        capture.optimizers.append(name)
        self._add(capture, name, tree, trained)

    def _add(self, capture: Capture, name: str, tree: Any, trained: dict[int, tuple[int, ...]]) -> None:
        """`trained` has the holders, if there are others, of each trained tensor, by its id."""

        def take(key: str, value: Any) -> Any:
            if not is_dense(value):
                return value
            while key in capture.items:
                key += "'"
            if is_dtensor(value):
                part, place = value.to_local().detach(), self.layouts.place(value)
            else:
                part, place = value.detach(), None
            capture.items[key], holders = _item(
                part.dtype, part.shape, value.shape, place, trained.get(id(value)), self.rank, self._unequal
            )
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


@functools.lru_cache(maxsize=4096)
def _item(
    dtype: Any,
    shape: tuple[int, ...],
    whole: tuple[int, ...],
    place: Place | None,
    holders: Holders | None,
    rank: int,
    unequal: frozenset[tuple[int, ...]],
) -> tuple[Item, Holders]:
    """Describes a tensor, and says who shares it. Every step asks the same, so the answers are kept.

    Only a DTensor has a `place`, and only a trained tensor has `holders`.
    """
    layout, offset, group, shared = place or (
        "",
        (0,) * len(whole),
        holders[0] if holders else rank,
        holders or (),
    )
    if len(shared) > 1 and whole in unequal:
        shared, group = (), rank
    name, writer = str(dtype).removeprefix("torch."), shared[0] if shared else rank
    return Item(name, tuple(shape), tuple(whole), offset, group, writer, layout, holders is not None), shared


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
