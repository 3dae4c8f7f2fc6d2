"""DGL's sender and receiver."""

import array
import collections
import concurrent.futures
import pickle
import select
import socket
import struct

import pytest

import rankcall
from dgl_support import ANY_PORT, STUCK_SIZE, frame
from rankcall import dgl
from rankcall.dgl import Receiver, RPCMessage, Sender, Tensor
from support import WAIT_LIMIT, in_background, until

CAPTURED_START = "c47e0000 1700000000000000 00000000 01000000 0300000000000000 616263"
CAPTURED = [
    ([], ["0000000000000000 05000000 00000000"]),
    (
        [Tensor(array.array("f", range(1, 7)), [2, 3], "float32")],
        [
            "0100000000000000 02000000 02200100 0200000000000000 0300000000000000 00 05000000 01000000",
            "0000803f 00000040 00004040 00008040 0000a040 0000c040",
        ],
    ),
    (
        [array.array("q"), array.array("q", [7, 8])],
        [
            "0200000000000000 01000000 00400100 0000000000000000 00"
            "01000000 00400100 0200000000000000 00 05000000 01000000",
            "0700000000000000 0800000000000000",
        ],
    ),
]


@pytest.mark.parametrize("tensors, frames", CAPTURED)
def test_frames_are_those_captured_from_dgl(network, tensors, frames):
    sender, receiver = network.pair()
    sender.send(RPCMessage(32452, 23, 0, 1, b"abc", tensors, group_id=5), 0)
    expected = [bytes.fromhex(each) for each in (CAPTURED_START + frames[0], *frames[1:])]
    assert [receiver.recv_from(0, WAIT_LIMIT) for _ in frames] == expected


def test_three_senders_and_three_receivers_as_in_dgls_own_test(network):
    receivers = [network.receiver(3, queue_size=512000, max_thread_count=2) for _ in range(3)]
    for _ in range(3):
        with network.sender(
            *(each.address for each in receivers), queue_size=512000, max_thread_count=2
        ) as sender:
            assert {sender.send(b"123456789", id) for id in range(3) for _ in range(20)} == {3400}
    for receiver in receivers:
        assert receiver.wait(ANY_PORT, 3, WAIT_LIMIT) is True
        assert {receiver.recv_from(id, WAIT_LIMIT) for id in range(3) for _ in range(10)} == {b"123456789"}
        rest = collections.Counter(receiver.recv(WAIT_LIMIT) for _ in range(30))
        assert rest == {(b"123456789", id): 10 for id in range(3)}
        assert receiver.finalize(WAIT_LIMIT) is True
    assert Sender.net_type == Receiver.net_type == "socket"


@pytest.mark.parametrize(
    "data",
    [b"ace", bytearray(b"ace"), memoryview(b"-ace")[1:], memoryview(b"abcde")[::2], array.array("B", b"ace")],
)
def test_any_buffer_is_bytes(network, data):
    sender, receiver = network.pair()
    sender.send(data, 0)
    sender.send(RPCMessage(1, data=data), 0)
    assert receiver.recv(WAIT_LIMIT) == (b"ace", 0)
    assert receiver.recv_message(WAIT_LIMIT) == (RPCMessage(1, data=b"ace"), 0)


def test_fields_keep_their_extremes(network):
    sender, receiver = network.pair()
    message = RPCMessage(2**31 - 1, -(2**63), -1, -(2**31), b"", (), 7)
    sender.send(message, 0)
    assert receiver.recv_message_from(0, WAIT_LIMIT) == message


@pytest.mark.parametrize("timeout", [0, 0.01, 0.12])
def test_a_receive_that_times_out_gives_none_and_takes_nothing(network, timeout):
    sender, receiver = network.pair()
    assert receiver.recv(timeout) is receiver.recv_from(0, timeout) is None
    assert receiver.recv_message(timeout) is receiver.recv_message_from(0, timeout) is None
    sender.send(b"late", 0)
    assert receiver.recv() == (b"late", 0)


def test_wait_that_times_out_goes_on_listening(network):
    receiver = network.keep(Receiver())
    assert receiver.address == ""
    with pytest.raises(rankcall.Timeout, match="0 of 1 senders"):
        receiver.wait(ANY_PORT, 1, 0.06)
    network.sender(receiver.address.replace("127.0.0.1", "localhost"))
    assert receiver.wait(ANY_PORT, 1, WAIT_LIMIT)


@pytest.mark.parametrize("tries, timeout", [(1, None), (1000, 0.1)])
def test_nobody_to_dial_is_false_and_logged(network, caplog, tries, timeout):
    sender = network.keep(Sender())
    sender.connect_receiver(f"tcp://127.0.0.1:{network.ports()[0]}", 7)
    assert sender.connect_receiver_finalize(tries, timeout) is False
    assert " 7 " in caplog.text


