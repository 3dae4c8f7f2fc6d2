"""What rankcall.dgl does to the process that it lives in."""

import pytest

from rankcall import dgl
from support import PROGRAMS, WAIT_LIMIT

PAIR = """
from rankcall import dgl
receiver, sender = dgl.Receiver(), dgl.Sender()
sender.connect_receiver(receiver.listen("tcp://127.0.0.1:0", 1), 0)
sender.connect_receiver_finalize(1)
"""


def test_every_wait_answers_ctrl_c(python):
    assert float(python(PROGRAMS / "dgl_blocked.py").output()) < 5  # Under 0.1 s, unless the machine is busy.


def test_ctrl_c_at_any_moment_loses_and_repeats_nothing(python):
    assert python(PROGRAMS / "dgl_interrupted.py").output() == ""


def test_sender_left_open_is_flushed_at_exit(network, python):
    receiver = network.receiver()
    program = f"""
from rankcall import dgl
sender = dgl.Sender()
sender.connect_receiver({receiver.address!r}, 0)
sender.connect_receiver_finalize(1)
sender.send(b"goodbye", 0)
"""
    assert python("-c", program).output() == ""
    assert receiver.recv(WAIT_LIMIT) == (b"goodbye", 0)
    with pytest.raises(dgl.QueueClosed):  # Without the end signal it would be a PeerError.
        receiver.recv(WAIT_LIMIT)


def test_what_was_received_is_freed_without_the_collector(python):
    program = """
import gc
gc.disable()
large = bytes(1 << 20)
for _ in range(300):
    for sent in (large, dgl.RPCMessage(1, data=large), dgl.RPCMessage(1, tensors=[large])):
        sender.send(sent, 0)
        receiver.recv() if sent is large else receiver.recv_message()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    assert int(python("-c", PAIR + program).output()) < 200 << 10


def test_forked_child_keeps_tensors_and_is_told_to_spawn(python):
    program = """
import os, sys, warnings, rankcall
warnings.simplefilter("ignore")
sender.send(dgl.RPCMessage(1, tensors=[b"kept"]), 0)
(tensor,) = receiver.recv_message_from(0).tensors
if not os.fork():
    for call in (receiver.recv, lambda: sender.send(b"child", 0)):
        try:
            call()
        except rankcall.ForkedError:
            print(bytes(tensor.data))
    sys.exit()
os.wait()
sender.send(b"parent", 0)
print(receiver.recv_from(0))
"""
    assert python("-c", PAIR + program).output().split() == ["b'kept'", "b'kept'", "b'parent'"]


def test_import_starts_nothing(python):
    program = """
import sys, rankcall.dgl
print("librankcall" in open("/proc/self/maps").read(), {"numpy", "torch"} & set(sys.modules))
"""
    assert python("-c", program).output() == "False set()\n"


def test_a_tensor_outlives_the_finalizers_of_a_cycle_that_holds_it(python):
    assert python(PROGRAMS / "dgl_cycle.py").output() == "7 7\n"
