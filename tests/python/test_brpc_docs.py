"""Runs the examples of rankcall.bus and rankcall.rpc: those in their pages, and the two programs."""

import re

import pytest

from manual import blocks
from support import PROGRAMS, ROOT

pytest.importorskip("numpy")

EXAMPLES = ROOT / "docs/examples"
BLOCKS = [block for page in ("bus", "rpc") for block in blocks(f"docs/{page}-python.md")]


@pytest.mark.parametrize("index", range(len(BLOCKS)))
def test_page(cluster, python, index):
    table = cluster(3).table
    example = re.sub(r"127\.0\.0\.1:2970(\d)", lambda port: table[int(port[1])], BLOCKS[index])
    assert python("-c", example).output() == re.search(r"  # (.*\n)", example)[1]


def test_pipeline_fills_each_buffer_and_no_more(cluster):
    ranks = cluster(3)
    stages = [ranks.launch(rank, PROGRAMS / "bus_watched.py", EXAMPLES / "pipeline.py") for rank in range(3)]
    results = "".join(f"micro-batch {k}: {(k + 1) * 8}.0\n" for k in range(8))
    assert [stage.output() for stage in stages] == ["3 ahead\n", "1 ahead\n", results + "0 ahead\n"]


def test_lookup(cluster):
    ranks = cluster(3)
    for rank, process in enumerate([ranks.launch(rank, EXAMPLES / "lookup.py") for rank in range(3)]):
        assert process.output() == f"{[(key, [float(key), key / 2]) for key in (rank, 10, 11, 12)]}\n"
