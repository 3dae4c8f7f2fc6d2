"""The modules and optimisers in a job's state: their parameters' names, and which ranks hold the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from . import _ddp
from ._dtensor import is_a, is_dtensor, local
from ._tree import fingerprint, tensors_in

Holders = tuple[int, ...]  # In rising order. A tensor that only this rank has needs none.


def is_dense(value: Any) -> bool:
    """Whether this is a tensor that is copied as bytes. Other tensors are pickled with their tree."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return is_dtensor(value)
    return value.layout is torch.strided and not (value.is_quantized or value.is_meta or value.is_nested)


def address(tensor: Any) -> object:
    """Returns a key that matches a state_dict's tensor with its parameter, buffer or optimiser state."""
    return (local(tensor).data_ptr(), tensor.shape) if is_dense(tensor) else id(tensor)


def is_zero(optimizer: Any) -> bool:
    return is_a(optimizer, "ZeroRedundancyOptimizer")


def parts_of(value: Any) -> Iterator[Any]:
    """A module or optimiser itself, or those that another object has as attributes, or in a list or dict."""
    kinds = torch.nn.Module, torch.optim.Optimizer
    for each in [value] if isinstance(value, kinds) else getattr(value, "__dict__", {}).values():
        members = each.values() if type(each) is dict else each if type(each) in (list, tuple) else [each]
        yield from (member for member in members if isinstance(member, kinds))


class Model:
    def __init__(self, objects: Iterable[tuple[str, Any]]) -> None:
        parts = {id(part): (name, part) for name, value in objects for part in parts_of(value)}.values()
        self.optimizers = [part for _, part in parts if isinstance(part, torch.optim.Optimizer)]
        modules = [(name, part) for name, part in parts if isinstance(part, torch.nn.Module)]
        self.wrappers = list(dict.fromkeys(each for _, module in modules for each in _ddp.wrappers(module)))
        self._modules = [(name, _ddp.bare(module)) for name, module in modules]
        self._names: dict[int, str] = {}  # Of the parameters, by their ids.
        self._holders: dict[int, Holders] = {}  # Of those that DDP keeps equal.
        # Those of them that were frozen at the start. DDP may not keep them equal once they are unfrozen.
        self._frozen: list[Any] = []

    @property
    def modules(self) -> list[Any]:
        return [module for _, module in self._modules]

    def prepare(self) -> None:
        """Fixes DDP's buckets, and finds each parameter's name and holders. It is a collective."""
        for wrapper in self.wrappers:
            _ddp.fix_buckets(wrapper)
            if _ddp.keeps_equal(wrapper):
                self._holders.update(dict.fromkeys(map(id, _ddp.managed(wrapper)), _ddp.ranks(wrapper)))
                self._frozen += [each for each in _ddp.managed(wrapper) if not each.requires_grad]
        for index, (name, module) in enumerate(self._modules):
            for path, parameter in module.named_parameters():
                self._names.setdefault(id(parameter), f"{name}.{path}" if index else path)

    def hookable_optimizers(self) -> list[Any]:
        """Leaves out wrappers, such as accelerate's, that skip their base's constructor and take no hooks."""
        return [each for each in self.optimizers if hasattr(each, "_optimizer_step_post_hooks")]

    def notice_unfrozen(self) -> None:
        for parameter in self._frozen:
            if parameter.requires_grad:
                self._holders.pop(id(parameter), None)

    def holders(self, parameter: Any) -> Holders:
        """Returns the ranks that share a parameter and, except under ZeRO, its optimiser state."""
        return self._holders.get(id(parameter), ())

    def parameters_of(self, optimizer: Any) -> dict[str, Any]:
        """By name, in the order of the optimiser's indexes."""
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        return {self._names.get(id(each), f"#{index}"): each for index, each in enumerate(parameters)}

    def trained(self, parts: Iterable[Any]) -> Iterator[tuple[Any, Holders]]:
        """The parameters of modules and the state of optimisers. This calls no `state_dict`."""
        for part in parts:
            if isinstance(part, torch.nn.Module):
                yield from ((each, self.holders(each)) for each in part.parameters())
            else:
                is_shard = is_zero(part)
                for parameter, state in (part.optim if is_shard else part).state.items():
                    holders = () if is_shard else self.holders(parameter)
                    yield from ((each, holders) for each in tensors_in(state))

    def fingerprint(self) -> str:
        """Returns a hash of all parameters and optimiser state."""
        parts = [*(module for _, module in self._modules), *self.optimizers]
        with torch.no_grad():
            return fingerprint(
                None, [local(each).detach() for each, _ in self.trained(parts) if is_dense(each)]
            )

    def shapes(self) -> dict[str, tuple[int, ...]]:
        parameters = (each for _, module in self._modules for each in module.parameters())
        return {self._names[id(each)]: tuple(each.shape) for each in parameters}

    def has_own_parameters(self) -> bool:
        return not all(holders for _, holders in self.trained(module for _, module in self._modules))

    def is_sharded(self) -> bool:
        """Whether the job uses ZeRO, or DDP over only some ranks. The caller checks for DTensors."""
        subgroups = (len(_ddp.ranks(each)) < dist.get_world_size() for each in self.wrappers)
        return any(map(is_zero, self.optimizers)) or any(subgroups)

    def expected_growth(self) -> dict[int, int]:
        """How many tensors like a parameter its optimiser will make in its first step, by the parameter's
        address. It errs on the low side."""
        growth = {}
        for outer in self.optimizers:
            optimizer = outer.optim if is_zero(outer) else outer
            is_adam = is_a(optimizer, "Adam") or is_a(optimizer, "AdamW")
            for group in optimizer.param_groups:
                for parameter in group["params"]:
                    if parameter.requires_grad and parameter not in optimizer.state:
                        growth[local(parameter).data_ptr()] = (
                            2 if is_adam else int(bool(group.get("momentum")))
                        )
        return growth
