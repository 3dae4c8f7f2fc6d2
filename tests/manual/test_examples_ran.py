"""Runs after every other test: each program in the manual must have run, and each other block been read."""

import pytest

from manual import PAGES, all_blocks


def is_exempt(block):
    is_diagram = block.page == "docs/architecture.md" and block.language == "text"
    runs_the_tests = block.page == "README.md" and "\nmake test " in block.text
    return is_diagram or runs_the_tests


@pytest.mark.parametrize("page", PAGES)
def test_every_block_was_used(page):
    unused = [block.text for block in all_blocks(page) if not (block.mark.exists() or is_exempt(block))]
    assert not unused, "neither make test nor make test-long has used these"
