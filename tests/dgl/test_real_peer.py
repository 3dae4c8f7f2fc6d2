"""Our ends against DGL's."""

import re

import numpy
import pytest
import torch

import rankcall
import samples
from rankcall import dgl
from rankcall.dgl import RPCMessage
from support import in_background

HELLO, STREAM = 901231, 5000
WAIT_LIMIT = 120  # DGL takes long to import, and pauses for seconds at a time.


def succeeds(process):
    output, errors = (text.decode() for text in process.communicate(timeout=WAIT_LIMIT))
    assert process.returncode == 0 and "Traceback" not in errors, output + errors
    return output


def to_torch(tensor):
    if isinstance(tensor, numpy.ndarray):
        return torch.from_numpy(tensor)
    return torch.frombuffer(tensor.data, dtype=getattr(torch, tensor.dtype)).reshape(tensor.shape)


def from_torch(tensor):
    if tensor.dtype == torch.bfloat16:
        return dgl.Tensor(tensor.view(torch.int16).numpy(), tensor.shape, "bfloat16")
    return tensor.numpy()


def test_dgl_sends_every_type(network, real):
    receiver = network.receiver()
    succeeds(real("send", receiver.address.rpartition(":")[2]))
    message = receiver.recv_message_from(0, WAIT_LIMIT)
    assert message._replace(tensors=()) == (32452, 2**40, -1, 1, b"abc", (), 5)
    extras = [torch.tensor([1, 0], dtype=torch.uint8), torch.tensor(5)]
    samples.assert_same(list(map(to_torch, message.tensors)), samples.of_every_type() + extras)
    for serial in range(STREAM):
        assert receiver.recv_message_from(0, WAIT_LIMIT) == RPCMessage(1, serial, data=bytes(serial))
    with pytest.raises(dgl.QueueClosed):
        receiver.recv(WAIT_LIMIT)


def test_dgl_receives_every_type(network, real):
    peer = real("receive", port := network.ports()[0])
    with dgl.Sender() as sender:
        sender.connect_receiver(f"tcp://127.0.0.1:{port}", 0)
        assert sender.connect_receiver_finalize(1000, WAIT_LIMIT), succeeds(peer)
        tensors = [*samples.of_every_type(), torch.tensor([True, False]), torch.empty(0, 3)]
        for form in (tensors, list(map(from_torch, tensors))):
            sender.send(RPCMessage(32452, 2**40, -1, 1, b"abc", form, 5), 0)
        for serial in range(STREAM):
            sender.send(RPCMessage(1, serial, data=bytes(serial)), 0)
    succeeds(peer)


def our_server(network, ip_config, server_id, num_servers, num_clients):
    server = network.keep(dgl.Server(server_id, ip_config, num_servers, num_clients))
    server.on(HELLO)(lambda *state: (*state, server_id))
    return in_background(server.serve, WAIT_LIMIT)


def our_client(ip_config, num_servers, num_clients):
    with dgl.Client(ip_config, num_servers, timeout=WAIT_LIMIT) as client:
        assert client.num_clients == num_clients
        zeros = numpy.zeros((1000, 1000), "int64")
        for server_id in range(client.server_count):
            text, tensor, *rest = client.call(server_id, HELLO, "hello world!", zeros, 2, timeout=WAIT_LIMIT)
            assert (text, rest) == ("hello world!", [2, server_id])
            numpy.testing.assert_array_equal(tensor, zeros, strict=True)
        client.barrier(WAIT_LIMIT)
    return client.client_id


@pytest.mark.parametrize(
    "servers, clients",
    [
        (["ours"], ["real"]),
        (["real"], ["ours"]),
        (["ours", "real"], ["real", "ours", "real"]),
        (["real", "ours"], ["ours", "real", "ours"]),
    ],
    ids="+".join,
)
def test_handshake_service_barrier_and_exit(network, real, tmp_path, servers, clients):
    (ip_config := tmp_path / "ip_config.txt").write_text(f"127.0.0.1 {network.ports(len(servers))[0]}\n")
    sizes = len(servers), len(clients)
    serving = [
        our_server(network, ip_config, id, *sizes)
        if whose == "ours"
        else in_background(succeeds, real("server", ip_config, id, *sizes))
        for id, whose in enumerate(servers)
    ]
    ours = [in_background(our_client, ip_config, *sizes) for whose in clients if whose == "ours"]
    theirs = [real("client", ip_config, *sizes) for whose in clients if whose == "real"]

    ids = [int(re.search(r"id (\d+) is done", succeeds(each))[1]) for each in theirs]
    assert sorted(ids + [each.result(WAIT_LIMIT) for each in ours]) == list(range(len(clients)))
    for each in serving:
        each.result(WAIT_LIMIT)


def test_dgls_client_raises_when_our_server_refuses_its_request(network, real, tmp_path):
    (ip_config := tmp_path / "ip_config.txt").write_text(f"127.0.0.1 {network.ports()[0]}\n")
    serving = our_server(network, ip_config, 0, 1, 1)
    assert "it was refused" in succeeds(real("client", ip_config, 1, 1, "refused"))
    serving.result(WAIT_LIMIT)


def test_pytorch_tensors_in_any_layout(network):
    sender, receiver = network.pair()
    whole = torch.arange(24.0, requires_grad=True).reshape(4, 6)
    negated = torch.tensor([1 + 2j]).conj().imag  # Its memory holds 2, and a flag the sign.
    tensors = [whole.T, whole[1:], whole[0].expand(2, 6), whole.bfloat16()[:, ::2], whole[1, 1], negated]
    sender.send(RPCMessage(1, tensors=tensors), 0)
    samples.assert_same(list(map(to_torch, receiver.recv_message_from(0, WAIT_LIMIT).tensors)), tensors)
    for refused in (whole.to("meta"), whole.to_sparse(), torch.tensor([1j])):
        with pytest.raises(rankcall.ArgumentError):
            sender.send(RPCMessage(1, tensors=[refused]), 0)
