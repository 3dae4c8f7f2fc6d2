"""Where controllers run and listen. Nothing here opens a socket."""

import socket

import pytest

from rankcall import ArgumentError
from rankcall.torch._placement import Place, controller_ranks, listen_address

A0, A1, B2 = Place("a", "0"), Place("a", "1"), Place("b", "2")


@pytest.mark.parametrize(
    "places, ranks", [([A0, A0], [0]), ([A0, A0, A1, A1], [0, 2]), ([A0, A1, B2, B2], [0, 2])]
)
def test_the_second_controller_is_as_far_from_the_first_as_can_be(places, ranks):
    assert controller_ranks(places) == ranks


def test_one_machine_stays_on_loopback_even_if_it_need_not():
    assert listen_address([A0, A1], None, may_expose=True) == "127.0.0.1:0"


def test_several_machines_need_tls_or_consent():
    with pytest.raises(ArgumentError, match=r"`tls`, or `insecure=True`"):
        listen_address([A0, B2], "::1", may_expose=False)
    assert listen_address([A0, B2], "::1", may_expose=True) == "[::1]:0"


@pytest.mark.parametrize("address, host", [("localhost:29500", "localhost"), ("[::1]:29500", "::1")])
def test_the_port_in_master_addr_is_not_looked_up(monkeypatch, address, host):
    looked_up = []

    def fail(name, *_, **__):
        looked_up.append(name)
        raise socket.gaierror

    monkeypatch.setenv("MASTER_ADDR", address)
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with pytest.raises(ArgumentError, match="pass it as `host`"):
        listen_address([A0, B2], None, may_expose=True)
    assert looked_up == [host]


def test_an_unknown_way_to_this_machine_is_asked_for(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with pytest.raises(ArgumentError, match="pass it as `host`"):
        listen_address([A0, B2], None, may_expose=True)
