"""How dgl.distributed puts a request or a response into an RPC message, and the services that it always has.

Each is a tuple, its state. The tensors in it travel as such, and the rest as a pickle of two lists: their
positions and their values.
"""

from __future__ import annotations

import pickle
from typing import Any

from .. import _arguments, _tensor
from .._errors import ArgumentError
from . import _plain_pickle
from ._errors import PayloadError
from ._message import RPCMessage

State = tuple[Any, ...]

REGISTER, SHUT_DOWN, COUNT_CLIENTS, BARRIER = BUILT_IN = range(22451, 22455)
# Our own service id, for the response to a request that a server could not handle. Its state is the request's
# service id, whether the handler ran, and the cause. DGL's client raises KeyError for an id that it lacks.
FAILURE = -(2**31)
# How long, once the job is over, an end waits for the end signals to be exchanged.
SHUTDOWN_TIMEOUT_SECONDS = 5.0


def own_service(service_id: int) -> int:
    service_id = _arguments.integer("service_id", service_id, FAILURE + 1, 2**31 - 1)
    if service_id in BUILT_IN:
        raise ArgumentError(f"service {service_id} is one of DGL's own")
    return service_id


def encode(state: State, plain: bool = True) -> tuple[bytes, list[Any]]:
    """Returns a message's data and tensors. With `plain` it refuses a state that `decode` would reject."""
    positions, values, tensors = [], [], []
    for position, item in enumerate(state):
        if _tensor.is_tensor(item):
            tensors.append(item)
        else:
            positions.append(position)
            # A NumPy scalar would be pickled as a call.
            values.append(item.item() if _tensor.is_instance(item, "numpy", "generic") else item)
    data = pickle.dumps((positions, values), protocol=4)
    if plain:
        try:
            _plain_pickle.loads(data)
        except PayloadError as cause:
            raise ArgumentError(f"each item of a state must be a tensor or plain data: {cause}") from None
    return data, tensors


def decode(message: RPCMessage) -> State:
    pair = _plain_pickle.loads(bytes(message.data))
    if type(pair) is not tuple or [type(part) for part in pair] != [list, list]:
        raise PayloadError("the data is not a pair of lists")
    positions, values = pair
    places = range(len(values) + len(message.tensors))
    placed = {at: value for at, value in zip(positions, values) if type(at) is int and at in places}
    if not len(placed) == len(positions) == len(values):
        raise PayloadError("the positions in the data do not fit its values")
    tensors = iter(message.tensors)
    return tuple(placed[at] if at in placed else next(tensors) for at in places)
