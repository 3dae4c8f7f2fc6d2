"""What rankcall.ps refuses at once."""

import dataclasses
import pickle

import pytest

np = pytest.importorskip("numpy")

from ps_support import BARRIER, DECLARED, DENSE, GEO, SPARSE, STEP, TEXT  # noqa: E402
from rankcall import ArgumentError, NetworkError, ps, set_parallelism  # noqa: E402
from support import ANY_PORT  # noqa: E402


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.fixture
def server():
    with ps.Server(DECLARED, ANY_PORT) as server:
        yield server


CALLS = [
    (TypeError, "float32, not float64", lambda c: c.pull_dense(DENSE, np.zeros(100))),
    (TypeError, "float32, not >f4", lambda c: c.pull_dense(DENSE, np.zeros(100, ">f4"))),
    (TypeError, "NumPy array", lambda c: c.pull_dense(DENSE, [0.0] * 100)),
    (ArgumentError, "contiguous", lambda c: c.pull_dense(DENSE, floats(200)[::2])),
    (ArgumentError, "contiguous", lambda c: c.pull_sparse(GEO, [1, 2], floats(2, 2).T)),
    (ArgumentError, "aligned", lambda c: c.pull_dense(DENSE, np.frombuffer(bytearray(401), "f4", offset=1))),
    (ArgumentError, "writable", lambda c: c.pull_dense(DENSE, np.frombuffer(bytes(400), "f4"))),
    (ArgumentError, "100 elements, not 99", lambda c: c.pull_dense(DENSE, floats(99))),
    (ArgumentError, r"\(3, 2\), not \(2, 3\)", lambda c: c.pull_sparse(GEO, [1, 2, 3], floats(2, 3))),
    (ArgumentError, r"\(3, 2\), not \(2, 3\)", lambda c: c.push_sparse(GEO, [1, 2, 3], np.ones((2, 3)))),
    (ArgumentError, "100 elements, not 101", lambda c: c.push_dense(DENSE, np.ones(101))),
    (ArgumentError, "NaN", lambda c: c.push_dense(DENSE, [1] * 99 + [np.nan])),
    (ArgumentError, "Inf", lambda c: c.push_sparse(GEO, [1, 2], [[1, 1], [1, 1e300]])),
    (ArgumentError, "cannot be made an array", lambda c: c.push_sparse(GEO, [1, 2], [[1, 1], [1]])),
    (TypeError, "real numbers", lambda c: c.push_dense(DENSE, ["1"] * 100)),
    (TypeError, "real numbers", lambda c: c.push_dense(DENSE, np.ones(100, complex))),
    (TypeError, "real numbers", lambda c: c.push_dense(DENSE, None)),
    (TypeError, "integers, not float64", lambda c: c.pull_sparse(GEO, np.ones(2))),
    (TypeError, "integers, not bool", lambda c: c.pull_sparse(GEO, np.ones(2, bool))),
    (TypeError, "integer, not float", lambda c: c.pull_sparse(GEO, [1, 2.0])),
    (TypeError, "integer, not set", lambda c: c.pull_sparse(GEO, {1, 2})),
    (ArgumentError, "a key must be from", lambda c: c.pull_sparse(GEO, [2**64])),
    (ArgumentError, "no table 9", lambda c: c.pull_dense(9)),
    (ArgumentError, "table's id", lambda c: c.clear(-1)),
    (ArgumentError, "table's id", lambda c: c.clear(2**32)),
    (ArgumentError, "is a sparse table", lambda c: c.pull_dense(SPARSE)),
    (ArgumentError, "is a dense table", lambda c: c.push_sparse(DENSE, [1], [[1]])),
    (ArgumentError, "is a dense table", lambda c: c.pull_sparse(DENSE, [1])),
    (ArgumentError, "no server 1", lambda c: c.pull_geo_param(GEO, 1)),
    (ArgumentError, "negative", lambda c: c.push_global_step(STEP, -1)),
    (ArgumentError, "not 3", lambda c: c.barrier(BARRIER, 3)),
    (ArgumentError, "not 4", lambda c: c.save(DENSE, "path", 4)),
    (TypeError, "merge", lambda c: c.load(DENSE, "path", merge="no")),
    (ArgumentError, "no table 9", lambda c: c.is_initial(9)),
    (ArgumentError, "NUL", lambda c: c.save(DENSE, "a\0b")),
    (ArgumentError, "timeout", lambda c: c.push_dense(DENSE, np.ones(100), timeout=-1)),
    (TypeError, "bytes", lambda c: c.send_to_client(0, 100, "text")),
    (ArgumentError, "same id", lambda c: c.connect_clients([ps.pack_address("127.0.0.1:1", 0)] * 2)),
    (TypeError, "pickled", pickle.dumps),
]


