"""Runs `make install` from a new build directory, moves the result, and uses it as a consumer would."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
# Without what the make that runs the tests passes down, and without a way to another copy of the library.
UNWANTED = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL", "DESTDIR", "LD_LIBRARY_PATH", "RANKCALL_LIBRARY"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in UNWANTED}
NOTICES = "share/doc/rankcall/THIRD_PARTY_NOTICES.txt"
CONSUMER_TOOLS = ["as", "c++", "cc", "cmake", "ld", "make", "pkg-config", "uname"]
CPP_EXAMPLES = ["bus", "dgl", "engine", "ps", "rpc"]
# The comment after a statement that prints is a line of the output.
PROMISE = re.compile(r"(?:std::cout|printf|puts)[^;]*; +// (.*)")


def run(*command: str | Path, succeeds: bool = True, **variables: str) -> str:
    environment = {**ENVIRONMENT, **variables}
    done = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if (done.returncode == 0) != succeeds:
        raise AssertionError(f"{shlex.join(map(str, command))} gave {done.returncode}:\n{done.stdout}")
    return done.stdout


class Installation(unittest.TestCase):
    scratch: Path
    prefix: Path
    path_without_go: str

    @classmethod
    def setUpClass(cls) -> None:
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        cls.scratch = Path(directory.name)
        cls.prefix = cls.scratch / "moved"
        tools = cls.scratch / "tools"
        tools.mkdir()
        for tool in filter(None, map(shutil.which, CONSUMER_TOOLS)):
            (tools / Path(tool).name).symlink_to(tool)
        cls.path_without_go = str(tools)

    @classmethod
    def make(cls, *arguments: str, succeeds: bool = True, **variables: str) -> str:
        return run(
            "make", "-C", ROOT, f"BUILD={cls.scratch}/build", *arguments, succeeds=succeeds, **variables
        )

    @classmethod
    def install(cls) -> None:
        # Neither a C++ compiler nor pip may be needed.
        stage, unused = cls.scratch / "stage", cls.scratch / "never-made"
        cls.make("install", f"DESTDIR={stage}", f"PREFIX={unused}", CXX="false", PIP_NO_INDEX="1")
        (stage / unused.relative_to("/")).rename(cls.prefix)
        shutil.rmtree(cls.scratch / "build")

    def version(self) -> str:
        return (self.prefix / "lib/librankcall.so").resolve().name.removeprefix("librankcall.so.")


class InstallTest(Installation):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.install()
        shutil.copytree(HERE / "consumer", cls.scratch / "consumer")

    def configure(self, version: str, succeeds: bool = True) -> str:
        places = ["-S", f"{self.scratch}/consumer", "-B", f"{self.scratch}/consumer-build"]
        options = ["-GUnix Makefiles", f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DWANTED_VERSION={version}"]
        return run("cmake", *places, *options, succeeds=succeeds, PATH=self.path_without_go)

    def test_the_files(self) -> None:
        headers = [str(path.relative_to(ROOT)) for path in (ROOT / "include").rglob("*") if path.is_file()]
        others = [
            "bin/rankcall",
            "lib/librankcall.so",
            "lib/librankcall.so.0",
            f"lib/librankcall.so.{self.version()}",
            "lib/cmake/rankcall/rankcall-config.cmake",
            "lib/cmake/rankcall/rankcall-config-version.cmake",
            "lib/pkgconfig/rankcall.pc",
            "share/rankcall/action_engine.cpp",
            NOTICES,
        ]
        installed = [str(path.relative_to(self.prefix)) for path in self.prefix.rglob("*") if path.is_file()]
        self.assertCountEqual(installed, headers + others)
        self.assertIn("[librankcall.so.0]", run("readelf", "--dynamic", self.prefix / "lib/librankcall.so"))

    def test_the_notices_cover_all_that_is_linked(self) -> None:
        files = [self.prefix / name for name in (NOTICES, "lib/librankcall.so", "bin/rankcall")]
        run(sys.executable, HERE.parent / "notices/check_notices.py", *files)

    def test_a_cpp_consumer_with_cmake(self) -> None:
        self.configure("0.1")
        run("cmake", "--build", self.scratch / "consumer-build", PATH=self.path_without_go)
        self.assertEqual(run(self.scratch / "consumer-build/consumer"), f"{self.version()}: ok 0-2\n")

    def test_the_cpp_examples_print_what_they_promise(self) -> None:
        source, build = self.scratch / "examples", self.scratch / "examples-build"
        shutil.copytree(HERE / "examples", source)
        for system in CPP_EXAMPLES:
            shutil.copy(ROOT / f"docs/examples/{system}.cpp", source)
        options = ["-GUnix Makefiles", f"-DCMAKE_PREFIX_PATH={self.prefix}"]
        run("cmake", "-S", source, "-B", build, *options, PATH=self.path_without_go)
        run("cmake", "--build", build, "--parallel", "2", PATH=self.path_without_go)
        for system in CPP_EXAMPLES:
            with self.subTest(system):
                printed = run(build / system).splitlines()
                self.assertTrue(printed)
                for line in PROMISE.findall((source / f"{system}.cpp").read_text()):
                    self.assertIn(line, printed)

    def test_cmake_refuses_a_later_version(self) -> None:
        self.assertIn(f"version: {self.version()}", self.configure("0.999", succeeds=False))


class PkgConfigTest(Installation):
    def test_a_c_consumer(self) -> None:
        self.install()
        variables = {"PATH": self.path_without_go, "PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig"}

        def tool(*command: str | Path) -> str:
            return run(*command, succeeds=True, **variables)

        self.assertEqual(tool("pkg-config", "--modversion", "rankcall").strip(), self.version())
        source, program = (
            shutil.copy(ROOT / "docs/examples/minimal.c", self.scratch),
            self.scratch / "minimal",
        )
        tool(
            "cc",
            "-std=c99",
            source,
            "-o",
            program,
            *shlex.split(tool("pkg-config", "--cflags", "--libs", "rankcall")),
        )
        self.assertIn("ok 0-3", run(program, LD_LIBRARY_PATH=f"{self.prefix}/lib"))


class MakePreloadTest(Installation):
    def test_a_wrong_directory_is_refused(self) -> None:
        self.assertIn("make preload MINDIO_SRC=DIR", self.make("preload", "MINDIO_SRC=", succeeds=False))
        complaint = self.make("preload", f"MINDIO_SRC={self.scratch}", succeeds=False)
        self.assertIn("MINDIO_SRC must name a mind-cluster checkout", complaint)

    def test_the_installed_preload_replaces_the_engine(self) -> None:
        # The stand-in headers, laid out as a checkout that has never been built.
        checkout = self.scratch / "checkout"
        tft = checkout / "component/mindio/tft"
        headers = shutil.copytree(ROOT / "cpp_harness/host", tft / "src/csrc/framework/controller")
        with (headers / "action_engine.h").open("a") as header:
            header.write('#include "securec.h"\n')
        for source in (checkout, tft):
            self.make("preload", f"MINDIO_SRC={source}")
        self.install()

        program = Path(os.environ["FAKE_HOST_PROGRAM"])
        output = run(program, LD_PRELOAD=f"{self.prefix}/lib/librankcall_preload.so")
        self.assertIn(f"log [TTP] rankcall {self.version()} is the action engine", output)


if __name__ == "__main__":
    unittest.main()
