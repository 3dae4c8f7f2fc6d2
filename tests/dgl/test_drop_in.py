"""A DistDGL job on two machines, with samplers and a DistEmbedding, over `rankcall.dgl.install`."""

import os
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import dgl
import pytest
from distdgl.graphsage import Size, partition
from distdgl.launch import WAIT_LIMIT, Job

import rankcall
import rankcall.dgl
from manual import blocks
from support import until

# Every neighbour is taken, so that no two runs differ but for the order of their sums.
SIZE = Size(nodes=2000, degree=5, features=10, training_nodes=800, batch=100, fanouts=[-1, -1])
OURS, STOCK = 4 * ["rankcall"], 4 * ["dgl"]
EPOCHS = 4

# Each is the same with either communicator.
PULLS = """[
    graph.ndata["feature"][torch.tensor([1999, 0, 0, 1500, 3])].tolist(),
    graph.ndata["label"][torch.arange(0, 2000, 7)].tolist(),
    list(graph.ndata["feature"][torch.tensor([], dtype=torch.int64)].shape),
    graph.ndata["label"][graph.get_partition_book().partid2nids(graph.rank())[:9]].tolist(),
    graph.in_degrees(torch.arange(990, 1010)).tolist(),
]"""

IN_THREADS = """all(
    __import__("multiprocessing.pool").pool.ThreadPool(3).map(
        lambda start, labels=graph.ndata["label"]: labels[start:2000].equal(labels[0:2000][start:]),
        range(200),
    )
)"""


@pytest.fixture(autouse=True)
def time_limit():
    """In place of the limit for tests of one process. The job has its own."""


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    partition(str(folder), SIZE)
    return folder


def train(job):
    return [each["loss"] for _ in range(EPOCHS) for each in job.run("epoch")], job.run("evaluate", PULLS)


@pytest.fixture(scope="module")
def stock(tmp_path_factory, parts):
    with ExitStack() as cleanup:
        return train(
            Job(cleanup, tmp_path_factory.mktemp("stock") / "job", parts, SIZE, STOCK, embedding=True)
        )


@pytest.fixture
def start(cleanup, tmp_path, parts):
    return lambda communicators: Job(cleanup, tmp_path / "job", parts, SIZE, communicators, embedding=True)


def has_library(pid):
    return "librankcall" in Path(f"/proc/{pid}/maps").read_text()


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def samplers(job):
    return [pid for answer in job.run("processes") for pid in answer["samplers"]]


def test_a_mixed_job_reaches_stocks_loss_and_ends_well(start, stock):
    """Each kind of client pulls from the other kind of server."""
    job = start(["rankcall", "dgl", "rankcall", "dgl"])
    losses, pulled = train(job)
    assert losses == pytest.approx(stock[0], rel=1e-3) and pulled == stock[1]
    assert list(map(has_library, samplers(job))) == [True, False]
    assert job.finish() == [0, 0, 0, 0]
    assert not [
        each.output for each in job.processes if "Traceback" in each.output or "failed" in each.output
    ]


def test_a_job_reaches_stocks_loss_and_all_of_it_ends_with_a_killed_server(start, stock):
    job = start(OURS)
    losses, pulled = train(job)
    assert losses == pytest.approx(stock[0], rel=1e-3) and pulled == stock[1]
    assert losses[-1] < losses[0] * 0.6
    assert job.run("evaluate", IN_THREADS) == [True, True]
    pids = samplers(job)

    job.trainers[0].tell("epoch")  # It waits in a barrier, and the other trainer for its input.
    job.servers[1].popen.kill()
    assert job.wait() == [1, -signal.SIGKILL, 1, 1]
    until(lambda: all(map(is_gone, pids)))
    for process in job.servers[0], *job.trainers:
        assert set(re.findall(r"the DGL job has failed: (\w+ \d+) has died", process.output)) == {"server 1"}


def test_all_name_a_killed_sampler_by_its_clients_id(start):
    job = start(OURS)
    _, victim = samplers(job)
    (id,) = re.findall(rf"Client \[{victim}\] waits on (\S+)", job.trainers[1].output)
    addresses = sorted(re.findall(r"waits on (\S+:\d+)", "".join(each.output for each in job.trainers)))
    os.kill(victim, signal.SIGKILL)
    assert job.wait() == [1, 1, 1, 1]
    for process in job.processes:
        assert f"the DGL job has failed: client {addresses.index(id)} has died (at {id}" in process.output


# After the manual's lines, a process is a server or a client of DGL's plain RPC, without a graph.
PLAIN = """
import sys, dgl
rankcall.dgl.install()
if sys.argv[1] == "server":
    dgl.distributed.start_server(0, "ip_config.txt", 1, 2, dgl.distributed.ServerState(None, None, None))
else:
    dgl.distributed.connect_to_server("ip_config.txt", 1)
    1 / int(sys.argv[1])
"""


def test_a_client_that_raises_ends_the_job_instead_of_waiting_at_the_exit_barrier(python, network, tmp_path):
    (tmp_path / "ip_config.txt").write_text(f"127.0.0.1 {network.ports()[0]}\n")
    program = blocks("docs/dgl-python.md")[0] + PLAIN
    variables = {"cwd": tmp_path, "DGLBACKEND": "pytorch", "DGL_DIST_MODE": "distributed"}
    server, raising, exiting = (python("-c", program, role, **variables) for role in ("server", 0, 1))
    for process in server, raising, exiting:
        errors = process.communicate(timeout=WAIT_LIMIT)[1].decode()
        assert re.search(r"job has failed: client [01] raised ZeroDivisionError", errors), errors
    assert server.returncode == raising.returncode == 1


def test_installing_too_late_is_refused(monkeypatch):
    monkeypatch.setenv("DGL_DIST_MODE", "distributed")
    monkeypatch.setattr(dgl.distributed.dist_context, "INITIALIZED", True)
    with pytest.raises(rankcall.StateError, match=r"before dgl\.distributed\.initialize"):
        rankcall.dgl.install()


@pytest.mark.parametrize("version", ["1.1.3", "2.6a240101", "3.0"])
def test_another_version_of_dgl_is_refused(monkeypatch, version):
    monkeypatch.setattr(dgl, "__version__", version)
    with pytest.raises(rankcall.StateError, match=rf"2\.0 to 2\.5, not with {version}"):
        rankcall.dgl.install()
