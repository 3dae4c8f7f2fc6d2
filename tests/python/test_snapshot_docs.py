"""Runs the examples of snapshots-python.md."""

from __future__ import annotations

import re
from typing import Any

import pytest

from manual import blocks
from snapshot_support import Job


@pytest.mark.parametrize("example", blocks("docs/snapshots-python.md"), ids=["restart", "spans"])
def test_example(python: Any, snapshot_job: Job, example: str) -> None:
    output = python("-c", example.replace('"my-job"', repr(snapshot_job.name))).output()
    assert output.splitlines() == re.findall(r"print\(.*  # (.*)", example)
