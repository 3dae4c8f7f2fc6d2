import os

import pytest
import torch.distributed as dist

pytest.register_assert_rewrite("commands", "jobs", "processes", "ranks", "supervisors")

from processes import adopt_orphans, end_descendants  # noqa: E402
from ranks import Launch  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="chooses the victims and the moments")
    parser.addoption("--layout", default="ddp", help="of the job that gets a hundred faults")


def pytest_configure():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # The server that forks ranks does not get this process's path in time for its imports.
    os.environ["PYTHONPATH"] = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    adopt_orphans()


@pytest.fixture(autouse=True)
def no_leftovers():
    yield
    end_descendants()


@pytest.fixture
def launch(tmp_path):
    """Starts ranks, as `ranks.Launch` does."""
    launches = []

    def start(*arguments, **options):
        launches.append(Launch(tmp_path / f"launch-{len(launches)}", *arguments, **options))
        return launches[-1]

    yield start
    for each in launches:
        print(f"---- a launch ----\n{each.output}")


@pytest.fixture
def process_group():
    """This process as a world of one rank."""
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()