def test_statuses(network):
    def status(data):
        with pytest.raises(dgl.StatusError) as caught:
            sender.send(data, 0)
        return caught.value.status

    sender, receiver = network.pair(queue_size=5)
    assert (sender.send(b"12345", 0), status(b"123456"), status(b"")) == (3400, 3401, 3402)
    sender.finalize()
    assert status(b"1") == 3403
    assert receiver.recv(WAIT_LIMIT) == (b"12345", 0)
    with pytest.raises(dgl.QueueClosed, match="every sender"):
        receiver.recv(WAIT_LIMIT)


def test_full_queue_and_finalize_both_end(network):
    sender, _ = network.stuck_sender()
    with pytest.raises(dgl.QueueFull) as caught:
        sender.send(bytes(STUCK_SIZE), 0, timeout=0.07)
    assert caught.value.status == 3404
    with pytest.raises(rankcall.Timeout, match=r"receivers 0 have yet to take \d+ bytes"):
        sender.finalize(0.07)
    assert sender.closed


def test_an_exception_in_a_with_block_is_not_replaced(network, caplog):
    sender, connection = network.stuck_sender()
    connection.close()
    with pytest.raises(KeyError), sender:
        raise KeyError
    assert sender.closed
    assert "not delivered" in caplog.text


def test_receiver_closes_though_its_sender_has_not_ended(network):
    sender, receiver = network.pair()
    sender.send(b"1", 0)
    receiver.recv(WAIT_LIMIT)
    assert receiver.finalize(0.01) is False
    with pytest.raises(rankcall.ClosedError):
        receiver.recv()
    with pytest.raises(dgl.PeerError, match="receiver 0") as caught:
        until(lambda: not sender.send(b"2", 0))
    assert caught.value.peer == 0


def test_dead_sender_is_named_after_what_it_sent(network):
    receiver = network.receiver(2)
    healthy = network.sender(receiver.address)
    with network.raw_sender(receiver) as dying:
        dying.sendall(frame(b"last words") + frame(b"cut")[:-1])
    assert receiver.recv(WAIT_LIMIT) == (b"last words", 1)
    with pytest.raises(dgl.PeerError, match=r"sender 1 .* cut") as caught:
        receiver.recv(WAIT_LIMIT)
    assert caught.value.peer == 1
    healthy.send(b"still here", 0)
    assert receiver.recv(WAIT_LIMIT) == (b"still here", 0)


def test_sender_that_dies_before_its_first_byte_is_named(network):
    receiver = network.receiver(slot_timeout=0.01)
    network.raw_sender(receiver).close()
    with pytest.raises(dgl.PeerError, match="no sender took its slot within 10ms") as caught:
        receiver.recv(WAIT_LIMIT)
    assert caught.value.peer == 0
    with pytest.raises(dgl.QueueClosed):
        receiver.recv(WAIT_LIMIT)


def test_descriptor_says_when_to_look(network):
    sender, receiver = network.pair()
    receiver.wait(ANY_PORT, 1, WAIT_LIMIT)
    until(lambda: receiver.recv(0) is None and not select.select([receiver], [], [], 0)[0])
    sender.send(b"news", 0)
    assert until(lambda: select.select([receiver], [], [], 0)[0] and receiver.recv(0)) == (b"news", 0)


@pytest.fixture(params=["recv", "recv_message_from", "wait", "send", "dial"])
def blocked(request, network):
    """An end, and a call on it that has been waiting for more than one slice."""
    if request.param == "send":
        end, _ = network.stuck_sender()
        waiting = in_background(end.send, bytes(STUCK_SIZE), 0)
    elif request.param == "dial":
        end = network.keep(Sender())
        end.connect_receiver(f"tcp://127.0.0.1:{network.ports()[0]}", 0)
        waiting = in_background(end.connect_receiver_finalize, 1000)
    else:
        end = network.receiver()
        arguments = {"recv": (), "recv_message_from": (0,), "wait": (ANY_PORT, 1)}[request.param]
        waiting = in_background(getattr(end, request.param), *arguments)
    assert not concurrent.futures.wait([waiting], 0.1).done
    return end, waiting


def test_cancel_ends_a_wait(blocked):
    end, waiting = blocked
    until(lambda: end.cancel() or waiting.done())
    assert isinstance(waiting.exception(), dgl.Cancelled)
    assert not end.closed


def test_close_ends_a_wait(blocked):
    end, waiting = blocked
    end.close()
    assert isinstance(waiting.exception(WAIT_LIMIT), rankcall.ClosedError)


def test_cancel_does_not_outlast_itself(network):
    receiver = network.receiver()
    receiver.cancel()
    assert receiver.recv(0.12) is None


def test_threads_never_split_a_message(network):
    def send(thread):
        for serial in range(200):
            tensor = array.array("q", [thread, serial])
            sender.send(RPCMessage(thread, serial, tensors=[tensor, tensor]), 0)

    def receive():
        return [receiver.recv_message(WAIT_LIMIT)[0] for _ in range(200)]

    sender, receiver = network.pair(queue_size=1000)
    takers = [in_background(receive) for _ in range(4)]
    for each in [in_background(send, thread) for thread in range(4)]:
        each.result(WAIT_LIMIT)
    messages = [message for taker in takers for message in taker.result(WAIT_LIMIT)]
    assert len({message[:2] for message in messages}) == 800
    for message in messages:
        assert [bytes(tensor.data) for tensor in message.tensors] == [struct.pack("2q", *message[:2])] * 2


