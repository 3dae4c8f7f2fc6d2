"""Runs the collector of licence notices on a small project, whose modules are directories beside it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from check_notices import ROOT, faults, go, read_notices

MODULES = ("library", "command", "arm", "tests")
FILES = {
    "project/go.mod": "module project\ngo 1.26\n"
    + "".join(f"require x.test/{name} v1.0.0\nreplace x.test/{name} => ../{name}\n" for name in MODULES),
    "project/capi/main.go": 'package main\nimport _ "x.test/library/inner/used"\n',
    "project/capi/main_arm64.go": 'package main\nimport _ "x.test/arm"\n',
    "project/capi/main_test.go": 'package main\nimport _ "x.test/tests"\n',
    "project/engine/cmd/rankcall/main.go": 'package main\nimport _ "x.test/command"\n',
    **{f"{name}/go.mod": f"module x.test/{name}\n" for name in MODULES},
    **{f"{name}/license.go": f"package {name}\n" for name in MODULES},
    "library/inner/used/used.go": "package used\n",
    "library/LICENSE.txt": 'Ünïcode; a [bracket, a \\ and "${a variable}", with no newline',
    "library/NOTICE": "a notice\n",
    "library/PATENTS": "a grant\n",
    "library/inner/COPYING": "covers what is below\n",
    "library/unused/LICENSE": "covers nothing that is linked\n",
    "command/Licence.md": "the command's\n",
    "command/NOTICE": "a notice is no licence\n",
    "arm/LICENSE-MIT": "only on aarch64\n",
}


class CollectorTest(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory(suffix=" with [odd] characters")
        self.addCleanup(directory.cleanup)
        self.scratch = Path(directory.name)
        self.output = self.scratch / "out/notices.txt"
        for name, text in FILES.items():
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / name).write_text(text, encoding="utf-8")

    def collect(self, **variables: str) -> subprocess.CompletedProcess[str]:
        script = ROOT / "capi/package/notices.cmake"
        return subprocess.run(
            ["cmake", f"-DGO={shutil.which('go')}", f"-DOUTPUT={self.output}", "-P", script],
            cwd=self.scratch / "project",
            env={**os.environ, "GOARCH": "amd64", "GOPROXY": "off", **variables},
            capture_output=True,
            text=True,
        )

    def notices(self, **variables: str) -> dict[str, str]:
        done = self.collect(**variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return read_notices(self.output)

    def test_it_takes_the_files_that_cover_linked_packages_and_no_others(self) -> None:
        names = ["library/LICENSE.txt", "library/NOTICE", "library/PATENTS", "library/inner/COPYING"]
        names += ["command/Licence.md", "command/NOTICE"]
        found = {title: text for title, text in self.notices().items() if title.startswith("x.test/")}
        self.assertEqual(found, {f"x.test/{name.replace('/', '@v1.0.0/', 1)}": FILES[name] for name in names})

    def test_it_follows_the_architecture(self) -> None:
        self.assertIn("x.test/arm@v1.0.0/LICENSE-MIT", self.notices(GOARCH="arm64"))

    def test_a_module_without_a_licence_fails_it(self) -> None:
        (self.scratch / "command/Licence.md").unlink()
        done = self.collect()
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("x.test/command is linked in, but has no licence file", done.stderr)
        self.assertFalse(self.output.exists())

    def test_a_variable_finds_the_licence_that_goroot_lacks(self) -> None:
        go_root = self.scratch / "go"
        go_root.mkdir()
        for name in ("VERSION", "go.env", "pkg", "src"):
            (go_root / name).symlink_to(Path(go("env", "GOROOT"), name))
        (self.scratch / "LICENSE").write_text("Go's own\n")
        notices = self.notices(GOROOT=str(go_root), GO_LICENSE_DIR=str(self.scratch))
        self.assertEqual(notices[f"{go('env', 'GOVERSION')}/LICENSE"], "Go's own\n")

    def test_the_check_sees_what_is_wrong(self) -> None:
        notices = {"library/NOTICE": "cut short", "library/PATENTS": "a grant\n", "other/LICENSE": ""}
        self.assertCountEqual(
            faults(notices, {name: self.scratch / name for name in ("library", "arm")}),
            [
                "library/LICENSE.txt is missing or changed",
                "library/NOTICE is missing or changed",
                "nothing covers arm",
                "arm/LICENSE-MIT is missing or changed",
                "other/LICENSE belongs to nothing that is linked",
            ],
        )


if __name__ == "__main__":
    unittest.main()
