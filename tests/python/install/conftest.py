from pathlib import Path

import pytest

from support import VERSION


def pytest_addoption(parser):
    parser.addoption("--wheels", type=Path, help="where `make wheel` and `make portable-wheel` left theirs")
    parser.addoption("--python", type=Path, action="append", default=[], help="another interpreter to try")


def pytest_generate_tests(metafunc):
    if "other_python" in metafunc.fixturenames:
        pythons = [path.absolute() for path in metafunc.config.getoption("python")]
        metafunc.parametrize("other_python", pythons, ids=[path.parents[1].name for path in pythons])


@pytest.fixture(scope="session")
def find_wheel(pytestconfig):
    def find(tag):
        (wheel,) = pytestconfig.getoption("wheels").absolute().glob(f"rankcall-{VERSION}-py3-none-{tag}.whl")
        return wheel

    return find
