"""Runs the fake hosts under the preload, each in a process with no other variable set.

test_preload.py BUILD_DIRECTORY LIBRANKCALL [EMULATOR [OPTION...]]
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD, LIBRANKCALL, EMULATOR = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
WAYS_TO_LOAD = ["local", "global", "linked"]
CONTROLLERS = 2

RANKCALL_OUTPUT = ["initialized 0", "reply hook", "reply hook", "status hook", "processed 1"]
OWN_OUTPUT = [
    "own ReplyRegister 14 1",
    "own Initialize 1 1 2",
    "initialized 0",
    "own ReplyParseRegister 14 1",
    "own RankStatusRegister 1",
    "own Process 3 1 1 40000 3",
    "processed 4",
]


class PreloadTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory = Path(scratch.name)
        self.stub = Path(shutil.copy(BUILD / "librankcall_preload.so", self.directory))
        self.adapter = Path(shutil.copy(BUILD / "librankcall_mindio.so", self.directory))
        self.library = self.directory / "librankcall.so.0"
        self.library.symlink_to(LIBRANKCALL)
        self.environment = {"LD_PRELOAD": str(self.stub)}

    def run_host(self, host: str, way: str) -> tuple[list[str], str]:
        """Returns the lines of standard output, and standard error."""
        [library] = (BUILD / host).glob("*.so")
        program = [BUILD / host / "links_host"] if way == "linked" else [BUILD / "opens_host", way, library]
        # qemu itself must not be given the preload.
        launcher = ["env", "-i", *(f"{name}={value}" for name, value in self.environment.items())]
        if EMULATOR:
            launcher = [*EMULATOR, *(f for variable in launcher[2:] for f in ("-E", variable))]
        command = [*launcher, *map(str, program)]
        run = subprocess.run(command, cwd=self.directory, capture_output=True, text=True, timeout=60)
        self.assertEqual(run.returncode, 0, run.stderr)
        return run.stdout.splitlines(), run.stderr

    def assert_rankcall_runs(self) -> None:
        for way in WAYS_TO_LOAD:
            with self.subTest(way):
                lines, errors = self.run_host("whole", way)
                self.assertEqual(errors, "")
                log = "\n".join(line for line in lines if line.startswith("log "))
                self.assertEqual(len(re.findall(r"rankcall \S+ is the action engine", log)), CONTROLLERS)
                self.assertEqual(log.count("ok 0, failed 1 (status 1)"), CONTROLLERS)
                others = [line for line in lines if not line.startswith("log ")]
                self.assertCountEqual(others, RANKCALL_OUTPUT * CONTROLLERS)

    def assert_falls_back(self, cause: str, host: str = "whole") -> None:
        for way in WAYS_TO_LOAD:
            with self.subTest(way):
                lines, errors = self.run_host(host, way)
                self.assertRegex(
                    errors, rf"\Arankcall: the host's own action engine is in use: .*{cause}.*\n\Z"
                )
                self.assertCountEqual(lines, OWN_OUTPUT * CONTROLLERS)

    def test_rankcall_replaces_the_engine(self) -> None:
        self.assert_rankcall_runs()

    def test_it_watches_the_links(self) -> None:
        self.environment["FAKE_HOST_LOSES_A_RANK"] = "1"
        lines, _ = self.run_host("whole", "local")
        self.assertIn("ok 0-6, lost 7", lines[-1])

    def test_the_path_may_be_relative(self) -> None:
        self.environment["LD_PRELOAD"] = f"./{self.stub.name}"
        self.assert_rankcall_runs()

    def test_the_path_may_be_a_link(self) -> None:
        link = self.directory / "elsewhere/link.so"
        link.parent.mkdir()
        link.symlink_to(self.stub)
        self.environment["LD_PRELOAD"] = str(link)
        self.assert_rankcall_runs()

    def test_the_variable_names_another_library(self) -> None:
        self.library.unlink()
        self.environment["RANKCALL_LIBRARY"] = str(LIBRANKCALL)
        self.assert_rankcall_runs()

    def test_a_process_without_a_controller_loads_only_the_stub(self) -> None:
        lines, errors = self.run_host("whole", "idle")
        self.assertEqual([line for line in lines if "librankcall" in line], [str(self.stub)])
        self.assertEqual(errors, "")

    def test_a_missing_adapter(self) -> None:
        self.adapter.unlink()
        self.assert_falls_back("librankcall_mindio.so: cannot open")

    def test_a_file_that_is_not_the_adapter(self) -> None:
        shutil.copy(BUILD / "host_name/libttp_framework.so", self.adapter)
        self.assert_falls_back("undefined symbol: rankcall_preload_open_library")

    def test_a_missing_library(self) -> None:
        self.library.unlink()
        self.assert_falls_back("librankcall.so.0: cannot open")

    def test_a_damaged_library(self) -> None:
        self.library.unlink()
        self.library.write_text("not a library " * 100)
        self.assert_falls_back("librankcall.so.0: invalid ELF header")

    def test_a_library_that_lacks_a_function(self) -> None:
        self.environment["RANKCALL_LIBRARY"] = "libm.so.6"
        self.assert_falls_back("undefined symbol: rankcall_")

    def test_a_host_that_lacks_what_the_adapter_needs(self) -> None:
        self.assert_falls_back("undefined symbol: fake_host_helper", "lacks_helper")

    def test_a_host_with_other_members(self) -> None:
        self.assert_falls_back("the host has no .*RankStatusRegister", "lacks_member")

    def test_a_host_with_another_name(self) -> None:
        self.assert_falls_back("the host is not named libttp_framework.so", "renamed")

    if not EMULATOR:

        def test_an_unrelated_program_gains_only_the_stub(self) -> None:
            def libraries(environment: dict[str, str]) -> set[str]:
                command = ["/bin/sh", "-c", "/bin/cat /proc/self/maps"]
                run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
                self.assertEqual(run.stderr, "")
                return set(re.findall(r"[^/\n]+\.so\b", run.stdout))

            # Before glibc 2.34 these two are not part of libc.
            gained = {
                n for n in libraries(self.environment) - libraries({}) if not re.match("lib(dl|pthread)", n)
            }
            self.assertEqual(gained, {self.stub.name})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