@pytest.mark.parametrize("kind, text, call", CALLS)
def test_call_is_refused_and_changes_nothing(server, kind, text, call):
    with ps.Client(DECLARED, server.address) as client:
        with pytest.raises(kind, match=text):
            call(client)
        assert not client.pull_dense(DENSE).result().any()
        assert client.table_stat(GEO).result().rows == 0


SETTINGS = [
    (ArgumentError, "learning_rate", lambda: ps.Dense(0, 1, learning_rate=0)),
    (ArgumentError, "initial_range", lambda: ps.Sparse(0, 1, initial_range=float("nan"))),
    (TypeError, "size", lambda: ps.Dense(0, 1.5)),
    (ArgumentError, "trainers", lambda: ps.Barrier(0, 0)),
    (dataclasses.FrozenInstanceError, "size", lambda: setattr(DECLARED[0], "size", 1)),
    (ArgumentError, "table 3.*magic", lambda: ps.Server(ps.Dense(3, 1, "magic"), ANY_PORT)),
    (ArgumentError, "two tables have the id 0", lambda: ps.Server([TEXT, ps.Dense(0, 1)], ANY_PORT)),
    (ArgumentError, "0 tables", lambda: ps.Server([], ANY_PORT)),
    (ArgumentError, "line 1", lambda: ps.Server("server_param { ]", ANY_PORT)),
    (ArgumentError, "pathlib.Path", lambda: ps.Server(__file__, ANY_PORT)),
    (ArgumentError, "not 2", lambda: ps.Server([TEXT, TEXT], ANY_PORT)),
    (TypeError, "not bytes", lambda: ps.Server(TEXT.encode(), ANY_PORT)),
    (ArgumentError, "index", lambda: ps.Server(DECLARED, ANY_PORT, index=2, servers=2)),
    (ArgumentError, "needs its index", lambda: ps.Server(DECLARED, ANY_PORT, servers=2)),
    (
        ArgumentError,
        "needs its index",
        lambda: ps.Server(DECLARED, ANY_PORT, peers="127.0.0.1:1,127.0.0.1:2"),
    ),
    (ArgumentError, "peers", lambda: ps.Server(DECLARED, ANY_PORT, index=0, servers=2, peers="127.0.0.1:1")),
    (
        ArgumentError,
        "0 has no address",
        lambda: ps.Server(DECLARED, ANY_PORT, index=1, peers={1: "127.0.0.1:1"}),
    ),
    (ArgumentError, "load is empty", lambda: ps.Server(DECLARED, ANY_PORT, load="")),
    (ArgumentError, "data directory", lambda: ps.Server(DECLARED, ANY_PORT, load="s")),
    (ArgumentError, "no save", lambda: ps.Server(DECLARED, ANY_PORT, load_tables=[DENSE])),
    (ArgumentError, "load_tables is empty", lambda: ps.Server(DECLARED, ANY_PORT, load="s", load_tables=[])),
    (TypeError, "load_tables", lambda: ps.Server(DECLARED, ANY_PORT, load="s", load_tables=DENSE)),
    (ArgumentError, "memory_limit", lambda: ps.Server(DECLARED, ANY_PORT, memory_limit=-1)),
    (TypeError, "memory_limit", lambda: ps.Server(DECLARED, ANY_PORT, memory_limit="1G")),
    (ArgumentError, "no servers", lambda: ps.Client(DECLARED, [])),
    (ArgumentError, "both", lambda: ps.Client(DECLARED, ["127.0.0.1:1"], listen=ANY_PORT)),
    (ArgumentError, "both", lambda: ps.Client(DECLARED, ["127.0.0.1:1"], handler=print)),
    (ArgumentError, "IPV4", lambda: ps.pack_address("localhost:1", 0)),
    (ArgumentError, "the id", lambda: ps.pack_address("127.0.0.1:1", 4096)),
    (ArgumentError, "the port", lambda: ps.unpack_address(2**31)),
    (ArgumentError, "threads", lambda: set_parallelism(0)),
]


@pytest.mark.parametrize("kind, text, make", SETTINGS)
def test_setting_is_refused(kind, text, make):
    with pytest.raises(kind, match=text):
        make()


def test_address_that_is_taken(server):
    with pytest.raises(NetworkError, match=server.address):
        ps.Server(DECLARED, server.address)
