"""Interrupts sends and receives at random moments. It hangs if an interrupt is swallowed."""

import array
import random
import signal
import sys

from rankcall import dgl

COUNT = 20_000

receiver, sender = dgl.Receiver(), dgl.Sender()
sender.connect_receiver(receiver.listen("tcp://127.0.0.1:0", 1), 0)
assert sender.connect_receiver_finalize(1)


def message(serial):
    return dgl.RPCMessage(1, serial, tensors=[array.array("q", [serial])] * (serial % 3))


sender.send(message(1), 0)
receiver.recv_message()  # NumPy's import does not survive Ctrl-C.
signal.signal(signal.SIGALRM, signal.default_int_handler)
attempted, returned, taken, interrupts = 0, [], [], 0

while attempted < COUNT:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
        while True:
            attempted += 1
            sender.send(message(attempted), 0)
            returned.append(attempted)
    except KeyboardInterrupt:
        pass
sender.send(message(0), 0)

while not taken or taken[-1][0].msg_seq:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
        while True:
            taken.append(receiver.recv_message())
    except KeyboardInterrupt:
        interrupts += 1
        if sys.version_info < (3, 11) and len(taken) > COUNT // 2:
            break  # The last message may be lost too.

serials = [each.msg_seq for each, _ in taken if each.msg_seq]
assert interrupts > 10
assert serials == sorted(set(serials))
for each, _ in taken:
    assert [bytes(tensor.data) for tensor in each.tensors] == list(map(bytes, message(each.msg_seq).tensors))
if sys.version_info >= (3, 11):  # Earlier ones may raise it between a function's return and its caller.
    assert not set(returned) - set(serials)
