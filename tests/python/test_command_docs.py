"""Runs the examples of command.md and tls.md in a shell, on ports of their own."""

import json
import os
import re
import shutil
import socket
import uuid
from pathlib import Path

import pytest

from manual import blocks
from support import ROOT, Python, until

COMMAND, TLS = "docs/command.md", "docs/tls.md"
JOB, DRILL, STATUS, KEEPER = blocks(COMMAND, "sh")
JOB_OUTPUT, LINES = blocks(COMMAND, "json")
STATUS_OUTPUT, KEEPER_OUTPUT = blocks(COMMAND, "text")
(TLS_JOB,) = blocks(TLS, "sh")
(TLS_INFO,) = blocks(TLS, "text")
TLS_FILES = ROOT / "engine/mtls/testdata/openssl"


class Shell(Python):
    interpreter = ("bash", "-ec")


@pytest.fixture
def shell(cleanup, network, tmp_path):
    ports = network.ports(2)
    path = f"{Path(os.environ['RANKCALL_COMMAND']).parent}:{os.environ['PATH']}"

    def start(script):
        script = re.sub(r":2960(\d)", lambda port: f":{ports[int(port[1])]}", script)
        process = Shell(script, cwd=tmp_path, PATH=path)
        cleanup.callback(process.end)
        return process

    return start


@pytest.fixture
def run_job(shell):
    """The controller's output and the logs. The worker, in the background, must end well too."""

    def run(script):
        status, output, logs = shell(f"{script}wait $!").finish()
        assert status == 0, logs
        return output, logs

    return run


def test_job(run_job):
    times = re.compile(r'(?<="elapsed_ms":)[\d.]+|(?<="reply_ms":)[\d.]+')
    assert times.sub("", run_job(JOB)[0]) == times.sub("", JOB_OUTPUT)


def test_further_lines(run_job):
    healthy_job = JOB.partition("\n{")[0].replace(" --fail-ranks 2", "")
    output, _ = run_job(f'{healthy_job}\n{LINES}{{"op":"exit"}}\nEOF\n')
    reports = [json.loads(line) for line in output.splitlines()]
    called = [(report["name"], report["ok"], len(report["ranks"])) for report in reports[:-1]]
    assert called == [("load", True, 3), ("saveckpt", True, 2), ("pt_comm", True, 3)]


def test_status(shell):
    def timeless(text, host):
        text = re.sub(rf"(on|connected) +{re.escape(host)}(?=\s)", r"\1 HOST", text)
        text = re.sub(r"(?<= )[\d.]+m?s(?=[ ;])", "TIME", text)
        return re.sub(r"HOST [1-9]\d*", "HOST LATER", re.sub(" +", " ", text))

    def as_shown():
        output = shell(STATUS).finish()[1]
        print(output)
        return timeless(output, socket.gethostname()) == timeless(STATUS_OUTPUT, "node1")

    shell(f"exec >/dev/null 2>&1\n{DRILL}")
    until(as_shown)


def test_keeper(shell):
    def without_numbers(text):
        return re.sub(r"(?<=127\.0\.0\.1:)\d+|(?<=Process  )\d+", "", text)

    job = f"test-{uuid.uuid4()}"
    status, output, logs = shell(KEEPER.replace("my-job", job)).finish()
    assert (status, logs) == (0, "")
    assert without_numbers(output) == without_numbers(KEEPER_OUTPUT.replace("my-job", job))


def test_tls(run_job, tmp_path):
    # This key has no password, and nothing here revokes its certificate.
    for name, source in {"cert.pem": "revoked.pem", "key.pem": "revoked.key", "ca.pem": "ca.pem"}.items():
        shutil.copy(TLS_FILES / source, tmp_path / name)
    output, logs = run_job(TLS_JOB)
    assert json.loads(output)["counts"]["ok"] == 8
    assert '"tls": true' in logs


def test_tls_info(run_job, tmp_path):
    shutil.copy(TLS_FILES / "good.pem", tmp_path / "cert.pem")
    for directory, source in {"ca": "ca.pem", "crl": "crl-v2.pem"}.items():
        (tmp_path / directory).mkdir()
        for name in "root.pem", "issuing.pem":
            shutil.copy(TLS_FILES / source, tmp_path / directory / name)
    key = "\n".join((TLS_FILES / "good-pkcs8.key").read_text().splitlines()[1:-1])
    (tmp_path / "tls_info").write_text(TLS_INFO.replace("...", key).replace("/etc/job", str(tmp_path)))
    output, logs = run_job(re.sub(r"--tls-cert .* ca\.pem", "--tls-info-file tls_info", TLS_JOB))
    assert json.loads(output)["counts"]["ok"] == 8
    assert '"tls": true' in logs
