"""Tests check_abi.py on a small header: every kind of break must fail it, and growth must not."""

from __future__ import annotations

import ctypes
import runpy
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HEADER = """
#include <stddef.h>
#include <stdint.h>
#define RANKCALL_VERSION_MINOR 1
#define RANKCALL_LIMIT 8
enum { RANKCALL_LOW = -1, RANKCALL_HIGH = 200 };
typedef void (*rankcall_hook)(const char *line);
struct rankcall_open { size_t struct_size; int32_t first; int32_t second; int32_t last; };
struct rankcall_fixed { char text[4]; };
struct rankcall_item { size_t struct_size; int64_t value; };
struct rankcall_list { size_t struct_size; const struct rankcall_item *items; size_t length; };
int rankcall_receive(struct rankcall_list *list);
int rankcall_start(int32_t count);
void rankcall_stop(void);
"""

# The text to replace, its replacement, and what must be said.
BREAKS = [
    ("void rankcall_stop(void);", "", "removed: function rankcall_stop"),
    ("(int32_t count)", "(int64_t count)", "changed: function rankcall_start"),
    ("first; int32_t second", "second; int32_t first", "rankcall_open.first was 8 int32_t, is 12 int32_t"),
    ("int32_t first", "uint32_t first", "changed: field rankcall_open.first"),
    ("int32_t last;", "", "changed: size rankcall_open was 24, is 16"),
    ("last;", "last; int32_t more;", "added within the listed 24 bytes"),
    ("text[4];", "text[4]; char more;", "added to a struct without struct_size"),
    ("text[4]", "text[8]", "was 0 char[4], is 0 char[8]"),
    ("HIGH = 200", "HIGH = 201", "enum RANKCALL_HIGH was 200, is 201"),
    ("LIMIT 8", "LIMIT 9", "macro RANKCALL_LIMIT was 8, is 9"),
    ("const char *line", "char *line", "changed: typedef rankcall_hook"),
    ("value;", "value; int64_t more;", "rankcall_item has grown, so rankcall_list"),
    ("length;", "length; struct rankcall_open held;", "used by value: field rankcall_list.held"),
    ("length;", "length; const struct rankcall_open held[2];", "used by value: field rankcall_list.held"),
]

# A declaration to add, and what must be said.
OBSTACLES = [
    ("void rankcall_new(struct rankcall_open open);", "used by value: function rankcall_new"),
    ("void rankcall_new(const struct rankcall_open **open);", "not returned through a sized struct"),
    ("struct rankcall_open *rankcall_new(void);", "not returned through a sized struct"),
    ("typedef void (*rankcall_new)(const struct rankcall_list *);", "rankcall_item could not grow"),
]


class CheckAbiTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory, self.released = Path(scratch.name, "include"), Path(scratch.name, "released")
        self.directory.mkdir()
        self.released.mkdir()
        (self.released / "first.h").write_text(HEADER)
        self.sizes = Path(scratch.name, "struct_sizes.h")
        self.header, self.list = self.directory / "first.h", Path(scratch.name, "abi.txt")
        self.header.write_text(HEADER)
        self.list.touch()
        self.check(0, "--append")

    def check(self, status: int, *options: str) -> str:
        script = Path(__file__).with_name("check_abi.py")
        command = [sys.executable, "-B", str(script), f"--include={self.directory}", f"--list={self.list}"]
        command.append(f"--released={self.released}")
        run = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        self.assertEqual((run.returncode, run.stderr), (status, ""), run.stdout)
        return run.stdout

    def test_a_break_fails_and_cannot_be_listed(self) -> None:
        listed = self.list.read_text()
        for old, new, complaint in BREAKS:
            with self.subTest(complaint):
                self.header.write_text(HEADER.replace(old, new))
                self.assertIn(complaint, self.check(1, "--append"))
                self.assertEqual(self.list.read_text(), listed)

    def test_an_addition_fails_until_it_is_listed(self) -> None:
        listed = self.list.read_text()
        self.header.write_text(HEADER.replace("last;", "last; int64_t more;"))
        (self.directory / "second.h").write_text("int rankcall_new(void);\n")
        complaints = self.check(1)
        self.assertIn("function rankcall_new: int ()", complaints)
        self.assertIn("field rankcall_open.more: 24 int64_t", complaints)
        self.check(0, "--append")
        self.check(0)
        self.assertTrue(self.list.read_text().startswith(listed))
        self.header.write_text(HEADER)
        self.assertIn("size rankcall_open was 32, is 24", self.check(1))

    def test_a_use_that_would_keep_a_struct_from_growing_is_refused(self) -> None:
        for declaration, complaint in OBSTACLES:
            with self.subTest(declaration):
                self.header.write_text(HEADER + declaration)
                self.assertIn(complaint, self.check(1, "--append"))

    def test_the_library_is_told_every_size_of_a_nested_struct(self) -> None:
        for more in ("int64_t more;", "int64_t more, most;"):
            self.header.write_text(
                HEADER.replace("value;", f"value; {more}").replace("length;", f"length; {more}")
            )
            self.check(0, "--append")
        sizes = self.sizes.read_text()
        self.assertIn("RC_FIRST_SIZE_rankcall_item 16\n", sizes)
        self.assertIn(
            "rankcall_item_IN_rankcall_list(outer) ((outer) >= 40 ? 32 : (outer) >= 32 ? 24 : 16)", sizes
        )
        self.sizes.write_text(sizes.replace("16", "24"))
        self.assertIn("out of date", self.check(1))

    def test_the_python_module_follows_the_headers(self) -> None:
        module = self.list.parent / "python/rankcall/_abi.py"
        # The new field points to a struct that is listed later than the struct that holds the field.
        grown = HEADER.replace("last;", "last; const struct rankcall_later *later;")
        additions = "struct rankcall_later { double value; }; int rankcall_new(const char *name);"
        self.header.write_text(grown + additions)
        self.check(0, "--append")
        names = runpy.run_path(str(module))
        self.assertEqual(names["Open"]().struct_size, 32)
        self.assertEqual(names["Open"]._fields_[-1], ("later", ctypes.POINTER(names["Later"])))
        self.assertEqual(names["FUNCTIONS"]["new"], (ctypes.c_int, ctypes.c_char_p))
        self.assertEqual((names["LIMIT"], names["LOW"]), (8, -1))
        module.write_text(module.read_text().replace("LIMIT = 8", "LIMIT = 9"))
        self.assertIn("out of date (run `make abi-update`): _abi.py", self.check(1))

    def test_a_released_line_cannot_be_taken_off_the_list(self) -> None:
        self.list.write_text("")
        self.header.write_text(HEADER.replace("last;", "last; int64_t more;"))
        self.assertIn("must keep it: size rankcall_open: 24", self.check(1, "--append"))

    def test_versions_and_parameter_names_may_change(self) -> None:
        self.header.write_text(HEADER.replace("MINOR 1", "MINOR 2").replace("count", "total"))
        self.check(0)

    def test_exports_must_match_the_headers(self) -> None:
        library = self.directory / "library.so"
        source = "void rankcall_start(void) {} void rankcall_secret(void) {} void crosscall2(void) {}"
        subprocess.run(["gcc", "-shared", "-o", library, "-x", "c", "-"], input=source, text=True, check=True)
        complaints = self.check(1, f"--library={library}")
        self.assertIn("declared but not exported: rankcall_stop", complaints)
        self.assertIn("exported but not declared: rankcall_secret", complaints)
        self.assertIn("exported without the prefix: crosscall2", complaints)
        self.assertNotIn("rankcall_start", complaints)


if __name__ == "__main__":
    unittest.main()
