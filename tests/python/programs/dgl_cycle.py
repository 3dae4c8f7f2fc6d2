"""Reads a received tensor from the finalizer of a cycle. It is so large that freeing it unmaps it."""

import gc

from rankcall import dgl

SIZE = 64 << 20


class Holder:
    def __init__(self, tensor):
        self.tensor, self.cycle = tensor, self

    def __del__(self):
        print(self.tensor.data[0], self.tensor.data[-1], flush=True)


with dgl.Receiver() as receiver, dgl.Sender() as sender:
    sender.connect_receiver(receiver.listen("tcp://127.0.0.1:0", 1), 0)
    sender.connect_receiver_finalize(1)
    sender.send(dgl.RPCMessage(1, tensors=[dgl.Tensor(b"\x07" * SIZE, [SIZE // 2], "bfloat16")]), 0)
    Holder(receiver.recv_message()[0].tensors[0])
gc.collect()
