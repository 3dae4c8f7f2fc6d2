"""Both ends of a pull from DGL's key-value store. The library splits, sends and gathers the rows."""

from __future__ import annotations

import math
import pickle
from typing import Any

import numpy
import torch
from dgl.distributed import kvstore, rpc

from .._errors import Error
from ._communicator import Communicator
from ._job_node import Placement
from ._message import RPCMessage


def pull(
    communicator: Communicator, request: RPCMessage, place: Placement, ids: Any, owners: Any, policy: Any
) -> Any:
    """`request` has this machine's part of the table as its tensor."""
    (local,) = request.tensors
    ids, owners = _as_ids(ids), _as_ids(owners)
    local_ids = torch.from_numpy(ids.numpy().compress(owners.numpy() == place.machine))
    local_rows = _as_ids(policy.to_local(local_ids)) if len(local_ids) else local_ids
    if len(local_ids) == len(ids):  # This needs no peer, so it also works in a forked child.
        return local.index_select(0, local_rows)
    result = _empty((len(ids), *local.shape[1:]), local)
    try:
        communicator.node.pull(request, place, ids, owners, local_rows, result)
    except Error as error:
        communicator.blame(error)
    return result


def answer_pull(communicator: Communicator, request: Any, store: Any) -> bool:
    """Sends the rows straight from the table. Returns False if the request is for DGL to answer."""
    asked, table = communicator.last_received, store.data_store.get(request.name)
    is_plain = store.pull_handlers.get(request.name) is kvstore.default_pull_handler
    if not (asked and is_plain and request.name in store.part_policy and table.is_contiguous()):
        return False
    rows = store.part_policy[request.name].to_local(request.id_tensor)
    if rows.dim() != 1:
        return False
    state = pickle.dumps(([0], [store.server_id]))
    response = asked._replace(server_id=rpc.get_rank(), data=state, tensors=(table,))
    try:
        communicator.node.send_rows(response, _as_ids(rows), rpc.get_client(asked.client_id, asked.group_id))
    except Error as error:
        communicator.blame(error)
    return True


def _empty(shape: tuple[int, ...], like: Any) -> Any:
    """Allocates through NumPy, which asks for huge pages and so saves a batch thousands of page faults."""
    if not (size := math.prod(shape) * like.element_size()):
        return like.new_empty(shape)
    return torch.from_numpy(numpy.empty(size, numpy.uint8)).view(like.dtype).view(shape)


def _as_ids(tensor: Any) -> Any:
    return tensor.to("cpu", torch.int64).contiguous().view(-1)
