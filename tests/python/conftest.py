import contextlib
import fcntl
import signal
import socket
import struct
import threading

import pytest

import rankcall

pytest.register_assert_rewrite("brpc_support", "dgl_support", "ps_support", "snapshot_support", "support")

from brpc_support import Cluster  # noqa: E402
from dgl_support import Network  # noqa: E402
from snapshot_support import Job as SnapshotJob  # noqa: E402
from support import ANY_PORT, WAIT_LIMIT, Python  # noqa: E402

collect_ignore = ["install"]  # It is slow, so it runs only when it is named.


@pytest.fixture(autouse=True)
def time_limit():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(4 * WAIT_LIMIT)
    yield
    signal.alarm(0)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def python(cleanup):
    """Starts an interpreter with these arguments and variables."""

    def start(*arguments, **variables):
        process = Python(*arguments, **variables)
        cleanup.callback(process.end)
        return process

    return start


@pytest.fixture
def network(cleanup):
    """Makes DGL's senders and receivers."""
    return Network(cleanup)


@pytest.fixture
def cluster(cleanup, python, network):
    """Makes the ranks of a bus or an RPC job, given how many there are."""
    return lambda size: Cluster(cleanup, python, [network.ports()[0] for _ in range(size)])


@pytest.fixture
def ps_job(cleanup, python, tmp_path):
    """Two parameter servers, each in a process of its own."""
    from ps_support import Job  # It needs NumPy.

    return Job(cleanup, python, tmp_path)


@pytest.fixture
def ps_servers(cleanup, network, tmp_path):
    """Starts and restarts parameter servers in this process."""
    from ps_support import Servers  # It needs NumPy.

    return Servers(cleanup, network, tmp_path)


@pytest.fixture
def snapshot_job(cleanup):
    return SnapshotJob(cleanup)


@pytest.fixture
def new_controller(cleanup):
    return lambda world_size=1, **options: cleanup.enter_context(
        rankcall.Controller(world_size, ANY_PORT, **options)
    )


@pytest.fixture
def new_worker(cleanup):
    return lambda controller, rank=0, **options: cleanup.enter_context(
        rankcall.Worker(rank, controller.address, **options)
    )


@pytest.fixture
def new_job(new_controller, new_worker):
    """Makes a controller and a list of workers in this process. They have joined, and handle `echo`."""

    def make(world_size=1, **options):
        controller = new_controller(world_size, **options)
        workers = [new_worker(controller, rank) for rank in range(world_size)]
        for worker in workers:
            worker.on("echo")(lambda payload: payload)
            worker.start()
        controller.wait_for_world(WAIT_LIMIT)
        return controller, workers

    return make


@pytest.fixture
def hang(cleanup):
    """A handler that returns when it is released, or just before the test's objects are closed."""
    released = threading.Event()

    def handler(_):
        handler.entered.set()
        released.wait()

    handler.entered, handler.release = threading.Event(), released.set
    yield handler
    released.set()


@pytest.fixture(scope="session")
def only_loopback():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        others = [name for _, name in socket.if_nameindex() if name != "lo" and is_up(probe, name)]
    assert not others, "the real peer might listen on these interfaces; run its tests through make"


def is_up(probe, interface):
    """A new namespace may have tunnel devices, which are down."""
    get_flags, up = 0x8913, 1
    return (
        struct.unpack_from("16xH", fcntl.ioctl(probe, get_flags, struct.pack("40s", interface.encode())))[0]
        & up
    )