@pytest.mark.parametrize(
    "tensor",
    [
        Tensor(b"\x80\x3f\x00\x40", [2], "bfloat16"),
        Tensor(b"\x80\x3f", [], "bfloat16"),
        Tensor(b"", [3, 0], "bfloat16"),
        Tensor(bytes(range(16)), [2], "code5_64"),
        Tensor(bytes(range(16)), [1], "int128"),
        Tensor(b"", [0, 2**62, 2**62], "int64"),
    ],
    ids=repr,
)
def test_what_numpy_cannot_hold_arrives_as_a_tensor(network, tensor):
    sender, receiver = network.pair()
    sender.send(RPCMessage(1, tensors=[tensor]), 0)
    (received,) = receiver.recv_message_from(0, WAIT_LIMIT).tensors
    receiver.close()
    assert received == tensor == pickle.loads(pickle.dumps(received))


def test_tensors_without_numpy(python):
    program = """
import array, sys
sys.modules["numpy"] = None
from rankcall import dgl
with dgl.Receiver() as receiver, dgl.Sender() as sender:
    sender.connect_receiver(receiver.listen("tcp://127.0.0.1:0", 1), 0)
    sender.connect_receiver_finalize(1)
    sender.send(dgl.RPCMessage(1, tensors=[memoryview(array.array("h", [1, -2])).toreadonly()]), 0)
    (tensor,) = receiver.recv_message_from(0).tensors
print(tensor, tensor.data.cast("h").tolist())
"""
    assert python("-c", program).output() == "<Tensor int16 [2]> [1, -2]\n"


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda s, r: s.send("text", 0), TypeError, "bytes, not str"),
        (lambda s, r: s.send(b"1", 2**32), ValueError, "id must be from 0"),
        (lambda s, r: s.send(b"1", True), TypeError, "id must be an integer"),
        (lambda s, r: s.send(b"1", 1), ValueError, "no receiver has the id 1"),
        (lambda s, r: s.send(b"1", 0, -1), ValueError, "timeout"),
        (lambda s, r: s.send(RPCMessage(2**31), 0), ValueError, "service_id"),
        (lambda s, r: s.send(RPCMessage(1, 0.5), 0), TypeError, "msg_seq"),
        (lambda s, r: s.send(RPCMessage(1, data="text"), 0), TypeError, "data"),
        (lambda s, r: s.send(RPCMessage(1, tensors=b"one"), 0), TypeError, "a list or a tuple"),
        (lambda s, r: s.send(RPCMessage(1, tensors=[[1, 2]]), 0), TypeError, "a tensor must be"),
        (lambda s, r: s.send(RPCMessage(1, tensors=[b"1"] * 4097), 0), ValueError, "4096"),
        (lambda s, r: s.connect_receiver("udp://127.0.0.1:1", 1), ValueError, "not an address"),
        (lambda s, r: s.connect_receiver_finalize(0), ValueError, "tries"),
        (lambda s, r: s.finalize("soon"), TypeError, "timeout"),
        (lambda s, r: r.recv(float("nan")), ValueError, "timeout"),
        (lambda s, r: r.recv_from(-1), ValueError, "id must be"),
        (lambda s, r: r.recv_from(1), ValueError, "sender 1"),
        (lambda s, r: r.wait(ANY_PORT, 2), rankcall.StateError, "for 1 senders"),
        (lambda s, r: Receiver(slot_timeout=0), ValueError, "slot_timeout"),
        (lambda s, r: Sender(0), ValueError, "queue_size"),
        (
            lambda s, r: s.send(RPCMessage(1, tensors=[Tensor(b"1", [1], "int8", [[0, 1]])]), 0),
            ValueError,
            "levels",
        ),
        (
            lambda s, r: s.send(RPCMessage(1, tensors=[Tensor(bytes(8), [], "complex64")]), 0),
            ValueError,
            "no type",
        ),
        (
            lambda s, r: s.send(RPCMessage(1, tensors=[Tensor(b"1", [], "code300_8")]), 0),
            ValueError,
            "no type",
        ),
        (lambda s, r: Tensor(b"123", [2], "int16"), ValueError, "takes 4 bytes"),
        (lambda s, r: Tensor(b"", [0], "float"), ValueError, "dtype"),
        (lambda s, r: Tensor(b"1", [-1, -1], "int8"), ValueError, "dimension"),
    ],
)
def test_bad_argument_is_refused_and_harms_nothing(network, call, error, words):
    sender, receiver = network.pair()
    with pytest.raises(error, match=words):
        call(sender, receiver)
    sender.send(b"fine", 0)
    assert receiver.recv(WAIT_LIMIT) == (b"fine", 0)


def test_port_in_use(network):
    taken = network.keep(socket.create_server(("127.0.0.1", 0)))
    with pytest.raises(rankcall.NetworkError, match="in use"):
        network.keep(Receiver()).listen(f"tcp://127.0.0.1:{taken.getsockname()[1]}", 1)
