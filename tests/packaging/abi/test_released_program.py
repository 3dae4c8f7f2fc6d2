"""Runs released_program.c with a library whose structs have all grown, and sees that it leaves none out."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import headers
import structs

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

SIZED_STRUCT = re.compile(r"(^    size_t struct_size;$.*?^)(\} rankcall_\w+;)", re.MULTILINE | re.DOTALL)
GO_FUNCTION = re.compile(r"\bfunc\b[^{}\n]*(?:,\n[^{}\n]*)*\{\n")
GO_PARAMETER = re.compile(r"(\w+) \*C\.(rankcall_\w+)")
# Go's parameters with these names point to the caller's own memory. All others must point to copies.
UNCOPIED = ("pointer", "first")
GROWN_PATCH = 999


def append_fields(include: Path) -> None:
    for header in include.rglob("*.h"):
        text = SIZED_STRUCT.sub(r"\1    uint64_t appended;\n\2", header.read_text())
        header.write_text(re.sub(r"(#define RANKCALL_VERSION_PATCH) \d+", rf"\1 {GROWN_PATCH}", text))


def use_appended_fields(capi: Path, grown: set[str]) -> int:
    """Has each Go function set the new field of an output, and insist on zero in that of an input."""

    def with_uses(function: re.Match[str]) -> str:
        return function[0] + "".join(
            f"if {name} != nil {{ {name}.appended = 1 }}\n"
            if name == "out"
            else f'if {name} != nil && {name}.appended != 0 {{ panic("{struct}.appended is not zero") }}\n'
            for name, struct in GO_PARAMETER.findall(function[0])
            if struct in grown and name not in UNCOPIED
        )

    uses = 0
    for source in capi.glob("*.go"):
        text = GO_FUNCTION.sub(with_uses, source.read_text())
        source.write_text(text)
        uses += text.count(" != nil { out.appended") + text.count(".appended != 0")
    return uses


class CoverageTest(unittest.TestCase):
    def test_every_sized_struct_and_function_that_takes_one_is_used(self) -> None:
        released = headers.read(HERE / "released", "gcc")
        wanted = {
            key.split()[1]
            for key, value in released.items()
            if key.startswith(("typedef ", "function ")) and structs.sized_in(value, structs.ANY, released)
        }
        self.assertLessEqual({"rankcall_tls", "rankcall_bus_recv"}, wanted)
        used = set(re.findall(r"\w+", (HERE / "released_program.c").read_text()))
        callback_types = {name for name in wanted if "(" in released.get(f"typedef {name}", "")}
        self.assertEqual(wanted - callback_types - used, set())


class GrownLibraryTest(unittest.TestCase):
    def grow(self, tree: Path) -> None:
        """Copies the library's source, and changes it as a later release would."""
        for directory in ("capi", "include"):
            shutil.copytree(ROOT / directory, tree / directory)
        for name in ("engine", "go.mod", "go.sum"):
            (tree / name).symlink_to(ROOT / name)
        append_fields(tree / "include")
        abi = headers.read(tree / "include", "gcc")
        sized = {key.split()[1] for key in abi if structs.is_sized(key.split()[1], abi)}
        self.assertEqual({name for name in sized if f"field {name}.appended" not in abi}, set())
        self.assertGreater(use_appended_fields(tree / "capi", sized), len(sized))
        update = [f"--include={tree / 'include'}", f"--list={tree / 'capi/abi.txt'}", "--append"]
        subprocess.run([sys.executable, "-B", str(HERE / "check_abi.py"), *update], check=True)

    def test_the_program_runs_before_and_after_it_is_recompiled(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            tree = Path(scratch)
            self.grow(tree)
            library = tree / "grown.so"
            # Go's build cache does not see headers outside a package, so their digest is put inside it.
            digest = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(tree.glob("include/**/*.h")))))
            (tree / "capi/digest.h").write_text(f"/* {digest.hexdigest()} */\n")
            build = ["go", "build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", f"-o={library}"]
            # With the soname, the preloaded library takes the place of the one that the program is linked to.
            build.append("-ldflags=-extldflags=-Wl,-soname,librankcall.so.0")
            subprocess.run(build, cwd=tree / "capi", env={**os.environ, "CGO_ENABLED": "1"}, check=True)
            recompiled = tree / "recompiled"
            options = [f"-I{tree / 'include'}", f'-DCERTIFICATES="{ROOT}/engine/mtls/testdata/openssl"']
            subprocess.run(
                ["gcc", *options, HERE / "released_program.c", library, "-o", recompiled], check=True
            )
            for program in (os.environ["RELEASED_PROGRAM"], str(recompiled)):
                version = subprocess.check_output(
                    [program], env={**os.environ, "LD_PRELOAD": str(library)}, text=True
                )
                self.assertTrue(version.endswith(f".{GROWN_PATCH}\n"), version)


if __name__ == "__main__":
    unittest.main()
