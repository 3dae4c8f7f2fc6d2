"""What the tests of rankcall.dgl share."""

import socket
import struct

from rankcall.dgl import Receiver, Sender
from support import WAIT_LIMIT

ANY_PORT = "tcp://127.0.0.1:0"
STUCK_SIZE = 64 << 20  # More than any socket buffers.


def frame(body):
    return struct.pack("<q", len(body)) + body


def endpoint(address):
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return host, int(port)


class Network:
    """Makes ends in this process, and closes them after the test."""

    def __init__(self, cleanup):
        self._cleanup = cleanup

    def keep(self, end):
        self._cleanup.callback(end.close)
        return end

    def receiver(self, senders=1, **options):
        receiver = self.keep(Receiver(**options))
        receiver.listen(ANY_PORT, senders)
        return receiver

    def sender(self, *addresses, **options):
        sender = self.keep(Sender(**options))
        for id, address in enumerate(addresses):
            assert sender.connect_receiver(address, id) is True
        assert sender.connect_receiver_finalize(10, WAIT_LIMIT) is True
        return sender

    def pair(self, **options):
        receiver = self.receiver(**options)
        return self.sender(receiver.address, **options), receiver

    def raw_sender(self, receiver):
        return self.keep(socket.create_connection(endpoint(receiver.address)))

    def stuck_sender(self):
        """Returns a sender whose queue is full, and the connection of its receiver, which never reads."""
        listener = self.keep(socket.socket())
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        sender = self.sender(f"tcp://127.0.0.1:{listener.getsockname()[1]}", queue_size=STUCK_SIZE)
        connection = self.keep(listener.accept()[0])
        sender.send(bytes(STUCK_SIZE), 0)
        return sender, connection

    def ports(self, count=1):
        """Returns consecutive ports. Sockets that are bound but never listen reserve them for this test."""
        while True:
            ports = []
            try:
                for _ in range(count):
                    holder = self.keep(socket.socket())
                    holder.bind(("127.0.0.1", ports[-1] + 1 if ports else 0))
                    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    ports.append(holder.getsockname()[1])
                return ports
            except (OSError, OverflowError):
                continue
