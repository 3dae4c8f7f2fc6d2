"""Saves, loads and failed barriers neither lose nor mix what has been trained."""

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import GEO  # noqa: E402
from rankcall import ps  # noqa: E402


def test_two_clients_that_save_at_once_both_succeed(ps_servers):
    ps_servers.start([ps.Dense(0, 4, learning_rate=1), ps.Sparse(1, 2, shards=4)], count=4)
    clients = [ps_servers.client(id=id) for id in range(2)]
    for step in range(20):
        clients[0].push_dense_param(0, [step] * 4).result()
        for save in [client.save(ps.ALL_TABLES, "latest") for client in clients]:
            save.result()
        clients[1].clear(ps.ALL_TABLES)
        clients[1].load(ps.ALL_TABLES, "latest").result()
        assert clients[0].pull_dense(0).result().tolist() == [step] * 4


def test_merge_keeps_the_rows_that_the_save_lacks(ps_servers):
    ps_servers.start()
    client = ps_servers.client()
    client.push_sparse(GEO, [1], [[1, 1]])
    client.save(GEO, "good")
    client.push_sparse(GEO, [1, 2], [[5, 5], [7, 7]])
    client.load(GEO, "good", merge=True)
    assert client.pull_sparse(GEO, [1, 2]).result().tolist() == [[1, 1], [7, 7]]


def test_step_after_a_failed_barrier_has_only_its_own_gradients(ps_servers):
    ps_servers.start([ps.Dense(0, 2, learning_rate=1, sync=True), ps.Barrier(1, 2)])
    survivor, victim = (ps_servers.client(id=id) for id in range(2))
    victim.push_dense(0, [1000, 1000]).result()
    victim.close()
    survivor.push_dense(0, [100, 100])
    assert failure(rankcall.PeerError, survivor.barrier(1).result)[0] == [1]

    successor = ps_servers.client(id=1)
    successor.push_dense(0, [1, 1]).result()
    survivor.push_dense(0, [3, 3])
    for barrier in [successor.barrier(1), survivor.barrier(1)]:
        barrier.result()
    assert survivor.pull_dense(0).result().tolist() == [-2, -2]
