"""Runs the rankcall command on a job's directory."""

import json
import os
import subprocess
from contextlib import suppress

from processes import WAIT_LIMIT, until

COMMAND = os.environ["RANKCALL_COMMAND"]


def _run(*arguments, prefix=()):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": WAIT_LIMIT}
    return subprocess.run([*prefix, COMMAND, *arguments], **options)


def rankcall(*arguments, status=0, prefix=()):
    """Returns both of its outputs."""
    done = _run(*arguments, prefix=prefix)
    assert done.returncode == status, done.stdout
    return done.stdout


def await_status(directory, holds=lambda status: True):
    """Returns the first status of a running job for which a condition holds."""

    def look():
        done = _run("status", directory, "--json")
        return done.returncode == 0 and holds(status := json.loads(done.stdout)) and status

    return until(look, "the job's status")


def incidents(directory):
    """Those in the job's file."""
    found = []
    with suppress(FileNotFoundError):
        for line in (directory / ".rankcall/incidents.jsonl").read_text().splitlines():
            with suppress(ValueError):
                found.append(json.loads(line))
    return [entry for entry in found if "kind" in entry]
