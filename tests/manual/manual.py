"""Gives tests the fenced blocks of the manual, and keeps a record of which were used.

A program comes with a first statement that marks it as run, so only running it can do that. Any other block,
such as a program's output, is marked when a test reads it. `test_examples_ran.py` checks the marks.
"""

from __future__ import annotations

import hashlib
import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
MARKS = ROOT / "build/examples-used"


class Block(NamedTuple):
    page: str
    language: str
    text: str

    @property
    def mark(self) -> Path:
        """Named after the text, so that an edited block must be used again."""
        return MARKS / hashlib.sha256(repr(tuple(self)).encode()).hexdigest()

    def for_a_test(self) -> str:
        MARKS.mkdir(parents=True, exist_ok=True)
        if self.language == "sh":
            return f": >{shlex.quote(str(self.mark))}\n{self.text}"
        if self.language == "python" and not self.text.startswith("{"):
            return f"open({str(self.mark)!r}, 'w').close()\n{self.text}"
        if self.language == "cmake":
            return f"file(TOUCH [[{self.mark}]])\n{self.text}"
        if self.language == "go":
            program = self.text.replace("package main\n", 'package main\nimport markfile "os"\n', 1)
            return f"{program}func init() {{ markfile.Create(`{self.mark}`) }}\n"
        self.mark.touch()
        return self.text


def all_blocks(page: str) -> list[Block]:
    found = re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(encoding="utf-8"))
    return [Block(page, language, text) for language, text in found]


def blocks(page: str, language: str = "python") -> list[str]:
    return [block.for_a_test() for block in all_blocks(page) if block.language == language]
