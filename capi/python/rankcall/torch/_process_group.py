"""Makes a process group that also works after torchrun or a supervisor has restarted the ranks.

torchrun keeps its store across restarts, and in it the addresses of the ranks that it ended. A new rank that
reads one before it is overwritten fails to connect.
"""

from __future__ import annotations

import itertools
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import torch.distributed as dist

from .. import Timeout
from . import _supervision
from ._directory import pauses

_WITHOUT_STORE = ("mpi", "fake")
STORE_TIMEOUT = 2.0

_groups_made = itertools.count()
_wrapped: Callable[..., None] | None = None  # PyTorch's function, if ours has taken its name.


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
    # These mistakes go straight to PyTorch, which reports them before it waits for any rank.
    is_mistake = (
        dist.is_initialized()
        or not isinstance(timeout, (timedelta, type(None)))
        or (store is not None and (init_method is not None or not 0 <= rank < world_size))
    )
    if not is_mistake and str(backend).lower() not in _WITHOUT_STORE:
        limit = dist.constants.default_pg_timeout if timeout is None else timeout
        supervision = _supervision.current
        supervision.check_environment()
        if store is None:
            if supervision.attempt:
                _await_store(init_method or "env://", rank)
            # torch_npu replaces this name, and not `dist.rendezvous`, so it is looked up at each call.
            meeting = dist.distributed_c10d.rendezvous(
                init_method or "env://", rank, world_size, timeout=limit
            )
            store, rank, world_size = next(meeting)
            store.set_timeout(limit)
        if supervision.attempt and (entry := supervision.guards.last):
            prefix = f"rankcall/{entry.token}/{supervision.attempt}/{next(_groups_made)}"
        else:
            prefix = agree_on_prefix(store, rank, world_size, limit)
        store, init_method = dist.PrefixStore(prefix, store), None
    plain = _wrapped or dist.init_process_group
    plain(backend, init_method, timeout, world_size, rank, store, *further, **options)


def replace_pytorchs() -> None:
    """Gives a supervised script our function under all of PyTorch's names for its own."""
    global _wrapped
    _wrapped = dist.init_process_group
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.distributed") and vars(module).get("init_process_group") is _wrapped:
            vars(module)["init_process_group"] = init_process_group


def _await_store(url: str, rank: int) -> None:
    """Waits briefly until rank 0's store listens. If PyTorch found it not yet listening, it would pause for
    half a second before it tried again."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return
    with suppress(KeyError, ValueError):  # PyTorch says what is wrong.
        parts = urlsplit(url)
        if parts.scheme not in ("env", "tcp") or (rank if rank >= 0 else int(os.environ["RANK"])) == 0:
            return
        address = (
            (parts.hostname, parts.port or 0)
            if parts.scheme == "tcp"
            else (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        )
        for _ in pauses(STORE_TIMEOUT):
            with suppress(OSError), socket.create_connection(address, STORE_TIMEOUT):
                return


def agree_on_prefix(store: Any, rank: int, world_size: int, timeout: timedelta) -> str:
    """Returns a prefix for the store's keys that is new for this attempt, and the same on all ranks.

    Each rank asks rank 0 under a random name, so no answer from an earlier attempt can reach it. The restart
    count would not do as a prefix, because each launcher keeps its own.
    """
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
        # Answer in every round, since the name that was read may be an earlier attempt's.
        for other in unheard:
            store.set(f"{store.get(f'rankcall/asking/{other}').decode()}/answer", name)
        time.sleep(0.01)
    return name
