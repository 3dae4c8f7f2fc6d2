"""Agreement on fresh keys, in a store that earlier attempts have used."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch.distributed as dist

import rankcall
from rankcall.torch._process_group import agree_on_prefix


def attempt(store, arrivals):
    with ThreadPoolExecutor(len(arrivals)) as pool:
        prefixes = []
        for rank in arrivals:
            prefixes.append(pool.submit(agree_on_prefix, store, rank, len(arrivals)))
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
    store.set_timeout(timedelta(seconds=0.1))
    with pytest.raises(rankcall.Timeout, match="rank 1 did not call"):
        agree_on_prefix(store, 0, 2)
