"""The two things that rankcall.dgl parses in Python: a peer's pickles, and the address file."""

import contextlib
import os
import pickle
import random

import pytest

import rankcall
from rankcall.dgl import PayloadError, RPCMessage, Tensor, _address_file, _plain_pickle, _services

SHARED = ["shared"]
PLAIN = [
    [None, True, False, 0, 255, 65535, -1, 2**31, -(2**100), 0.5],
    ["", "\u00e9\ud800", "long" * 100],
    [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4), [SHARED, SHARED]],
    {"one": {1: 2}, ("user", "follows", "user"): [str(number) for number in range(1500)] * 2},
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_is_read_as_pickle_reads_it(protocol):
    value = PLAIN + ([b"", b"long" * 100] if protocol > 2 else [])
    assert repr(_plain_pickle.loads(pickle.dumps(value, protocol))) == repr(value)


def test_state_is_written_as_captured_from_dgl():
    assert _services.encode((0,)) == (bytes.fromhex("8004950d000000000000005d944b00615d944b006186942e"), [])


def test_tensors_fill_the_other_positions():
    state = (Tensor(b"1", [], "int8"), "text", b"bytes", Tensor(b"2", [1], "int8"), None)
    data, tensors = _services.encode(state)
    assert pickle.loads(data) == ([1, 2, 4], ["text", b"bytes", None])
    assert _services.decode(RPCMessage(1, data=data, tensors=tensors)) == state


def doubled(times):
    value = ()
    for _ in range(times):
        value = (value, value)
    return pickle.dumps(value)


BAD_PICKLES = {
    "function": (pickle.dumps(os.getcwd), "more than plain data"),
    "call": (b"cos\ngetcwd\n)R.", "more than plain data"),
    "claimed length": (b"\x8e" + (1 << 62).to_bytes(8, "little"), "cut short"),
    "deep": (b")" + b"\x85" * 200_000 + b".", "nested more than"),
    "deep key": (b"})" + b"\x85" * 200_000 + b"Ns.", "key"),
    "cycle": (b"]\x94h\x00a.", "nested more than"),
    "doubling": (doubled(30), "items"),
    "endless": (b"N" * 1_000_000, "items"),
    "repeated text": (pickle.dumps(["x" * 100_000] * 1000), "repeats"),
    "colliding keys": (pickle.dumps({n * (2**61 - 1): 0 for n in range(1025)}), "collide"),
    "many keys": (pickle.dumps(dict.fromkeys(range(1025))), "entries"),
    "append to a tuple": (b")Na.", "malformed"),
}


@pytest.mark.parametrize("name", BAD_PICKLES)
def test_bad_pickle_is_refused(name):
    data, words = BAD_PICKLES[name]
    with pytest.raises(PayloadError, match=words):
        _plain_pickle.loads(data)


@pytest.mark.parametrize("item", [{1}, [bytearray(1)], len, dict.fromkeys(range(2000))])
def test_what_our_ends_would_drop_is_not_sent(item):
    with pytest.raises(rankcall.ArgumentError, match="plain data"):
        _services.encode((item,))


def test_a_far_memo_index_costs_nothing():
    assert _plain_pickle.loads(b"K\x07r\xff\xff\xff\xffj\xff\xff\xff\xff\x86.") == (7, 7)


@pytest.mark.parametrize(
    "value",
    [[], ([0],), ((0,), (0,)), ([1], [0]), ([-1], [0]), ([0, 0], [0, 0]), ([0], []), ([[]], [0])],
    ids=str,
)
def test_positions_must_fit(value):
    with pytest.raises(PayloadError):
        _services.decode(RPCMessage(1, data=pickle.dumps(value)))


def test_damage_raises_nothing_but_payload_error():
    chance, sound = random.Random(1), pickle.dumps(([0, 1], [PLAIN[:3], {1: b"2", (3,): 4}]))
    for _ in range(5000):
        data = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 2)] = chance.choices(sound, k=chance.randint(0, 2))
        with contextlib.suppress(PayloadError):
            _services.decode(RPCMessage(1, data=data))


@pytest.fixture
def addresses(tmp_path):
    def read(text, num_servers=1):
        (path := tmp_path / "ip_config.txt").write_bytes(text.encode())
        return [str(each).removeprefix("tcp://") for each in _address_file.read(path, num_servers)]

    return read


def test_a_machines_servers_take_consecutive_ports(addresses):
    text = "\ufeff# the cluster\r\nnode-a\r\n\r\n  node-b\t40000  # spare\r\n"
    assert addresses(text, 2) == ["node-a:30050", "node-a:30051", "node-b:40000", "node-b:40001"]


@pytest.mark.parametrize(
    "line, address",
    [
        ("127.0.0.1 7", "127.0.0.1:7"),
        ("127.0.0.1:7", "127.0.0.1:7"),
        ("127.0.0.1, 7", "127.0.0.1:7"),
        ("tcp://beef:7", "beef:7"),
        ("::1", "[::1]:30050"),
        ("fd00::1:7", "[fd00::1:7]:30050"),
        ("::1 7", "[::1]:7"),
        ("[::1]:7", "[::1]:7"),
    ],
)
def test_spellings_of_a_line(addresses, line, address):
    assert addresses(line) == [address]


@pytest.mark.parametrize(
    "text, words",
    [
        ("# nothing\n", "names no machine"),
        ("a\nb 30050 1", "line 2: expected HOST"),
        ("a port", "line 1: expected HOST"),
        ("a 0", "from 1 to 65534"),
        ("a 65535", "from 1 to 65534"),
        ("a 7\na 8", "line 2: tcp://a:8 is already a server of line 1"),
    ],
)
def test_bad_line_is_named(addresses, text, words):
    with pytest.raises(rankcall.ArgumentError, match=words):
        addresses(text, 2)
