"""Installs the package in new environments outside the checkout, as a user would: `make test-wheel`."""

import os
import platform
import subprocess
import sys
import zipfile
from email.parser import BytesParser

import pytest

from manual import blocks
from support import ROOT, VERSION, assert_demo_output

# Without what make passes down, and without a way to the checkout's package or library.
UNWANTED = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL", "LD_LIBRARY_PATH", "PYTHONPATH", "RANKCALL_LIBRARY"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in UNWANTED}
PLAIN = f"linux_{platform.machine()}"
PORTABLE = f"manylinux*_{platform.machine()}"


class Environment:
    def __init__(self, python, directory):
        self.directory = directory
        self.run(python, "-m", "venv", "venv")

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.directory, env=ENVIRONMENT, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def module(self, *arguments):
        return self.run(self.directory / "venv/bin/python", "-m", *arguments)


@pytest.fixture
def find_wheel(pytestconfig):
    def find(tag):
        (wheel,) = pytestconfig.getoption("wheels").absolute().glob(f"rankcall-{VERSION}-py3-none-{tag}.whl")
        return wheel

    return find


@pytest.mark.parametrize("tag", [PLAIN, PORTABLE])
def test_wheel_holds_the_package_and_the_library_alone(find_wheel, tag):
    sources = ROOT / "capi/python"
    modules = {str(path.relative_to(sources)) for path in sources.rglob("*.py")}
    with zipfile.ZipFile(find_wheel(tag)) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
        metadata = BytesParser().parsebytes(wheel.read(f"rankcall-{VERSION}.dist-info/METADATA"))
    assert files == modules | {"rankcall/py.typed", "rankcall/librankcall.so.0"}
    assert metadata.get_all("Provides-Extra") == ["numpy", "torch", "accelerate", "lightning", "transformers"]
    assert all("extra ==" in requirement for requirement in metadata.get_all("Requires-Dist"))


def test_portable_wheel_needs_no_more_than_its_tag_says(find_wheel, tmp_path):
    with zipfile.ZipFile(find_wheel(PORTABLE)) as wheel:
        library = wheel.extract("rankcall/librankcall.so.0", tmp_path)
    check = [sys.executable, ROOT / "tests/packaging/portable/check_versions.py", library]
    assert subprocess.run(check, timeout=60).returncode == 0


def test_demo_from_the_wheel(find_wheel, tmp_path):
    environment = Environment(sys.executable, tmp_path)
    environment.module("pip", "install", "--no-index", find_wheel(PLAIN))
    assert_demo_output(environment.module("rankcall", "demo"))


def test_every_test_passes_on_the_portable_wheel(find_wheel, other_python, tmp_path):
    environment = Environment(other_python, tmp_path)
    environment.module("pip", "install", find_wheel(PORTABLE), "-r", ROOT / ".ci/requirements/pytest.txt")
    assert " passed" in environment.module("pytest", "-p", "no:cacheprovider", ROOT / "tests/python")


def test_demo_from_git(other_python, tmp_path):
    """This installs the last commit, not the working tree."""
    environment = Environment(other_python, tmp_path)
    environment.module("pip", "install", f"git+{ROOT.as_uri()}")
    assert_demo_output(environment.module("rankcall", "demo"))


def test_the_first_commands_of_the_manual(tmp_path):
    (commands,) = blocks("docs/python.md", "sh")
    script = f'. venv/bin/activate; cd "$1"\n{commands}'
    assert_demo_output(Environment(sys.executable, tmp_path).run("bash", "-ec", script, "bash", ROOT))
