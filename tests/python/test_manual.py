"""What holds for every page of the manual."""

import re

import pytest

import manual
from support import ROOT

PAGES = [ROOT / page for page in manual.PAGES]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_make_targets_exist():
    rules = re.findall(r"(?m)^([a-z][\w-]*):(?!=)", (ROOT / "Makefile").read_text())
    benchmarks = re.findall(r"\((bench-[\w-]+)", (ROOT / "cpp_harness/bench/CMakeLists.txt").read_text())
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"(?m)(?:`|^|^sudo )make ([a-z][\w-]*)", text))
    assert {"demo", "test"} <= named <= {*rules, *benchmarks}


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_chart_shows_the_table(python):
    drawn = python(ROOT / "tests/bench/chart.py", ROOT / "docs/performance.md").output()
    assert drawn == (ROOT / "docs/time-against-ranks.svg").read_text(encoding="utf-8")
