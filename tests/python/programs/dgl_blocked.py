"""Blocks in each wait of rankcall.dgl until an interrupt, and prints how late the latest one was raised."""

import signal
import socket
import time

from rankcall import dgl

ANY_PORT = "tcp://127.0.0.1:0"
SIZE = 64 << 20
DELAY = 0.07

deaf, silent = socket.create_server(("127.0.0.1", 0)), socket.socket()
silent.bind(("127.0.0.1", 0))
receiver, stuck, dialling = dgl.Receiver(), dgl.Sender(SIZE), dgl.Sender()
stuck.connect_receiver(f"tcp://127.0.0.1:{deaf.getsockname()[1]}", 0)
stuck.connect_receiver_finalize(1)
stuck.send(large := bytes(SIZE), 0)
dialling.connect_receiver(f"tcp://127.0.0.1:{silent.getsockname()[1]}", 0)
receiver.listen(ANY_PORT, 1)

signal.signal(signal.SIGALRM, signal.default_int_handler)
delays = []
for wait in [
    lambda: receiver.wait(ANY_PORT, 1),
    receiver.recv,
    lambda: receiver.recv_message_from(0),
    lambda: dialling.connect_receiver_finalize(1000),
    lambda: stuck.send(large, 0),
    lambda: stuck.finalize(None),
]:
    began = time.monotonic()
    try:
        signal.setitimer(signal.ITIMER_REAL, DELAY)
        wait()
        raise AssertionError("it did not block")
    except KeyboardInterrupt:
        delays.append(time.monotonic() - began - DELAY)
print(max(delays))
