"""Tensors as NumPy arrays."""

import gc
import tracemalloc

import pytest

import rankcall
from rankcall.dgl import RPCMessage
from support import WAIT_LIMIT

np = pytest.importorskip("numpy")

TYPES = [
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]


@pytest.fixture
def carry(network):
    sender, receiver = network.pair()

    def there(*tensors):
        sender.send(RPCMessage(1, tensors=tensors), 0)
        return receiver.recv_message_from(0, WAIT_LIMIT).tensors

    return there


def described(arrays):
    return [(each.dtype, each.shape, each.tolist()) for each in arrays]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3), (2, 0, 2), (5,), (2, 3, 4)], ids=str)
def test_every_type_in_every_shape(carry, shape):
    arrays = [np.arange(1, 1 + np.prod(shape, dtype=int)).astype(name).reshape(shape) for name in TYPES]
    assert described(carry(*arrays)) == described(arrays)


def test_any_layout_arrives_row_major(carry):
    whole = np.arange(24, dtype="int32").reshape(4, 6)
    frozen, unaligned = (
        np.frombuffer(whole.tobytes(), "int32"),
        np.frombuffer(bytes(range(9)), "int32", offset=1),
    )
    arrays = [whole.T, whole[::-1, ::2], np.broadcast_to(whole[0], (2, 6)), frozen, unaligned, np.float32(2)]
    assert described(carry(*arrays)) == described(arrays)


def test_bool_travels_as_uint8(carry):
    assert described(carry(np.array([True, False]))) == described([np.array([1, 0], "uint8")])


@pytest.mark.parametrize(
    "dtype, words",
    [
        (">i4", "little-endian"),
        ("complex64", "complex64"),
        ("longdouble", "float128"),
        ("O", "object"),
        ("M8[s]", "datetime"),
        ("U2", "U2"),
    ],
)
def test_other_types_are_refused(carry, dtype, words):
    with pytest.raises(rankcall.ArgumentError, match=words):
        carry(np.zeros(2, dtype))


def test_python_copies_nothing(carry):
    large = np.ones(16 << 20, "uint8")
    tracemalloc.start()
    try:
        (received,) = carry(large)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < large.size // 4
    assert received.flags.writeable and received.flags.aligned and received.all()


def test_a_view_keeps_its_memory(carry):
    view = carry(np.arange(1000))[0][10:20]
    gc.collect()
    for _ in range(10):
        carry(np.full(1000, -1))
    assert view.tolist() == list(range(10, 20))
