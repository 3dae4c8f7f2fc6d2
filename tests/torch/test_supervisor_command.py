"""`python -m rankcall.torch` as a command: what it passes on, and what it imports ahead."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import WAIT_LIMIT, descendants

from rankcall import ArgumentError
from rankcall.torch._preload import Preload

# It notes each time that it is imported, and what it found.
LIBRARY = """
import os, torch
torch.ones(1 << 20).exp()
SETTING = os.environ.get("SETTING")
with open("imports", "a") as imports:
    imports.write(f"{SETTING}\\n")
"""
SCRIPT = """
import json, os, signal, subprocess, sys, time
os.environ["OMP_NUM_THREADS"] = "2"
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", os.path.dirname(__file__))
os.environ["SETTING"] = os.environ.get("SETTING", "") + "x"
import torch, library
os.environ["LATE"] = str(os.getpid())
import late_library
signal.signal(signal.SIGUSR2, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
subprocess.Popen(["sleep", "600"])
torch.ones(1 << 20).exp()
settings = torch.get_num_threads(), library.SETTING, *map(os.getenv, ["SETTING", "TORCHINDUCTOR_CACHE_DIR"])
print(json.dumps([sys.argv, __name__, input(), *settings]))
time.sleep(600)
"""


def command(*arguments):
    return [sys.executable, "-m", "rankcall.torch", *arguments]


def test_a_script_runs_as_it_would_alone(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    for name, text in {"script": SCRIPT, "library": LIBRARY, "late_library": ""}.items():
        (tmp_path / f"code/{name}.py").write_text(text)
    arguments = ["code/script.py", "--preload", "--", "-m", "a b"]
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)  # PyTorch may have set it in this process.
    supervisor = subprocess.Popen(
        command("--preload", "library, late_library", *arguments),
        cwd=tmp_path,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    print("typed", file=supervisor.stdin, flush=True)
    assert json.loads(supervisor.stdout.readline()) == [
        arguments,
        "__main__",
        "typed",
        2,
        "x",
        "x",
        str(tmp_path / "code"),
    ]
    assert (tmp_path / "imports").read_text().split() == ["None", "x", "x"]
    assert "librankcall" not in Path(f"/proc/{supervisor.pid}/maps").read_text()

    supervisor.send_signal(signal.SIGUSR2)
    _, errors = supervisor.communicate(timeout=WAIT_LIMIT)
    assert supervisor.returncode == -signal.SIGKILL
    assert errors.startswith("late_library was preloaded, and has not seen what the script did to LATE")
    assert errors.count("\n") == 1
    assert not [
        pid for pid in descendants(os.getpid()) if b"sleep" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]


LAZY_SCRIPT = """
import multiprocessing, os, torch
from rankcall.torch import Guard
os.environ["TORCH_COMPILE_DISABLE"] = "1"
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
import torch._dynamo
print(torch._dynamo.config.disable)
multiprocessing.get_context("fork").Process(target=Guard, args=["job", {"model": torch.nn.ReLU()}]).start()
"""


def test_a_module_sets_what_pytorch_reads_late_and_cannot_start_ranks(tmp_path):
    (tmp_path / "script.py").write_text(LAZY_SCRIPT)
    ended = subprocess.run(
        command("-m", "script"), cwd=tmp_path, capture_output=True, text=True, timeout=WAIT_LIMIT
    )
    assert (ended.returncode, ended.stdout) == (0, "True\n"), ended.stderr
    assert "a supervised script cannot start its own ranks" in ended.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [([], "which script"), (["missing.py"], "there is no script 'missing.py'"), (["--pre"], "unrecognized")],
)
def test_a_bad_command_is_refused(arguments, complaint):
    ended = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=WAIT_LIMIT)
    assert ended.returncode == 2 and complaint in ended.stderr


def preload(rank, folder, name):
    sys.path.append(str(folder))
    sys.modules["torch.distributed"].destroy_process_group()
    with pytest.raises(ArgumentError) as refusal:
        Preload([name]).import_all()
    rank.note("result", digest=str(refusal.value))


@pytest.mark.parametrize(
    ("name", "complaint"), [("missing", "ModuleNotFoundError"), ("eager", "none of those survives a fork")]
)
def test_what_cannot_be_preloaded_is_refused(launch, tmp_path, name, complaint):
    (tmp_path / "eager.py").write_text("import rankcall\nrankcall.Controller(1, '127.0.0.1:0').close()\n")
    (refusal,) = launch(1, preload, tmp_path, name).results()
    assert refusal.startswith(f"{name} cannot be preloaded") and complaint in refusal
