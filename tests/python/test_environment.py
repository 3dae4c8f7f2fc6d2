import pytest

import rankcall
from rankcall import _environment
from support import WAIT_LIMIT


@pytest.fixture
def environment(monkeypatch):
    for name in ("RANK", "SLURM_PROCID", "RANKCALL_CONNECT", "MASTER_ADDR"):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(*each) for each in variables.items()]


@pytest.mark.parametrize(
    "variables, rank",
    [
        ({"RANK": "2"}, 2),
        ({"SLURM_PROCID": "1"}, 1),
        ({"RANK": "0", "SLURM_PROCID": "1"}, 0),
        ({"RANK": "", "SLURM_PROCID": "1"}, 1),
    ],
)
def test_rank(environment, new_controller, variables, rank):
    controller = new_controller(3, job="job")
    environment({**variables, "RANKCALL_CONNECT": controller.address})
    with rankcall.Worker.from_env(job="job").start() as worker:
        assert worker.rank == controller.next_event(WAIT_LIMIT).rank == rank


def test_argument_beats_the_environment(environment, new_controller):
    named, given = new_controller(), new_controller()
    environment({"RANK": "0", "RANKCALL_CONNECT": named.address})
    with rankcall.Worker.from_env(given.address).start():
        assert given.next_event(WAIT_LIMIT).kind == "joined"


@pytest.mark.parametrize(
    "variables, address",
    [
        ({"MASTER_ADDR": "localhost"}, "localhost:29600"),
        ({"MASTER_ADDR": "::1"}, "[::1]:29600"),
        ({"MASTER_ADDR": "[::1]"}, "[::1]:29600"),
        ({"MASTER_ADDR": "localhost", "RANKCALL_CONNECT": "127.0.0.1:7"}, "127.0.0.1:7"),
    ],
)
def test_address(environment, variables, address):
    environment(variables)
    assert _environment.controller() == address


@pytest.mark.parametrize(
    "variables, message",
    [
        ({"MASTER_ADDR": "localhost"}, "neither RANK nor SLURM_PROCID"),
        ({"RANK": "0"}, "neither RANKCALL_CONNECT nor MASTER_ADDR"),
        ({"RANK": "one", "MASTER_ADDR": "localhost"}, "RANK must be a whole number"),
        ({"RANK": "-1", "MASTER_ADDR": "localhost"}, "rank must be from 0"),
    ],
)
def test_bad_environment(environment, variables, message):
    environment(variables)
    with pytest.raises(rankcall.ArgumentError, match=message):
        rankcall.Worker.from_env()
