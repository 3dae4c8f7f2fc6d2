"""The directory of checkpoints."""

import argparse
import os
import subprocess
import sys

import pytest
import torch

from rankcall.torch import CheckpointError, _checkpoints
from rankcall.torch._checkpoints import Checkpoints

STATE = {"model": {"weight": torch.full([1000], 3.0)}}


@pytest.fixture
def checkpoints(tmp_path):
    made = Checkpoints(tmp_path)
    made.write(1, 4, STATE)
    return made


def test_the_file_is_synced_before_it_is_named_and_the_directory_after(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, Checkpoints(tmp_path).steps()))

    monkeypatch.setattr(os, "fsync", fsync)
    Checkpoints(tmp_path).write(1, 4, STATE)
    assert synced == [(Checkpoints(tmp_path).path(1).stat().st_ino, []), (tmp_path.stat().st_ino, [1])]


def test_a_failed_write_leaves_no_trace(checkpoints, tmp_path):
    def save(checkpoint, path):
        torch.save(checkpoint, path)
        raise OSError("disk full")

    with pytest.raises(CheckpointError, match="disk full"):
        Checkpoints(tmp_path, save).write(2, 4, STATE)
    assert os.listdir(tmp_path) == ["step-000000001.pt"]


def test_two_are_kept_and_a_late_writer_displaces_neither(checkpoints, tmp_path):
    for name in "step-000000002.pt.0badf00d.partial", "step-000000009.pt.0badf00d.partial", "notes":
        (tmp_path / name).touch()
    assert checkpoints.steps() == [1]
    for step in 3, 4, 2:
        checkpoints.write(step, 4, STATE)
    kept = ["notes", "step-000000003.pt", "step-000000004.pt", "step-000000009.pt.0badf00d.partial"]
    assert sorted(os.listdir(tmp_path)) == kept


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[: len(data) // 2], "remove it to resume from an older"),
        (lambda data: data.replace(b"\0\0\x40\x40", b"\0\0\x40\x41", 1), "checksum"),
    ],
    ids=["cut", "one bit"],
)
def test_a_damaged_file_is_refused(checkpoints, damage, message):
    checkpoints.path(1).write_bytes(damage(checkpoints.path(1).read_bytes()))
    with pytest.raises(CheckpointError, match=message):
        checkpoints.read(1)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format": "other"}, "is not a checkpoint"),
        ({"version": 2}, "format version 2"),
        ({"step": 5}, "holds step 5"),
        ({"state": None}, "lacks its state"),
    ],
)
def test_a_foreign_file_is_refused(checkpoints, change, message):
    torch.save({**checkpoints.read(1), **change}, checkpoints.path(1))
    with pytest.raises(CheckpointError, match=message):
        checkpoints.read(1)


def test_arbitrary_objects_load_only_with_the_users_own_function(checkpoints, tmp_path):
    state = {"settings": argparse.Namespace(rate=0.1)}
    checkpoints.write(2, 4, state)
    with pytest.raises(CheckpointError, match="weights_only"):
        checkpoints.read(2)
    trusting = Checkpoints(tmp_path, load=lambda path: torch.load(path, weights_only=False))
    assert trusting.read(2)["state"] == state


def test_a_save_that_was_too_slow_is_warned_of(checkpoints, caplog, monkeypatch):
    monkeypatch.setattr(_checkpoints, "SAVE_BUDGET", 0)
    checkpoints.write(2, 4, STATE)
    assert "saving step 2 took" in caplog.text


def test_only_a_save_that_would_be_too_slow_is_warned_of(checkpoints, caplog, monkeypatch):
    monkeypatch.setattr(_checkpoints, "SAVE_BUDGET", 1e4)
    checkpoints.warn_if_too_large(2 * _checkpoints.PROBE_BYTES)
    assert not caplog.text
    checkpoints.warn_if_too_large(10**18)
    assert "torchrun kills the survivors 30 s after a failure" in caplog.text


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig()"])
def test_a_warning_is_seen_once_whether_or_not_logging_is_set_up(set_up):
    program = f"import logging\nfrom rankcall.torch._log import log\n{set_up}\nlog.warning('too slow')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr.count(b"too slow") == 1
