"""Marks the time in which a rank waits for the others, so that the controller can name stragglers.

PyTorch's hooks on a process group fire when a collective is issued, not when it is waited for, and a callback
on its future would need the GIL on gloo's threads. So the places that block are bracketed, and only on the
main thread. Nothing is stored in a module or a tensor, so copies and pickles of the model are as before.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist

from . import _ddp
from ._dtensor import is_a, is_dtensor
from ._progress import Progress
from ._state import State


@contextmanager
def marking_waits(state: State, progress: Progress) -> Iterator[None]:
    with ExitStack() as undo:
        if _can_compare_ranks(state):
            # The first is behind torch.distributed's calls and FSDP2. With the second, DDP sends its buffers.
            for owner, name in (dist.Work, "wait"), (dist, "_broadcast_coalesced"):
                original = vars(owner)[name]
                setattr(owner, name, _bracketed(getattr(owner, name), progress))
                undo.callback(setattr, owner, name, original)
            for wrapper in state.model.wrappers:
                _bracket_reduction(wrapper, progress, undo)
        yield


def _can_compare_ranks(state: State) -> bool:
    """Whether all waits can be marked. An unmarked wait counts as work, and could get a healthy rank named.

    An accelerator's collectives do not block the host, and those of tensor parallelism and of compiled
    autograd are waited for in C++. Ranks with different modules, such as a pipeline's, are not meant to be
    equally quick.
    """
    if dist.get_world_size() == 1 or state.on_devices or state.modules_differ:
        return False
    if getattr(torch._dynamo.config, "compiled_autograd", False):
        return False
    return all(map(_is_only_data_parallel, state.model.modules))


def _is_only_data_parallel(module: Any) -> bool:
    """FSDP2 shards a parameter over the last dimension of its mesh, and HSDP replicates it over the first."""
    has_fsdp = any(is_a(each, "FSDPModule") for each in module.modules())
    return all(
        has_fsdp and [placement.is_replicate() for placement in each.placements] in ([False], [True, False])
        for each in module.parameters()
        if is_dtensor(each)
    )


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _never_compiled(function: Callable[..., Any]) -> Any:
    """Inside a compiled function, torch.compile would try to trace whatever PyTorch calls back."""
    return torch.compiler.disable(function)


def _bracketed(wait: Callable[..., Any], progress: Progress) -> Any:
    @functools.wraps(wait)
    def marked(*arguments: Any, **options: Any) -> Any:
        if not (_is_main_thread() and progress.begin_wait()):
            return wait(*arguments, **options)
        try:
            return wait(*arguments, **options)
        finally:
            progress.end_wait()

    return _never_compiled(marked)


def _bracket_reduction(wrapper: Any, progress: Progress, undo: ExitStack) -> None:
    """DDP waits in a callback that it queues in the autograd engine once it has the last gradient.

    Callbacks run in the order in which they were queued. So one that a hook queues before that runs just
    before DDP's, and one that it queues in turn runs just after.
    """
    queue_callback = torch.autograd.Variable._execution_engine.queue_callback
    last_pass = None

    @_never_compiled
    def before_gradient(_: Any) -> None:
        nonlocal last_pass
        this_pass = torch._C._current_graph_task_id()
        if this_pass != last_pass and _is_main_thread():
            last_pass = this_pass
            queue_callback(before_reduction)

    @_never_compiled
    def before_reduction() -> None:
        if progress.begin_wait():
            queue_callback(after_reduction)

    after_reduction = _never_compiled(progress.end_wait)

    # The first parameter usually gets its gradient last, and so in DDP's own pass even if passes are nested.
    trained = [each for each in _ddp.managed(wrapper) if each.requires_grad]
    may_skip_some = wrapper.find_unused_parameters or wrapper.static_graph
    for parameter in trained if may_skip_some else trained[:1]:
        accumulator = torch.autograd.graph.get_gradient_edge(parameter).node
        undo.callback(accumulator.register_prehook(before_gradient).remove)
