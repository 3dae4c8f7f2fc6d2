"""Saves, loads and failed barriers neither lose nor mix what has been trained."""

import subprocess

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from brpc_support import failure  # noqa: E402
from ps_support import GEO, SPARSE  # noqa: E402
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


@pytest.mark.parametrize("merge, later_row", [(False, [0, 0]), (True, [7, 7])])
def test_only_a_merge_keeps_the_rows_that_the_save_lacks(ps_servers, merge, later_row):
    ps_servers.start()
    client = ps_servers.client()
    client.push_sparse(GEO, [1], [[1, 1]])
    client.save(GEO, "good")
    client.push_sparse(GEO, [1, 2], [[5, 5], [7, 7]])
    client.load(GEO, "good", merge=merge)
    assert client.pull_sparse(GEO, [1, 2]).result().tolist() == [[1, 1], later_row]


def test_load_of_a_checkpoint_drops_later_sparse_rows(ps_servers):
    ps_servers.start(count=1)
    client = ps_servers.client()
    client.save(SPARSE, "empty")
    client.push_sparse(SPARSE, [2], np.ones((1, 13)))
    assert client.table_stat(SPARSE).result().rows == 1
    client.load(SPARSE, "empty")
    assert client.table_stat(SPARSE).result().rows == 0


def test_copy_without_the_hidden_files_does_not_resume_with_less(ps_servers):
    ps_servers.start([ps.Dense(0, 2, "adam", learning_rate=0.1)], count=1)
    client = ps_servers.client()
    for _ in range(100):
        client.push_dense(0, [1, 1])
    client.save(0, "first").result()
    subprocess.run("mkdir copy && cp -r first/* copy/", shell=True, cwd=ps_servers.data_dir, check=True)

    def step_from(path):
        client.clear(0)
        client.load(0, path).result()
        client.push_dense(0, [1, 1])
        return client.pull_dense(0).result().tolist()

    assert step_from("copy") == step_from("first")


def test_memory_limit_refuses_new_rows(ps_servers):
    keys = np.arange(100_000)
    rows = np.ones((keys.size, 2))
    ps_servers.start(count=1, memory_limit=1000)
    push = ps_servers.client().push_sparse(GEO, keys, rows)
    failure(rankcall.RefusedError, push.result, match="memory limit is 1000 bytes")
    ps_servers.restart(0, memory_limit=None)
    ps_servers.client().push_sparse(GEO, keys, rows).result()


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
