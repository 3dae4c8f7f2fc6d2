"""`rankcall` and `python -m rankcall` are the Go program and the demo, however the package was installed."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from environments import ENVIRONMENT, PLAIN, PORTABLE, Environment

from support import ANY_PORT, ROOT, VERSION, WAIT_LIMIT, assert_demo_output

MODULE = [sys.executable, "-m", "rankcall"]
CHECKOUT = str(ROOT / "capi/python")
DEMO_LINE = re.compile(rb"\nWith the Python package:\n  rankcall demo +Run a controller .*\n\Z")


class Command:
    def __init__(self, words, **variables):
        self.words, self.environment = words, {**ENVIRONMENT, **variables}

    def run(self, *arguments, **options):
        command = [*self.words, *arguments]
        done = subprocess.run(
            command, cwd="/", env=self.environment, capture_output=True, timeout=WAIT_LIMIT, **options
        )
        return done.returncode, done.stdout, done.stderr

    @contextlib.contextmanager
    def controller(self):
        """A controller that waits for its one rank, its address, and that of its status."""
        command = [
            *self.words,
            "controller",
            "--listen",
            ANY_PORT,
            "--status-listen",
            ANY_PORT,
            "--world",
            "1",
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, cwd="/", env=self.environment, text=True, **pipes) as process:
            try:
                addresses = [re.search(r"127\.0\.0\.1:\d+", process.stderr.readline())[0] for _ in range(2)]
                yield process, *addresses
            finally:
                process.kill()


@pytest.fixture(scope="module")
def program():
    """The Go program, as make built it."""
    return Command([os.environ["RANKCALL_COMMAND"]])


@pytest.fixture(scope="module")
def ways(find_wheel, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ways") / "with a space"
    directory.mkdir()
    user, target = directory / "user", directory / "target"
    # Only an environment that sees the system's packages allows --user.
    environment = Environment(sys.executable, directory, "--without-pip", "--system-site-packages")
    own = Environment(sys.executable, tmp_path_factory.mktemp("own"), "--without-pip")

    def install(into, *arguments, **variables):
        pip = [sys.executable, "-m", "pip", "--python", into.python]
        into.run(*pip, "install", "--no-index", "--ignore-installed", *arguments, **variables)

    install(own, find_wheel(PORTABLE))
    install(environment, "--user", find_wheel(PLAIN), PYTHONUSERBASE=str(user))
    install(environment, "--target", target, find_wheel(PLAIN))
    module = [environment.python, "-m", "rankcall"]
    library = Path(os.environ["RANKCALL_COMMAND"]).parents[1] / "lib/librankcall.so"
    return {
        "script": Command([own.command]),
        "module": Command([own.python, "-m", "rankcall"]),
        "user script": Command([user / "bin/rankcall"], PYTHONUSERBASE=str(user)),
        "user module": Command(module, PYTHONUSERBASE=str(user)),
        "target script": Command([target / "bin/rankcall"], PYTHONPATH=str(target)),
        "target module": Command(module, PYTHONPATH=str(target)),
        "checkout": Command(MODULE, PYTHONPATH=CHECKOUT, RANKCALL_LIBRARY=str(library)),
    }


@pytest.fixture(params=["script", "module"])
def command(ways, request):
    return ways[request.param]


@pytest.mark.parametrize(
    "way", ["script", "module", "user script", "user module", "target script", "target module", "checkout"]
)
def test_every_way_has_the_program_and_the_demo(ways, way):
    assert ways[way].run("version") == (0, f"rankcall {VERSION}\n".encode(), b"")
    status, output, errors = ways[way].run("demo")
    assert (status, errors) == (0, b"")
    assert_demo_output(output.decode())


@pytest.mark.parametrize(
    "arguments, status",
    [
        (["help", "keeper"], 0),
        (["status", "--help"], 0),
        (["keeper", "--job", f"absent-{uuid.uuid4().hex[:8]}", "--status"], 1),
        (["status", "--no-such-flag"], 2),
        ([b"not UTF-8: \xff"], 2),
        ([""], 2),
    ],
    ids=["help", "flags", "failure", "bad flag", "bad bytes", "empty"],
)
def test_it_answers_as_the_program_does(command, program, arguments, status):
    expected = program.run(*arguments)
    assert expected[0] == status
    assert command.run(*arguments) == expected


@pytest.mark.parametrize("arguments", [[], ["help"], ["--help"], ["-h"], ["help", "version"]], ids=str)
def test_the_overview_is_the_programs_with_the_demo(command, program, arguments):
    status, output, errors = command.run(*arguments)
    assert DEMO_LINE.search(output if arguments else errors)
    assert (status, DEMO_LINE.sub(b"", output), DEMO_LINE.sub(b"", errors)) == program.run(*arguments)


def test_the_demo_has_help_and_takes_no_argument(command):
    status, output, _ = command.run("help", "demo")
    assert status == 0 and output.startswith(b"usage: rankcall demo")
    assert command.run("demo", "--help") == (0, output, b"")
    status, _, errors = command.run("demo", "extra")
    assert status == 2 and b"extra" in errors


def test_an_action_goes_from_standard_input_to_standard_output(command):
    with command.controller() as (controller, address, _):
        controller.stdin.write('{"name":"checkpoint"}\n{"op":"exit"}\n')
        controller.stdin.close()
        assert command.run("worker", "--connect", address, "--ranks", "0")[0] == 0
        assert [json.loads(line)["ok"] for line in controller.stdout] == [True, True]
        assert controller.wait(WAIT_LIMIT) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_ends_it_as_it_does_the_program(command, program, number):
    def status_after_the_signal(started):
        with started.controller() as (controller, _, _):
            assert os.path.basename(os.readlink(f"/proc/{controller.pid}/exe")) == "rankcall"
            controller.send_signal(number)
            return controller.wait(WAIT_LIMIT)

    assert status_after_the_signal(command) == status_after_the_signal(program) != 0


def test_a_keeper_goes_into_the_background(command):
    keeper = ["keeper", "--job", f"install-{uuid.uuid4().hex[:8]}"]
    try:
        assert command.run(*keeper, "--linger", "1m")[0] == 0
        assert command.run(*keeper, "--status")[0] == 0
    finally:
        stopped = command.run(*keeper, "--stop")
    assert stopped[0] == 0
    assert command.run(*keeper, "--status")[0] == 1


def test_status_needs_neither_the_library_nor_the_demos_imports(command):
    traced = Command(command.words, RANKCALL_LIBRARY="/absent.so", PYTHONPROFILEIMPORTTIME="1")
    with command.controller() as (_, _, address):
        status, _, errors = traced.run("status", "--connect", address)
    assert status == 0, errors
    imported = set(re.findall(r"\| +(\S+)\n", errors.decode()))
    assert "rankcall._command" in imported
    assert not imported & {"argparse", "multiprocessing", "subprocess"}


@pytest.fixture
def tree(tmp_path):
    """The checkout's package, with a library in a tree that has no bin/rankcall yet."""
    (tmp_path / "bin").mkdir()
    return Command(MODULE, PYTHONPATH=CHECKOUT, RANKCALL_LIBRARY=str(tmp_path / "lib/librankcall.so"))


