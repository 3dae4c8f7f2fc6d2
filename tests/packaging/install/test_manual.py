"""Runs the manual's commands that build and install, in a copy of the checkout.

MindIO's source is the stand-in, laid out as a checkout of mind-cluster.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from test_install import HERE, ROOT, run

from manual import blocks

MINIMAL = ROOT / "docs/examples/minimal.c"
CONTROLLER = "src/csrc/framework/controller"
PACKAGE = "src/python/framework_ttp"


def shell(directory: Path, script: str, **variables: str) -> str:
    return run("bash", "-euc", f'cd "$0"\n{script}', directory, succeeds=True, **variables)


class ManualTest(unittest.TestCase):
    checkout: Path

    @classmethod
    def setUpClass(cls) -> None:
        directory = tempfile.TemporaryDirectory()
        cls.addClassCleanup(directory.cleanup)
        cls.checkout = Path(directory.name) / "rankcall"
        shutil.copytree(ROOT, cls.checkout, ignore=shutil.ignore_patterns("build", ".*"))

    def setUp(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(dir=self.checkout.parent))
        self.mind_cluster = self.scratch / "mind-cluster"
        self.tft = self.mind_cluster / "component/mindio/tft"
        shutil.copytree(ROOT / "cpp_harness/host", self.tft / CONTROLLER)

    def test_the_swap_needs_no_variable_and_names_a_dead_rank(self) -> None:
        _, swap = blocks("README.md", "sh")
        (logged,) = blocks("docs/mindio.md", "text")
        (self.tft / PACKAGE).mkdir(parents=True)
        (self.tft / "build").mkdir()
        # As MindIO's own script does, this puts its library beside what the package's directory holds.
        (self.tft / "build/build.sh").write_text(f"""
            cp -r "{self.tft / PACKAGE}" "{self.scratch}/wheel" && cd "{self.scratch}"
            c++ -std=c++17 $CXXFLAGS -I"{self.tft / CONTROLLER}" -I"{ROOT}/cpp_harness/support" \\
                "{self.tft / CONTROLLER}/action_engine.cpp" "{HERE}/host.cpp" -pthread -ldl \\
                -shared -fPIC -o wheel/libttp_framework.so
        """)
        shell(self.checkout, swap, TFT=str(self.tft))

        # The host is loaded by a relative path, from a directory that the process then leaves.
        program = "host = ctypes.CDLL('wheel/libttp_framework.so'); os.chdir('/'); host.run_controller()"
        output = shell(self.scratch, f'"{sys.executable}" -c "import ctypes, os; {program}"')
        for line in logged.splitlines():
            self.assertRegex(output, ".*".join(map(re.escape, line.split("..."))))

    def test_the_preload(self) -> None:
        here, elsewhere = (
            script.replace("/path/to/mind-cluster", str(self.mind_cluster))
            for script in blocks("docs/preload.md", "sh")
        )
        chosen, not_chosen = blocks("docs/preload.md", "text")
        self.assertIn(chosen, shell(self.checkout, here + '"$FAKE_HOST_PROGRAM"'))

        shell(self.checkout, elsewhere.replace("build/portable/aarch64/", "build/"))
        host, preload = os.environ["FAKE_HOST_PROGRAM"], f"{self.checkout}/out/librankcall_preload.so"
        self.assertIn(chosen, run(host, LD_PRELOAD=preload))
        (self.checkout / "out/librankcall.so.0").unlink()
        self.assertIn(not_chosen.partition("CAUSE")[0], run(host, LD_PRELOAD=preload))

    def test_installing_and_using_it(self) -> None:
        install, with_pkg_config = blocks("docs/install.md", "sh")
        (with_cmake,) = blocks("docs/install.md", "cmake")
        # DESTDIR keeps the installation out of the system, so it needs no privilege.
        shell(self.checkout, 'sudo() { "$@"; }\n' + install, DESTDIR=str(self.scratch))
        prefix = self.scratch / "usr/local"
        self.assertTrue((self.checkout / "stage/usr/lib/librankcall.so").exists())

        shutil.copy(MINIMAL, self.scratch / "trainer.c")
        shell(self.scratch, with_pkg_config, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
        self.assertEqual(run(self.scratch / "a.out", LD_LIBRARY_PATH=f"{prefix}/lib"), "ok 0-3\n")

        project = "cmake_minimum_required(VERSION 3.18)\nproject(job C)\nadd_executable(trainer trainer.c)\n"
        (self.scratch / "CMakeLists.txt").write_text(project + with_cmake)
        shell(self.scratch, "cmake -B build && cmake --build build", CMAKE_PREFIX_PATH=str(prefix))
        self.assertEqual(run(self.scratch / "build/trainer"), "ok 0-3\n")

    def test_c(self) -> None:
        for page in ("docs/c-abi.md", "docs/snapshots-c.md"):
            (script,) = blocks(page, "sh")
            self.assertEqual(
                shell(self.checkout, script).splitlines()[-1], script.rpartition("# ")[2].strip()
            )

    def test_go(self) -> None:
        (program,), (script,) = blocks("docs/go.md", "go"), blocks("docs/go.md", "sh")
        (self.scratch / "main.go").write_text(program)
        (promised,) = re.findall(r"Printf.* // (.*)", program)
        self.assertEqual(shell(self.scratch, script, CGO_ENABLED="0").splitlines()[-1], promised)


if __name__ == "__main__":
    unittest.main()
