"""The command against real jobs: status, stacks, save and stop, and the file of incidents."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from commands import COMMAND, await_status, incidents, rankcall
from processes import WAIT_LIMIT, agents, controllers, kill_at_once, until
from supervisors import SupervisedJob, free_port
from test_hangs import hold_the_gil, holds_the_gil

from manual import blocks
from rankcall.torch import Guard, Stopped, _guard

HUNG = 3


def count(rank, directory, hang=None, hung_ranks=(1,), save_fails=None, **options):
    """The weight is the number of steps, so a checkpoint shows whether it is of the step that it claims."""
    _guard.PARK_TIMEOUT = _guard.UNWIND_TIMEOUT = 0.2
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data.zero_()

    def save(checkpoint, path):
        torch.save(checkpoint, "/dev/full" if save_fails.exists() else path)

    try:
        with Guard(directory, {"model": model}, **options, **({"save": save} if save_fails else {})) as guard:
            rank.note("resumed", step=guard.step)
            for step in guard.steps(10**9):
                dist.barrier()
                model.weight.data += 1
                if hang and step == HUNG and rank.number in hung_ranks:
                    rank.note("hangs")
                    hang()
                time.sleep(0.01)
                dist.barrier()
    except Stopped as stopped:
        rank.note("stopped", step=stopped.step, text=str(stopped))
        raise


def sleep_for_good():
    time.sleep(WAIT_LIMIT)


def saved_step(answer, directory):
    step = int(re.search(r"\d+", answer)[0])
    assert torch.load(directory / f"step-{step:09}.pt")["state"]["model"]["weight"].item() == step
    return step


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_job_is_shown_saved_twice_at_once_and_stopped(launch, tmp_path, snapshots):
    directory = tmp_path / "my checkpoints"
    job = launch(2, count, directory, snapshots=snapshots, heartbeat_timeout=WAIT_LIMIT)
    status = await_status(
        directory, lambda status: status["step_times"] and ("snapshot" in status) == snapshots
    )
    assert [rank["pid"] for rank in status["ranks"]] == [process.pid for process in job.processes]
    assert "checkpoint" not in status
    assert "rankcall_step_seconds" in fetch(status["page"] + "metrics")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(status["page"].rsplit("/", 2)[0] + "/status")

    saves = [subprocess.Popen([COMMAND, "save", directory], stdout=subprocess.PIPE, text=True) for _ in "ab"]
    newest = max(saved_step(each.communicate()[0], directory) for each in saves)
    await_status(directory, lambda status: status.get("checkpoint", {}).get("step") == newest)
    await_status(directory, lambda status: status["ranks"][0]["step"] > newest)
    shutil.copytree(directory, tmp_path / "copy", ignore=shutil.ignore_patterns("history*"))
    assert "no job is running" in rankcall("stop", tmp_path / "copy", status=3)

    before = set(directory.glob("step-*"))
    stops = [subprocess.Popen([COMMAND, "stop", directory], stdout=subprocess.PIPE, text=True) for _ in "ab"]
    (last,) = {saved_step(each.communicate()[0].splitlines()[-1], directory) for each in stops}
    assert job.wait() == [0, 0] == [each.returncode for each in stops]
    assert set(directory.glob("step-*")) == {max(before), directory / f"step-{last:09}.pt"}
    until(lambda: not agents() and not controllers(), "the job's other processes to end")
    assert [entry.step for entry in job.journal("stopped")] == [last, last] and last > newest
    assert [(each["kind"], each["cause"]) for each in incidents(directory)] == [
        ("stopped", "the job's owner has stopped it")
    ]
    shown = rankcall("status", directory, status=3)
    assert f"step-{last:09}.pt" in shown and "owner has stopped" in shown and "no job is running" in shown
    for command in "stacks", "save", "stop":
        assert "no job is running" in rankcall(command, directory, status=3)
    (directory / ".rankcall/incidents.jsonl").unlink()
    assert "No incident" in rankcall("status", directory, status=3)


def test_a_hung_job_shows_the_odd_rank_first_and_is_saved(launch, tmp_path):
    job = launch(3, count, tmp_path, hold_the_gil, [0])
    job.await_entry("hangs")
    until(lambda: holds_the_gil(job.processes[0]), "the hang")
    stacks = rankcall("stacks", tmp_path)
    assert stacks.startswith("Rank 0 is the odd one, in hold_the_gil (test_hangs.py:")
    assert re.findall(r"(?m)^(.*), main thread:", stacks) == ["rank 0", "ranks 1-2"]
    assert saved_step(rankcall("save", tmp_path), tmp_path) == HUNG
    assert all(process.is_alive() for process in job.processes)
    rankcall("stop", tmp_path)
    assert job.wait() == [-signal.SIGKILL, 0, 0]


def test_a_job_in_which_no_rank_answers_is_saved_and_stays_stopped(launch, tmp_path):
    """The variable is what tells one launch of torchrun from another."""

    def under(launcher, attempt):
        return {"TORCHELASTIC_ERROR_FILE": f"/tmp/torchelastic/{launcher}/attempt_{attempt}/0/error.json"}

    job = launch(1, with_variables, under("a", 0), count, tmp_path, hold_the_gil, [0])
    job.await_entry("hangs")
    until(lambda: holds_the_gil(job.processes[0]), "the hang")
    assert saved_step(rankcall("stop", tmp_path).splitlines()[-1], tmp_path) == HUNG
    assert job.wait() == [-signal.SIGKILL]

    restart = launch(1, with_variables, under("a", 1), count, tmp_path)
    assert restart.wait() == [0] and not restart.journal("resumed")
    assert launch(1, with_variables, under("b", 0), count, tmp_path).await_entry("resumed").step == HUNG


def with_variables(rank, variables, function, *arguments):
    os.environ.update(variables)
    function(rank, *arguments)


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_save_that_fails_says_why_and_the_job_goes_on(launch, tmp_path, snapshots):
    (full := tmp_path / "full").touch()
    directory = tmp_path / "job"
    job = launch(2, count, directory, save_fails=full, snapshots=snapshots)
    await_status(directory, lambda status: status["ranks"][0]["step"] > 1)
    assert "cannot write step" in rankcall("save", directory, status=1)
    assert "the job goes on, because its state would be lost" in rankcall("stop", directory, status=1)
    full.unlink()
    saved_step(rankcall("save", directory), directory)
    assert all(process.is_alive() for process in job.processes) and not incidents(directory)


def slow_save(checkpoint, path):
    if checkpoint["step"] % 7:
        time.sleep(3)
    torch.save(checkpoint, path)


@pytest.mark.parametrize("snapshots", [True, False])
def test_a_slow_save_does_not_stall_the_job(launch, tmp_path, snapshots):
    job = launch(1, count, tmp_path, save=slow_save, save_every=7, stall_limit=2, snapshots=snapshots)
    await_status(tmp_path, lambda status: status["ranks"][0]["step"] > 1)
    step = until(lambda: (step := int(rankcall("save", tmp_path).split()[1])) % 7 and step, "a slow save")
    await_status(tmp_path, lambda status: status["ranks"][0]["step"] > step + 30)
    assert job.processes[0].is_alive() and not incidents(tmp_path)


def test_a_stop_between_two_attempts_waits_for_the_launcher(launch, tmp_path):
    """The server that forks the ranks is their parent, and so stands for torchrun."""
    restarting = {"TORCHELASTIC_MAX_RESTARTS": "3"}
    job = launch(1, with_variables, restarting, count, tmp_path)
    job.await_entry("resumed")
    job.kill()
    until(lambda: not controllers(), "the controller to end")
    assert "has not done that within" in rankcall("stop", tmp_path, "--timeout=300ms", status=1)
    assert "restarting" in rankcall("status", tmp_path, status=1)


def test_a_job_without_a_step_has_nothing_to_save_and_can_be_stopped(launch, tmp_path):
    job = launch(1, wait_before_the_loop, tmp_path)
    job.await_entry("waits")
    assert "nothing to save" in rankcall("save", tmp_path, status=1)
    assert "It has no checkpoint" in rankcall("stop", tmp_path)
    assert job.wait() == [0]


def wait_before_the_loop(rank, directory):
    _guard.PARK_TIMEOUT = _guard.UNWIND_TIMEOUT = 0.2
    with Guard(directory, {"model": torch.nn.Linear(1, 1)}):
        rank.note("waits")
        sleep_for_good()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_can_look_but_not_steer(launch):
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        command, directory = shutil.copy(COMMAND, home), Path(home, "job")
        job = launch(1, count, directory)
        await_status(directory)

        def as_nobody(*arguments):
            return subprocess.run(
                [command, *arguments], user=65534, group=65534, capture_output=True, text=True
            )

        assert "World of 1: 1 connected" in as_nobody("status", directory).stdout
        for name in "stacks", "save", "stop":
            refused = as_nobody(name, directory)
            assert refused.returncode == 1 and "only the user who started the job" in refused.stderr
        directory.chmod(0o700)
        assert "permission denied" in as_nobody("status", directory).stderr
        rankcall("stop", directory)
        job.wait()
        until(lambda: not controllers(), "the controller to end")


def test_incidents_outlive_their_attempts_and_get_a_cost(launch, tmp_path):
    directory = tmp_path / "job"
    job = launch(2, count, directory, sleep_for_good)
    job.await_entry("hangs")
    job.kill(1)
    job.wait()
    until(lambda: not controllers(), "the controller to end")
    (died,) = incidents(directory)
    assert (died["kind"], died["step"]) == ("died", HUNG) and died["cause"].startswith("rank 1 was lost")

    with (directory / ".rankcall/incidents.jsonl").open("a") as file:
        file.write('{"event": "incident"}\n{"event": "inci')
    launch(2, count, directory).await_entry("resumed", rank=0)
    page = await_status(directory, lambda status: status["step_times"])["page"]
    kill_at_once([*controllers(), *agents(), *ranks_of(directory)])
    assert "no job is running" in rankcall("status", directory, status=3)

    job = launch(2, count, directory)
    job.await_entry("resumed", rank=0)
    status = await_status(directory, lambda status: status.get("page"))
    assert status["page"] == page
    assert [(each["kind"], each["ongoing"]) for each in status["incidents"]] == [
        ("died", False),
        ("vanished", False),
    ]
    assert all(0 < each["lost_seconds"] < WAIT_LIMIT for each in status["incidents"])

    job.signal(signal.SIGTERM)
    assert job.wait() == [75, 75]
    until(lambda: not controllers(), "the controller to end")
    assert incidents(directory)[-1]["kind"] == "signalled"


def ranks_of(directory):
    return [rank["pid"] for rank in await_status(directory)["ranks"]]


def test_a_supervised_job_keeps_its_address_and_history_and_stops_for_good(tmp_path):
    port, directory = free_port(), tmp_path / "checkpoints"
    job = SupervisedJob(tmp_path, options={"status_listen": f"127.0.0.1:{port}"})
    before = await_status(directory, lambda status: status["step_times"])
    os.kill(before["ranks"][1]["pid"], signal.SIGKILL)
    job.await_entry("resumed", attempt=1, rank=0)
    status = await_status(directory, lambda status: status["step_times"][1:] and status.get("page"))
    assert status["step_times"][0]["step"] == before["step_times"][0]["step"]
    (incident,) = json.loads(fetch(f"http://127.0.0.1:{port}/status"))["incidents"]
    assert (incident["cause"], incident["ongoing"]) == ("rank 1 died of SIGKILL", False)
    assert "rankcall_incidents_total 1\n" in fetch(f"http://127.0.0.1:{port}/metrics")

    # The command follows the job through a restart.
    os.kill(status["ranks"][0]["pid"], signal.SIGKILL)
    assert "The job has ended" in rankcall("stop", directory)
    assert job.finish() == [0, 0]
    assert incidents(directory)[-1]["kind"] == "stopped"
    assert job.checkpoints[-1] >= job.journal("resumed", rank=0)[-1].step


def test_a_supervised_job_without_snapshots_stops_for_good(tmp_path):
    job = SupervisedJob(tmp_path, options={"snapshots": False})
    job.await_entry("completed")
    rankcall("stop", tmp_path / "checkpoints")
    assert job.finish() == [0, 0]
    assert job.checkpoints == [job.journal("completed")[-1].step]
    assert [each["kind"] for each in incidents(tmp_path / "checkpoints")] == ["stopped"]


def test_the_manuals_commands_and_what_they_show(tmp_path):
    def shape(text):
        return re.sub(r"[\d.]+(ms|s|%)?| and 1 step| +", "", text)

    (commands,), (shown,), (lines,) = (blocks("docs/operating.md", kind) for kind in ("sh", "text", "json"))
    directory = tmp_path / "checkpoints"
    job = SupervisedJob(tmp_path, faults=[("kill", 1, 5, [0])])
    job.await_entry("resumed", attempt=1, rank=0)
    status = await_status(directory, lambda status: status["step_times"] and "checkpoint" in status)
    path = {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(
        ["bash", "-ec", commands], cwd=tmp_path, env=os.environ | path, text=True
    )
    assert job.finish() == [0, 0] and "The job has ended" in output

    shown = shown.replace("/data/checkpoints", str(directory)).replace("node1", socket.gethostname())
    shown = re.sub(r"http://\S+", status["page"], shown).partition("connected  ")[0]
    assert shape(re.sub(r" and \d+ steps", "", output)).startswith(shape(shown))
    written = (directory / ".rankcall/incidents.jsonl").read_text().splitlines()[:2]
    assert [list(json.loads(line)) for line in written] == [
        list(json.loads(line)) for line in lines.splitlines()
    ]


def short_job(rank, directory, **options):
    with Guard(directory, {"model": torch.nn.Linear(1, 1)}, **options) as guard:
        list(guard.steps(3))
    rank.note("result", digest=sorted(os.listdir(directory / ".rankcall")))


def test_a_status_address_that_is_taken_does_not_fail_the_job_and_a_wrong_one_does(launch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = launch(1, short_job, tmp_path, status_listen=f"127.0.0.1:{taken.getsockname()[1]}")
        (left,) = job.results()
    until(lambda: not controllers(), "the controller to end")
    assert left == sorted(os.listdir(tmp_path / ".rankcall")), "nothing may change after the block"
    assert "No incident" in rankcall("status", tmp_path, status=3)

    job = launch(1, short_job, tmp_path, status_listen="29601")
    assert job.wait() == [1] and '"29601" is not an address' in job.output
