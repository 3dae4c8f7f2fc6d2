"""DGL itself, in the role that the first argument names. A check that fails shows in the exit status."""

import sys

import dgl.distributed
import torch
from dgl.distributed import rpc

import samples

HOST, QUEUE_SIZE, HELLO, STREAM = "127.0.0.1", 1 << 30, 901231, 5000


def fields(message):
    numbers = message.service_id, message.msg_seq, message.client_id, message.server_id, message.group_id
    return *numbers, bytes(message.data)


def send(port):
    rpc.create_sender(QUEUE_SIZE)
    rpc.connect_receiver(HOST, port, 0)
    assert rpc.connect_receiver_finalize(1)
    tensors = [*samples.of_every_type(), torch.tensor([True, False]), torch.tensor(5)]
    rpc.send_rpc_message(rpc.RPCMessage(32452, 2**40, -1, 1, bytearray(b"abc"), tensors, 5), 0)
    for serial in range(STREAM):
        rpc.send_rpc_message(rpc.RPCMessage(1, serial, 0, 0, bytearray(serial), []), 0)
    rpc.finalize_sender()


def receive(port):
    rpc.create_receiver(QUEUE_SIZE)
    rpc.wait_for_senders(HOST, port, 1)
    for _ in ("from PyTorch", "from NumPy"):
        message = rpc.recv_rpc_message()
        assert fields(message) == (32452, 2**40, -1, 1, 5, b"abc")
        samples.assert_same(
            message.tensors, [*samples.of_every_type(), torch.tensor([1, 0]).byte(), torch.empty(0, 3)]
        )
    for serial in range(STREAM):
        assert fields(rpc.recv_rpc_message()) == (1, serial, 0, 0, 0, bytes(serial))
    rpc.finalize_receiver()  # It returns only after a proper end signal.


class State:
    def __init__(self, *state):
        self.state = state

    def __getstate__(self):
        return self.state

    def __setstate__(self, state):
        self.state = state


class HelloResponse(State, rpc.Response):
    pass


class HelloRequest(State, rpc.Request):
    def process_request(self, server_state):
        return HelloResponse(*self.state, rpc.get_rank())


def server(ip_config, server_id, num_servers, num_clients):
    rpc.register_service(HELLO, HelloRequest, HelloResponse)
    state = dgl.distributed.ServerState(None, None, None)
    dgl.distributed.start_server(int(server_id), ip_config, int(num_servers), int(num_clients), state)


class UnknownRequest(State, rpc.Request):
    pass


def check_that_a_refusal_raises():
    rpc.register_service(HELLO + 1, UnknownRequest)
    rpc.send_request(0, UnknownRequest(1))
    try:
        rpc.recv_response()
    except KeyError:
        print("it was refused")


def client(ip_config, num_servers, num_clients, refused=""):
    """DGL takes the exit step as the interpreter exits."""
    rpc.register_service(HELLO, HelloRequest, HelloResponse)
    dgl.distributed.connect_to_server(ip_config, int(num_servers))
    assert rpc.get_num_client() == int(num_clients)
    zeros = torch.zeros(1000, 1000, dtype=torch.int64)
    for server_id in range(rpc.get_num_server()):
        rpc.send_request(server_id, HelloRequest("hello world!", zeros, 2))
        text, tensor, number, answerer = rpc.recv_response().state
        assert (text, number, answerer) == ("hello world!", 2, server_id)
        samples.assert_same([tensor], [zeros])
    responses = rpc.remote_call([(0, HelloRequest("serial", number)) for number in range(10)])
    assert [each.state[1] for each in responses] == list(range(10))
    if refused:
        check_that_a_refusal_raises()
    rpc.client_barrier()
    print(f"id {rpc.get_rank()} is done")


if __name__ == "__main__":
    {"send": send, "receive": receive, "server": server, "client": client}[sys.argv[1]](*sys.argv[2:])