@pytest.mark.parametrize("setup", [":", "trap '' HUP INT"])
def test_the_program_ignores_only_the_signals_that_the_caller_did(tree, tmp_path, setup):
    """Go replaces most dispositions as it starts, so grep stands in for the program."""
    (tmp_path / "bin/rankcall").symlink_to(shutil.which("grep"))

    def masks(*words):
        shell = Command(["bash", "-c", f'{setup}; exec "$@"', "bash", *words], **tree.environment)
        return shell.run("-E", "Sig(Ign|Blk)", "/proc/self/status")

    assert masks(*MODULE) == masks("grep")
    assert masks("grep")[0] == 0


def test_a_checkout_without_the_program_says_what_to_do(tree):
    for command in (tree, Command(MODULE, PYTHONPATH=CHECKOUT)):
        status, output, errors = command.run("version")
        assert (status, output) == (1, b"")
        assert re.fullmatch(rb"rankcall: .*`pip install \.`.*`make library`.*RANKCALL_LIBRARY=.*\n", errors)


def test_a_program_that_cannot_run_is_named(tree, tmp_path):
    (tmp_path / "bin/rankcall").touch()
    complaint = f"rankcall: cannot run {tmp_path}/bin/rankcall: Permission denied\n"
    assert tree.run("version") == (1, b"", complaint.encode())


def test_pips_script_is_not_taken_for_the_program(ways, tree, tmp_path):
    shutil.copy(ways["script"].words[0], tmp_path / "bin")
    status, _, errors = tree.run("version")
    assert status == 1 and b"is not the Go program" in errors
