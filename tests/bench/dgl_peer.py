"""One of the two processes that dgl_messages.py times: dgl_peer.py ours|theirs first|second PORT PEER_PORT.

For each line "stream|round-trip data|tensor SIZE COUNT" the first sends, and the second reads every payload
and answers the last message or each one. The first prints the microseconds that a message took.
"""

from __future__ import annotations

import sys
import time
from typing import Any, Callable, NamedTuple

HOST = "127.0.0.1"
QUEUE_SIZE = 20 << 30  # DGL's default.
SERVICE = 1
TRIES = 20


class Link(NamedTuple):
    payload: Callable[[str, int], tuple[Any, list[Any]]]  # Data and tensors, of the types that it likes best.
    send: Callable[[int, Any, list[Any]], object]
    receive: Callable[[], Any]


def ours(port: int, peer_port: int, _first: bool) -> Link:
    import numpy

    from rankcall.dgl import Receiver, RPCMessage, Sender

    sender, receiver = Sender(QUEUE_SIZE), Receiver(QUEUE_SIZE)
    receiver.listen(f"tcp://{HOST}:{port}", 1)
    sender.connect_receiver(f"tcp://{HOST}:{peer_port}", 0)
    if not sender.connect_receiver_finalize(TRIES):
        raise ConnectionError("the other process is not there")
    return Link(
        lambda form, size: (b"x" * size, []) if form == "data" else (b"", [numpy.ones(size // 4, "float32")]),
        lambda serial, data, tensors: sender.send(RPCMessage(SERVICE, serial, 0, 0, data, tensors), 0),
        lambda: receiver.recv_message()[0],  # type: ignore[index]
    )


def theirs(port: int, peer_port: int, first: bool) -> Link:
    import torch
    from dgl.distributed import rpc

    rpc.create_sender(QUEUE_SIZE)
    rpc.create_receiver(QUEUE_SIZE)
    if not first:  # Its wait and its dial both block, so the two processes take them in opposite orders.
        rpc.wait_for_senders(HOST, port, 1)
    rpc.connect_receiver(HOST, peer_port, 0)
    if not rpc.connect_receiver_finalize(TRIES):
        raise ConnectionError("the other process is not there")
    if first:
        rpc.wait_for_senders(HOST, port, 1)
    message, send, receive = rpc.RPCMessage, rpc.send_rpc_message, rpc.recv_rpc_message
    return Link(
        lambda form, size: (
            (bytearray(b"x" * size), []) if form == "data" else (bytearray(), [torch.ones(size // 4)])
        ),
        lambda serial, data, tensors: send(message(SERVICE, serial, 0, 0, data, tensors), 0),
        receive,
    )


def run(link: Link, first: bool, pattern: str, form: str, size: int, count: int) -> float:
    def take() -> None:
        if (len(receive().data) if form == "data" else 4 * receive().tensors[0].shape[0]) != size:
            raise RuntimeError("a payload has the wrong size")

    send, receive = link.send, link.receive
    data, tensors = link.payload(form, size)
    no_data = link.payload("data", 0)
    began = time.perf_counter()
    if pattern == "round-trip":
        for serial in range(count):
            if first:
                send(serial, data, tensors)
                take()
            else:
                take()
                send(serial, data, tensors)
    elif first:
        for serial in range(count):
            send(serial, data, tensors)
        receive()
    else:
        for _ in range(count):
            take()
        send(0, *no_data)
    return (time.perf_counter() - began) / count * 1e6


def main() -> None:
    side, place, port, peer_port = sys.argv[1:]
    first = place == "first"
    link = {"ours": ours, "theirs": theirs}[side](int(port), int(peer_port), first)
    for line in sys.stdin:
        pattern, form, size, count = line.split()
        print(run(link, first, pattern, form, int(size), int(count)), flush=True)


if __name__ == "__main__":
    main()
