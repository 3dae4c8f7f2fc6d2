"""Makes a process group that also works after torchrun has restarted the ranks.

torchrun keeps its store across restarts, and in it the addresses of the ranks that it ended. A new rank that
reads one before it is overwritten fails to connect.
"""

from __future__ import annotations

import secrets
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .. import Timeout

_WITHOUT_STORE = ("mpi", "fake")


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    *further: Any,
    **options: Any,
) -> None:
    """As `torch.distributed.init_process_group`, with fresh keys in the store for each attempt."""
    # PyTorch refuses these with its own words, and before it waits for any rank.
    is_mistake = (
        dist.is_initialized()
        or not isinstance(timeout, (timedelta, type(None)))
        or (store is not None and (init_method is not None or not 0 <= rank < world_size))
    )
    if not is_mistake and str(backend).lower() not in _WITHOUT_STORE:
        limit = dist.constants.default_pg_timeout if timeout is None else timeout
        if store is None:
            # torch_npu replaces this name, and not `dist.rendezvous`, so it is looked up at each call.
            meeting = dist.distributed_c10d.rendezvous(
                init_method or "env://", rank, world_size, timeout=limit
            )
            store, rank, world_size = next(meeting)
            store.set_timeout(limit)
        store, init_method = dist.PrefixStore(agree_on_prefix(store, rank, world_size, limit), store), None
    dist.init_process_group(backend, init_method, timeout, world_size, rank, store, *further, **options)


def agree_on_prefix(store: Any, rank: int, world_size: int, timeout: timedelta) -> str:
    """Each rank asks under a random name, so no old answer can reach it. The restart count would not do as a
    prefix, because each launcher keeps its own."""
    name = f"rankcall/{secrets.token_hex(8)}"
    if rank != 0:
        store.set(f"rankcall/asking/{rank}", name)
        prefix: str = store.get(f"{name}/answer").decode()
        store.add(f"{prefix}/heard/{rank}", 1)
        return prefix
    deadline = time.monotonic() + timeout.total_seconds()
    unheard = list(range(1, world_size))
    # Adding 0 reads a key without waiting for it. torch_npu's store has no `check`.
    while unheard := [other for other in unheard if not store.add(f"{name}/heard/{other}", 0)]:
        if time.monotonic() > deadline:
            raise Timeout(f"rank {unheard[0]} did not call init_process_group in {timeout}")
        for other in unheard:  # Again and again, since the question may be an earlier attempt's.
            store.set(f"{store.get(f'rankcall/asking/{other}').decode()}/answer", name)
        time.sleep(0.01)
    return name
