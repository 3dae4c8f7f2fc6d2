import itertools

import pytest

import rankcall
from rankcall import _environment
from support import WAIT_LIMIT


@pytest.fixture
def environment(monkeypatch):
    others = ("LOCAL_RANK", "PADDLE_RANK_IN_NODE", "RANKCALL_CONNECT", "MASTER_ADDR")
    for name in (*_environment.RANK_VARIABLES, *others):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(*each) for each in variables.items()]


@pytest.mark.parametrize(
    "variables, rank",
    [
        ({"RANK": "2"}, 2),
        ({"SLURM_PROCID": "1"}, 1),
        ({"RANK": "0", "SLURM_PROCID": "1"}, 0),
        ({"OMPI_COMM_WORLD_RANK": "2", "SLURM_PROCID": "0"}, 2),
        ({"OMPI_COMM_WORLD_RANK": "2", "RANK": "2"}, 2),
        ({"RANK": "", "SLURM_PROCID": "1"}, 1),
    ],
)
def test_rank(environment, new_controller, variables, rank):
    controller = new_controller(3, job="job")
    environment({**variables, "RANKCALL_CONNECT": controller.address})
    with rankcall.Worker.from_env(job="job").start() as worker:
        assert worker.rank == controller.next_event(WAIT_LIMIT).rank == rank


def torchrun(rank):
    return {"RANK": str(rank), "LOCAL_RANK": "0"}


def paddle(rank):
    return {"PADDLE_TRAINER_ID": str(rank), "PADDLE_RANK_IN_NODE": "0"}


def open_mpi(rank):
    return {"OMPI_COMM_WORLD_RANK": str(rank), "PMIX_RANK": str(rank)}


def mpich(rank):
    return {"PMI_RANK": str(rank)}


def mpich_with_port(rank):
    return {"PMI_ID": str(rank)}


def prterun(rank):
    return {"PMIX_RANK": str(rank)}


def slurm(rank):
    return {"SLURM_PROCID": str(rank)}


def slurm_with_pmi2(rank):
    return slurm(rank) | {"PMI_RANK": str(rank)}


def slurm_with_pmix(rank):
    return slurm(rank) | {"PMIX_RANK": str(rank)}


def indexed_job(rank):
    return {"JOB_COMPLETION_INDEX": str(rank)}


def kubeflow(rank):
    return {"RANK": str(rank)}


def script(rank):
    return {"RANK": str(rank)}


def nestings(*levels):
    """Every choice of at most one launcher from each level."""
    for choice in itertools.product(*([None, *level] for level in levels)):
        yield [launcher for launcher in choice if launcher]


SLURMS = [slurm, slurm_with_pmi2, slurm_with_pmix]
MPIS = [open_mpi, mpich, mpich_with_port, prterun]
# The launchers of a process, the outermost first.
NESTINGS = [
    *filter(None, nestings([indexed_job], SLURMS, MPIS, [torchrun, paddle])),
    *([outer, script] for outer in (indexed_job, *SLURMS)),
    *([kubeflow, inner] for inner in (torchrun, paddle)),
    [kubeflow, open_mpi, paddle],
]


@pytest.mark.parametrize("launchers", NESTINGS, ids=lambda each: "-".join(one.__name__ for one in each))
def test_innermost_launcher_gives_the_rank(environment, launchers):
    for ranks in itertools.product(range(3), repeat=len(launchers)):
        for launcher, rank in zip(launchers, ranks):
            environment(launcher(rank))
        assert _environment.rank() == ranks[-1], ranks


@pytest.mark.parametrize(
    "variables, found",
    [
        (kubeflow(0) | open_mpi(1), "RANK=0 and OMPI_COMM_WORLD_RANK=1"),
        (torchrun(0) | paddle(1), "RANK=0 and PADDLE_TRAINER_ID=1"),
        (slurm(0) | open_mpi(1) | mpich(2), "OMPI_COMM_WORLD_RANK=1 and PMI_RANK=2"),
    ],
)
def test_ambiguous_rank_is_refused(environment, variables, found):
    environment(variables)
    with pytest.raises(rankcall.ArgumentError, match=f"ambiguous, with {found}"):
        rankcall.Worker.from_env("127.0.0.1:1")


def test_argument_beats_the_environment(environment, new_controller):
    named, given = new_controller(), new_controller()
    environment({"RANK": "0", "RANKCALL_CONNECT": named.address})
    with rankcall.Worker.from_env(given.address).start():
        assert given.next_event(WAIT_LIMIT).kind == "joined"


@pytest.mark.parametrize(
    "variables, address",
    [
        ({"MASTER_ADDR": "localhost"}, "localhost:29600"),
        ({"MASTER_ADDR": "localhost:29500"}, "localhost:29600"),
        ({"MASTER_ADDR": "127.0.0.1:29500"}, "127.0.0.1:29600"),
        ({"MASTER_ADDR": "[::1]:29500"}, "[::1]:29600"),
        ({"MASTER_ADDR": "fe80::1%lo"}, "[fe80::1%lo]:29600"),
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
        ({"MASTER_ADDR": "localhost"}, "none of RANK, .*SLURM_PROCID.* is set"),
        *(
            ({"RANK": "0", "MASTER_ADDR": address}, "MASTER_ADDR must be HOST")
            for address in ("tcp://localhost:1", "localhost:", ":1", "::1:29500", "node[1-4]", "a,b")
        ),
        ({"RANK": "0"}, "neither RANKCALL_CONNECT nor MASTER_ADDR"),
        ({"RANK": "one", "MASTER_ADDR": "localhost"}, "RANK must be a whole number"),
        ({"RANK": "-1", "MASTER_ADDR": "localhost"}, "rank must be from 0"),
    ],
)
def test_bad_environment(environment, variables, message):
    environment(variables)
    with pytest.raises(rankcall.ArgumentError, match=message):
        rankcall.Worker.from_env()
