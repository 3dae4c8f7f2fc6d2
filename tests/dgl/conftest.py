"""These tests need DGL, and a network with only loopback. `make test-dgl` gives them both."""

import contextlib
import fcntl
import socket
import struct
from pathlib import Path

import pytest

pytest.register_assert_rewrite("dgl_support", "support")

from dgl_support import Network  # noqa: E402
from support import Python  # noqa: E402


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def network(cleanup):
    return Network(cleanup)


@pytest.fixture
def real(cleanup):
    """Starts DGL in one of real_peer.py's roles."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        others = [name for _, name in socket.if_nameindex() if name != "lo" and is_up(probe, name)]
    assert not others, "DGL's client would listen on these interfaces; run `make test-dgl`"

    def start(*arguments):
        program = Path(__file__).with_name("real_peer.py")
        process = Python(program, *arguments, DGLBACKEND="pytorch", DGL_DIST_MODE="distributed")
        cleanup.callback(process.end)
        return process

    return start


def is_up(probe, interface):
    """A new namespace may have tunnel devices, which are down."""
    get_flags, up = 0x8913, 1
    return (
        struct.unpack_from("16xH", fcntl.ioctl(probe, get_flags, struct.pack("40s", interface.encode())))[0]
        & up
    )
