"""What DistributedDataParallel keeps equal, and its first pass."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def bare(value: Any) -> Any:
    """Removes the wrappers of DDP and torch.compile, so that the keys are those of the model itself."""
    if isinstance(value, DistributedDataParallel):
        return bare(value.module)
    return bare(value._orig_mod) if type(value).__name__ == "OptimizedModule" else value


def wrappers(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, DistributedDataParallel)]


def ranks(wrapper: Any) -> tuple[int, ...]:
    return tuple(sorted(dist.get_process_group_ranks(wrapper.process_group)))


def managed(wrapper: Any) -> list[Any]:
    return [
        each for name, each in wrapper.module.named_parameters() if name not in wrapper.parameters_to_ignore
    ]


def keeps_equal(wrapper: Any) -> bool:
    """Whether DDP keeps the replicas equal. It does with PyTorch's own hooks, except that of local SGD."""
    modules = (getattr(hook, "__module__", "") for hook, _ in wrapper._comm_hooks)
    return all(each.startswith("torch.") and "localSGD" not in each for each in modules)


def fix_buckets(wrapper: Any) -> None:
    """Gives DDP its final buckets. It is a collective.

    DDP chooses them from the order of its first pass, and they decide in which order gradients are summed.
    Without this, the first step after a resume would differ in its last bits from the same step of a job that
    had run on.
    """
    trained = [each for each in managed(wrapper) if each.requires_grad]
    if wrapper._has_rebuilt_buckets or (wrapper.find_unused_parameters and not wrapper.static_graph):
        return
    if wrapper.reducer._rebuild_buckets():  # The program has made a pass already.
        wrapper._has_rebuilt_buckets = True
        return
    observed = wrapper.static_graph or wrapper._comm_hooks or not wrapper.require_backward_grad_sync
    if (
        observed
        or len(trained) != wrapper._get_ddp_logging_data()["num_parameter_tensors"]
        or any(
            each.grad is not None or each._backward_hooks or each._post_accumulate_grad_hooks
            for each in trained
        )
        or any(getattr(module, "sparse", False) for module in wrapper.modules())
    ):
        # A dummy backward pass would have side effects here. The parameters' own order needs no pass, but
        # gives less overlap of communication with computation.
        wrapper.reducer._push_all_rebuilt_params()
    else:
        wrapper.reducer.prepare_for_backward([])
        for parameter in reversed(trained):
            parameter.backward(parameter.new_zeros(()).expand_as(parameter))
        for parameter in trained:
            parameter.grad = None
    wrapper._has_rebuilt_buckets = wrapper.reducer._rebuild_buckets()
