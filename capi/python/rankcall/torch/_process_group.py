"""Makes a process group that also works after torchrun has restarted the ranks.

torchrun keeps its store across restarts, and in it the addresses of the ranks that it ended. A new rank that
reads one before it is overwritten fails to connect.
"""

from __future__ import annotations

import secrets
import time
from typing import Any

import torch.distributed as dist

from .. import Timeout


def init_process_group(backend: str | None = None, **options: Any) -> None:
    """As `torch.distributed.init_process_group` from the environment, with fresh keys for each attempt."""
    timeout = options.get("timeout") or dist.constants.default_pg_timeout
    store, rank, world_size = next(dist.rendezvous("env://", timeout=timeout))
    fresh = dist.PrefixStore(agree_on_prefix(store, rank, world_size), store)
    dist.init_process_group(backend, store=fresh, rank=rank, world_size=world_size, **options)


def agree_on_prefix(store: Any, rank: int, world_size: int) -> str:
    """Each rank asks under a random name, so no old answer can reach it. The restart count would not do as a
    prefix, because each launcher keeps its own."""
    name = f"rankcall/{secrets.token_hex(8)}"
    if rank != 0:
        store.set(f"rankcall/asking/{rank}", name)
        prefix: str = store.get(f"{name}/answer").decode()
        store.set(f"{prefix}/heard/{rank}", "")
        return prefix
    deadline = time.monotonic() + store.timeout.total_seconds()
    unheard = list(range(1, world_size))
    while unheard := [other for other in unheard if not store.check([f"{name}/heard/{other}"])]:
        if time.monotonic() > deadline:
            raise Timeout(f"rank {unheard[0]} did not call init_process_group in {store.timeout}")
        for other in unheard:  # Again and again, since the question may be an earlier attempt's.
            store.set(f"{store.get(f'rankcall/asking/{other}').decode()}/answer", name)
        time.sleep(0.01)
    return name
