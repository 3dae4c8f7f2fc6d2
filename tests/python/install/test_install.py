"""Installs the package in new environments outside the checkout, as a user would: `make test-wheel`."""

import platform
import subprocess
import sys
import zipfile
from email.parser import BytesParser

import pytest
from environments import PLAIN, PORTABLE, Environment

from manual import blocks
from support import ROOT, VERSION, assert_demo_output

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
LIBRARY, PROGRAM = "rankcall/librankcall.so.0", "rankcall/bin/rankcall"
NOTICES = f"rankcall-{VERSION}.dist-info/licenses/THIRD_PARTY_NOTICES.txt"
TAGS = [PLAIN, *(f"manylinux*_{architecture}" for architecture in ARCHITECTURES)]


def passes(script, *arguments):
    command = [sys.executable, ROOT / "tests/packaging" / script, *arguments]
    return subprocess.run(command, timeout=120).returncode == 0


@pytest.mark.parametrize("tag", TAGS)
def test_wheel_holds_the_package_the_library_and_the_command_alone(find_wheel, tag):
    sources = ROOT / "capi/python"
    modules = {str(path.relative_to(sources)) for path in sources.rglob("*.py")}
    with zipfile.ZipFile(find_wheel(tag)) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
        metadata = BytesParser().parsebytes(wheel.read(f"rankcall-{VERSION}.dist-info/METADATA"))
    assert files == modules | {"rankcall/py.typed", LIBRARY, PROGRAM}
    assert metadata.get_all("Provides-Extra") == ["numpy", "torch", "accelerate", "lightning", "transformers"]
    assert all("extra ==" in requirement for requirement in metadata.get_all("Requires-Dist"))


@pytest.mark.parametrize("tag", TAGS)
def test_wheel_has_the_notices_of_all_that_is_linked(find_wheel, tag, tmp_path):
    with zipfile.ZipFile(find_wheel(tag)) as wheel:
        files = [wheel.extract(name, tmp_path) for name in (NOTICES, LIBRARY, PROGRAM)]
        assert f"{NOTICES},sha256=" in wheel.read(f"rankcall-{VERSION}.dist-info/RECORD").decode()
    assert passes("notices/check_notices.py", *files)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_portable_wheel_needs_no_more_than_its_tag_says(find_wheel, architecture, tmp_path):
    install = ["pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", tmp_path]
    wheel = [f"--platform=manylinux2014_{architecture}", find_wheel(f"manylinux*_{architecture}")]
    subprocess.run([sys.executable, "-m", *install, *wheel], check=True, timeout=120)
    assert passes("portable/check_versions.py", tmp_path / LIBRARY)

    for name in (LIBRARY, PROGRAM):
        description = subprocess.check_output(["go", "version", "-m", tmp_path / name], text=True)
        assert f"GOARCH={ARCHITECTURES[architecture]}\n" in description
    assert b"INTERP" not in subprocess.check_output(["readelf", "--segments", tmp_path / PROGRAM])
    emulator = [] if architecture == platform.machine() else [f"qemu-{architecture}"]
    version = subprocess.check_output([*emulator, tmp_path / PROGRAM, "version"], text=True, timeout=60)
    assert version == f"rankcall {VERSION}\n"


def test_demo_from_the_wheel(find_wheel, tmp_path):
    environment = Environment(sys.executable, tmp_path)
    environment.module("pip", "install", "--no-index", find_wheel(PLAIN))
    assert_demo_output(environment.module("rankcall", "demo"))


def test_every_test_passes_on_the_portable_wheel(find_wheel, other_python, tmp_path):
    environment = Environment(other_python, tmp_path)
    environment.module("pip", "install", find_wheel(PORTABLE), "-r", ROOT / ".ci/requirements/pytest.txt")
    tests = ["pytest", "-p", "no:cacheprovider", ROOT / "tests/python"]
    assert " passed" in environment.module(*tests, RANKCALL_COMMAND=str(environment.command))


def test_demo_from_git(other_python, tmp_path):
    """This installs the last commit, not the working tree."""
    environment = Environment(other_python, tmp_path)
    environment.module("pip", "install", f"git+{ROOT.as_uri()}")
    assert environment.run(environment.command, "version") == f"rankcall {VERSION}\n"
    assert_demo_output(environment.module("rankcall", "demo"))


def test_the_first_commands_of_the_manual(tmp_path):
    (commands,) = blocks("docs/python.md", "sh")
    script = f'. venv/bin/activate; cd "$1"\n{commands}'
    assert_demo_output(Environment(sys.executable, tmp_path).run("bash", "-ec", script, "bash", ROOT))
