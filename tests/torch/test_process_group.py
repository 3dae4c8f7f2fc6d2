"""init_process_group takes what PyTorch's takes, and uses fresh keys in a store that has old ones."""

import inspect
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import rankcall
from rankcall.torch import init_process_group
from rankcall.torch._process_group import agree_on_prefix

MINUTE = timedelta(minutes=1)


def attempt(store, arrivals):
    with ThreadPoolExecutor(len(arrivals)) as pool:
        prefixes = []
        for rank in arrivals:
            prefixes.append(pool.submit(agree_on_prefix, store, rank, len(arrivals), MINUTE))
            time.sleep(0.05)  # Lets it see the old keys of those that come later.
    return {prefix.result() for prefix in prefixes}


def test_every_attempt_agrees_on_a_new_prefix_whoever_comes_first():
    store = dist.HashStore()
    agreed = [attempt(store, arrivals) for arrivals in ([0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 0], [0])]
    assert [len(prefixes) for prefixes in agreed] == [1] * 5
    assert len(set.union(*agreed)) == 5


def test_a_rank_of_an_earlier_attempt_does_not_count_as_present():
    store = dist.HashStore()
    attempt(store, [0, 1])
    with pytest.raises(rankcall.Timeout, match="rank 1 did not call"):
        agree_on_prefix(store, 0, 2, timedelta(seconds=0.1))


def test_the_positional_arguments_are_pytorchs():
    theirs = inspect.signature(dist.init_process_group).parameters.values()
    ours = list(inspect.signature(init_process_group).parameters.values())[:6]
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs][:6]


def join_in_every_way(rank, home):
    number = rank.number
    # Rank 0's server stands for torchrun's, which keeps its keys from one attempt to the next.
    listener = socket.create_server(("127.0.0.1", 0))
    port, sharing = listener.getsockname()[1], {"multi_tenant": True, "wait_for_workers": False}
    server = dist.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach(), **sharing)
    ports = [server.port]
    dist.broadcast_object_list(ports)
    kept, url = dist.FileStore(str(home / "kept"), 2), f"tcp://127.0.0.1:{ports[0]}"
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(ports[0]))
    place = {"rank": number, "world_size": 2}

    def from_environment():
        os.environ.update(RANK=str(number), WORLD_SIZE="2")
        os.environ.update(TORCHELASTIC_USE_AGENT_STORE="True", TORCHELASTIC_RESTART_COUNT="0")
        init_process_group()

    sums = []
    for join in (
        lambda: init_process_group("gloo", **place),
        lambda: init_process_group(backend="gloo", init_method=url, timeout=MINUTE, **place),
        lambda: init_process_group("gloo", f"{url}?rank={number}&world_size=2"),
        lambda: init_process_group("gloo", f"file://{home}/file", MINUTE, 2, number, None, "name"),
        lambda: init_process_group("gloo", store=kept, pg_options=None, device_id=None, **place),
        lambda: init_process_group("gloo", None, None, 2, number, kept),
        from_environment,
    ):
        dist.barrier()
        dist.destroy_process_group()
        join()
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
        sums.append([dist.get_rank(), total.item()])
    rank.note("result", digest=sums)
    dist.barrier()


def test_every_way_to_find_the_other_ranks(launch, tmp_path):
    assert launch(2, join_in_every_way, tmp_path).results() == [[[0, 3]] * 7, [[1, 3]] * 7]


@pytest.mark.parametrize(
    "arguments",
    [
        {"store": dist.HashStore()},
        {"store": dist.HashStore(), "init_method": "env://", "rank": 0, "world_size": 2},
        {"init_method": "unknown://", "rank": 0, "world_size": 2},
        {"timeout": 5, "rank": 0, "world_size": 2},
    ],
)
def test_a_mistake_gets_pytorchs_own_error(arguments):
    with pytest.raises(Exception) as theirs:
        dist.init_process_group("gloo", **arguments)
    with pytest.raises(theirs.type) as ours:
        init_process_group("gloo", **arguments)
    assert str(ours.value) == str(theirs.value)


def test_a_second_call_is_refused_without_waiting(process_group):
    with pytest.raises(ValueError, match="twice"):
        init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=2)


def test_further_arguments_reach_pytorch():
    device = torch.device("cuda", 0)
    with mock.patch.object(dist, "init_process_group") as theirs:
        init_process_group("nccl", None, None, 1, 0, dist.HashStore(), "name", device_id=device)
        init_process_group("mpi")
    assert theirs.call_args_list == [
        mock.call("nccl", None, None, 1, 0, mock.ANY, "name", device_id=device),
        mock.call("mpi", None, None, -1, -1, None),
    ]


class StoreWithoutCheck(dist.Store):
    """It has what torch_npu's store has."""

    def __init__(self, path):
        super().__init__()
        self._inner = dist.FileStore(path, 2)

    def set(self, key, value):
        self._inner.set(key, value)

    def get(self, key):
        return self._inner.get(key)

    def add(self, key, amount):
        return self._inner.add(key, amount)

    def wait(self, *arguments):
        self._inner.wait(*arguments)

    def check(self, keys):
        raise RuntimeError("unsupported")


def join_as_with_torch_npu(rank, home):
    store = StoreWithoutCheck(str(home / "npu"))

    def rendezvous(*arguments, **_):
        assert arguments[0] == "env://"  # torch_npu looks only at the positional argument.
        yield store, rank.number, 2

    dist.barrier()
    dist.destroy_process_group()
    dist.distributed_c10d.rendezvous = rendezvous
    init_process_group("gloo")
    dist.all_reduce(total := torch.tensor(rank.number + 1))
    rank.note("result", digest=total.item())


def test_a_replaced_rendezvous_whose_store_has_no_check(launch, tmp_path):
    assert launch(2, join_as_with_torch_npu, tmp_path).results() == [3, 3]
