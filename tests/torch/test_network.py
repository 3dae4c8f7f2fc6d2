"""Where controllers and agents run and listen. test_machines.py has jobs on several machines."""

import os
import socket

import pytest

from rankcall import ArgumentError
from rankcall.torch import _keys, _network
from rankcall.torch._network import Place, controller_ranks, survey

A0, A1, B2 = Place("a", "0"), Place("a", "1"), Place("b", "2")


@pytest.mark.parametrize(
    "places, ranks", [([A0, A0], [0]), ([A0, A0, A1, A1], [0, 2]), ([A0, A1, B2, B2], [0, 2])]
)
def test_the_second_controller_is_as_far_from_the_first_as_can_be(places, ranks):
    assert controller_ranks(places) == ranks


@pytest.mark.parametrize("host", [None, "192.0.2.1"])
def test_one_machine_stays_on_loopback_and_makes_no_key(process_group, tmp_path, host):
    network = survey(host, None, False, tmp_path, "attempt")
    assert (network.machines, network.listen, network.tls) == (1, "127.0.0.1:0", None)
    assert not list(tmp_path.iterdir())


def survey_apart(rank, home, hosts, insecure):
    """Each rank is a machine with made-up routes. Empty hosts stand for a name that leads nowhere too."""
    _network.this_place = lambda: Place(str(rank.number), None)
    _network.host_towards = {"own-name": f"by-name-{rank.number}", "given": "towards-given"}.get
    socket.gethostname = lambda: "own-name" if hosts != [None, ""] else "unknown"
    os.environ.pop("MASTER_ADDR", None)
    try:
        outcome = survey(hosts[rank.number], None, insecure[rank.number], home, "attempt").listen
    except ArgumentError as error:
        outcome = str(error)
    rank.note("result", digest=outcome)


@pytest.mark.parametrize(
    "hosts, insecure, outcomes",
    [
        (["::1", "given"], [True, True], ["[::1]:0", "given:0"]),
        ([None, "given"], [True, True], ["towards-given:0", "given:0"]),
        ([None, None], [True, True], ["by-name-0:0", "by-name-1:0"]),
        ([None, ""], [True, True], ["pass it as `host`"] * 2),
        ([None, None], [True, False], ["others have neither"] * 2),
    ],
)
def test_a_machines_address_without_master_addr(launch, tmp_path, hosts, insecure, outcomes):
    for found, expected in zip(launch(2, survey_apart, tmp_path, hosts, insecure).results(), outcomes):
        assert found.endswith(expected)


@pytest.mark.parametrize("address, host", [("localhost:29500", "localhost"), ("[::1]:29500", "::1")])
def test_the_port_in_master_addr_is_not_looked_up(monkeypatch, address, host):
    looked_up = []

    def fail(name, *_, **__):
        looked_up.append(name)
        raise socket.gaierror

    monkeypatch.setenv("MASTER_ADDR", address)
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    assert _network.host_towards_master() is None
    assert looked_up == [host]


@pytest.mark.parametrize("name", ["127.0.1.1", "localhost", "a..b"])
def test_loopback_or_a_bad_name_shows_no_way(name):
    assert _network.host_towards(name) is None


@pytest.mark.parametrize("same_user", [True, False])
def test_a_key_goes_only_to_its_own_user(monkeypatch, same_user):
    user = os.geteuid()
    listener, gone, peer = (socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(3))
    with listener, gone, peer:
        listener.bind("")
        listener.listen()
        gone.connect(listener.getsockname())
        gone.close()
        peer.connect(listener.getsockname())
        monkeypatch.setattr(os, "geteuid", lambda: user if same_user else user + 1)
        _keys.send_to_waiting(listener, "key")
        assert peer.recv(10) == (b"key" if same_user else b"")
