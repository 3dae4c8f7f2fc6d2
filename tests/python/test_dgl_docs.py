"""Runs the examples of docs/dgl-python.md that need no DGL."""

import pytest

from manual import blocks

pytest.importorskip("numpy")

_, PAIR, SERVER, CLIENT = blocks("docs/dgl-python.md")


def promised(example):
    return example.rpartition("# ")[2]


def test_sender_and_receiver(python):
    assert python("-c", PAIR).output() == promised(PAIR)


def test_server_and_client(python, network, tmp_path):
    (tmp_path / "ip_config.txt").write_text(f"127.0.0.1 {network.ports()[0]}\n")
    server = python("-c", SERVER, cwd=tmp_path)
    assert python("-c", CLIENT, cwd=tmp_path).output() == promised(CLIENT)
    assert server.output() == ""
