"""What holds for every page of the manual."""

import re

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The tests, under tests/, that read each page's blocks. Those of architecture.md are diagrams.
BUILDS = "packaging/install/test_manual.py"
READERS = {
    "README.md": {"sh": BUILDS, "python": "python/test_docs.py"},
    "architecture.md": {"text": None},
    "bus-python.md": {"python": "python/test_brpc_docs.py"},
    "c-abi.md": {"sh": BUILDS},
    "command.md": dict.fromkeys(["sh", "json", "text"], "python/test_command_docs.py"),
    "dgl-python.md": {"python": "python/test_dgl_docs.py"},
    "failover.md": {"python": "python/test_docs.py"},
    "go.md": {"go": "processes/manual_test.go", "sh": BUILDS},
    "install.md": dict.fromkeys(["sh", "cmake"], BUILDS),
    "mindio.md": {"text": BUILDS},
    "preload.md": dict.fromkeys(["sh", "text"], BUILDS),
    "ps-python.md": {"python": "python/test_ps_docs.py"},
    "python.md": {
        "sh": "python/install/test_install.py",
        **dict.fromkeys(["python", "text"], "python/test_docs.py"),
    },
    "pytorch.md": {
        "text": "torch/test_torchrun.py",
        **dict.fromkeys(["python", "sh"], "torch/test_docs.py"),
    },
    "report.md": {"json": "python/test_docs.py"},
    "rpc-python.md": {"python": "python/test_brpc_docs.py"},
    "tls.md": dict.fromkeys(["sh", "text"], "python/test_command_docs.py"),
}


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_kind_of_block_has_a_test(page):
    readers = READERS.get(page.name, {})
    assert set(re.findall(r"(?ms)^ *```(\w*)\n.*?^ *```", page.read_text(encoding="utf-8"))) == set(readers)
    for test in filter(None, readers.values()):
        assert (ROOT / "tests" / test).exists()


def test_the_make_targets_exist():
    rules = re.findall(r"(?m)^([a-z][\w-]*):(?!=)", (ROOT / "Makefile").read_text())
    benchmarks = re.findall(r"\((bench-[\w-]+)", (ROOT / "cpp_harness/bench/CMakeLists.txt").read_text())
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = set(re.findall(r"(?m)(?:`|^|^sudo )make ([a-z][\w-]*)", manual))
    assert {"demo", "test"} <= named <= {*rules, *benchmarks}


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]}


def test_the_chart_shows_the_table(python):
    drawn = python(ROOT / "cpp_harness/bench/chart.py", ROOT / "docs/performance.md").output()
    assert drawn == (ROOT / "docs/time-against-ranks.svg").read_text(encoding="utf-8")
