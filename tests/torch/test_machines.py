"""Jobs on several machines, which are given no `tls` and no `insecure`."""

import functools
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import machine_rank
import pytest
import torch.distributed as dist
from commands import incidents, rankcall
from machines import MASTER, Cluster, enter_machine, move_to_machine
from processes import WAIT_LIMIT, agents, controllers, kill_at_once, until
from ranks import Journal, Launch
from supervisors import SupervisedJob

from rankcall.torch import _network

HOLD_AT = 6
# Python runs this at its start. It ends the process with which an agent would write a checkpoint.
NO_WRITERS = "import os, sys\nif 'rankcall.torch._writer' in ' '.join(sys.orig_argv):\n    os._exit(0)\n"


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    home = tmp_path_factory.mktemp("uninterrupted")
    return Launch(home / "launch", 3, machine_rank.train, home / "job").results()


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


class Torchrun:
    """One torchrun with one rank on each machine."""

    def __init__(self, home, machines, directory, port, *hold_at):
        home.mkdir()
        (home / "sitecustomize.py").write_text(NO_WRITERS)
        self.journal, self._output = Journal(home / "journal"), home / "output"
        variables = {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1"}
        variables["PYTHONPATH"] = os.pathsep.join([str(home), os.environ["PYTHONPATH"]])
        torchrun = [Path(sys.executable).with_name("torchrun"), f"--nnodes={len(machines)}"]
        torchrun += [f"--master-addr={MASTER}", f"--master-port={port}"]
        program = [machine_rank.__file__, self.journal.path, directory, *map(str, hold_at)]
        with self._output.open("a") as output:
            self.launchers = [
                subprocess.Popen(
                    [*machine.prefix, *torchrun, f"--node-rank={number}", *program],
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
                for number, machine in enumerate(machines)
            ]

    @property
    def output(self):
        return self._output.read_text()

    def from_each_rank(self, event, **wanted):
        def look():
            ended = any(launcher.poll() for launcher in self.launchers)
            found = self.journal(event, **wanted)
            assert not ended, self.output
            return len(found) == len(self.launchers) and sorted(found, key=lambda entry: entry.rank)

        return until(look, f"{event} {wanted}")

    def wait(self):
        return [launcher.wait(WAIT_LIMIT) for launcher in self.launchers]


def test_torchrun_resumes_exactly_from_parity_after_a_machine_is_lost(cluster, tmp_path, uninterrupted):
    machines, directory = [cluster.add_machine() for _ in range(3)], tmp_path / "job"
    first = Torchrun(tmp_path / "first", machines, directory, 29500, HOLD_AT)
    ranks = [entry.pid for entry in first.from_each_rank("began", step=HOLD_AT)]
    keepers, lost = set(agents()), machines[1].processes()
    assert len(keepers) == 3 and len(keepers & set(lost)) == 1
    cluster.unplug(machines[1])
    kill_at_once([*ranks, *lost])
    assert all(first.wait())

    machines[1] = cluster.add_machine()
    assert not list(directory.glob("step-*"))
    second = Torchrun(tmp_path / "second", machines, directory, 29501)
    (step,) = {entry.step for entry in second.from_each_rank("resumed")}
    assert 0 < step <= HOLD_AT
    assert [entry.digest for entry in second.from_each_rank("result")] == uninterrupted
    assert second.wait() == [0, 0, 0]
    assert re.findall(r".*rankcall.*", second.output) == [
        f"WARNING:rankcall.torch:resuming at step {step} from memory"
    ]
    assert len(list(directory.glob(".rankcall/certificates-*"))) == 1
    until(lambda: not agents(), "the keepers to end")


def test_the_survivors_write_the_lost_masters_part_from_parity(cluster, launch, tmp_path, uninterrupted):
    machines, directory = [cluster.add_machine() for _ in range(3)], tmp_path / "job"
    pids = [machine.pid for machine in machines]
    job = launch(3, machine_rank.train_on, pids, directory, hold_at=HOLD_AT, heartbeat_timeout=5)
    job.await_step(HOLD_AT)
    lost = machines[0].processes()
    cluster.unplug(machines[0])
    kill_at_once(lost)
    job.wait()
    (checkpoint,) = directory.glob("step-*")
    (incident,) = until(lambda: incidents(directory), "the second controller's word")
    assert incident["cause"].startswith("rank 0 was lost")

    kill_at_once(agents())
    again = launch(3, machine_rank.train, directory)
    assert again.results() == uninterrupted
    assert again.resumed_at > 0 and f"from {checkpoint}\n" in again.output


@pytest.mark.parametrize("at_once", [True, False], ids=["restart beside the writers", "restart after them"])
def test_a_machine_is_lost_and_no_rank_survives(cluster, launch, tmp_path, uninterrupted, at_once):
    machines, directory = [cluster.add_machine() for _ in range(3)], tmp_path / "job"
    job = launch(3, machine_rank.train_on, [each.pid for each in machines], directory, hold_at=HOLD_AT)
    job.await_step(HOLD_AT)
    lost = machines[2].processes()
    cluster.unplug(machines[2])
    kill_at_once([*lost, *(process.pid for process in job.processes)])
    if not at_once:
        until(lambda: list(directory.glob("step-*")), "the agents' checkpoint")
    machines = [machines[0], cluster.add_machine(), machines[1]]  # A survivor gets another rank.
    again = launch(3, machine_rank.train_on, [each.pid for each in machines], directory)
    assert again.results() == uninterrupted
    assert again.resumed_at > 0


def test_the_command_reaches_a_sharded_job_from_its_second_machine(cluster, launch, tmp_path, uninterrupted):
    machines, directory = [cluster.add_machine() for _ in range(2)], tmp_path / "job"
    pids = [machines[0].pid, machines[1].pid, machines[1].pid]
    job = launch(3, machine_rank.train_on, pids, directory, hold_at=HOLD_AT)
    job.await_step(HOLD_AT)
    there = {"prefix": machines[1].prefix}
    assert "World of 3: 3 connected" in rankcall("status", directory, **there)
    assert "ranks 0-2, main thread:" in rankcall("stacks", directory, **there)
    step = int(re.fullmatch(r"Step (\d+) is saved.\n", rankcall("save", directory, **there))[1])
    shutil.copytree(directory / f"step-{step:09}", tmp_path / f"copy/step-{step:09}")
    rankcall("stop", directory, **there)
    assert job.wait() == [0, 0, 0]
    until(lambda: not controllers(), "the controllers to end")
    assert [each["kind"] for each in incidents(directory)] == ["stopped"]

    again = launch(3, machine_rank.train, tmp_path / "copy")
    assert again.results() == uninterrupted and again.resumed_at == step


def test_a_normal_job_logs_nothing_and_leaves_no_key_and_no_keeper(cluster, launch, tmp_path):
    first, second = cluster.add_machine().pid, cluster.add_machine().pid
    job = launch(4, machine_rank.train_on, [first, first, second, second], tmp_path / "job", "ddp")
    assert len(set(job.results())) == 1
    until(lambda: not agents(), "the keepers to end")
    assert job.output == ""
    assert (tmp_path / "job/.rankcall/agents.log").read_text() == ""
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()
    ]


def test_supervisors_restart_a_dead_rank_and_leave_a_lost_machine_to_the_launcher(cluster, tmp_path):
    machines = [cluster.add_machine() for _ in range(3)]

    def start(home, *faults):
        prepare = [functools.partial(enter_machine, each.pid, each is machines[0]) for each in machines]
        return SupervisedJob(tmp_path / home, 3, prepare=prepare, layout="fsdp", steps=12, faults=faults)

    expected = start("clean").results()
    job = start("struck", ("kill", 2, 3, [0]), ("raise", 0, 6, [1]), ("wait", 1, 9, [2]))
    job.await_entry("struck", attempt=2)
    lost = machines[1].processes()
    cluster.unplug(machines[1])
    kill_at_once(lost)
    first, _, last = job.wait()
    assert {first, last} <= {1, 75}
    assert [cause for cause, _ in job.incidents] == [
        "rank 2 died of SIGKILL",
        "rank 0 raised ValueError: planted\\nerror",
    ]
    assert "the job stops: a machine is lost (its ranks: 1)" in job.output
    job.finish()
    kinds = [each["kind"] for each in incidents(tmp_path / "struck/checkpoints")]
    assert kinds == ["died", "raised", "abandoned"]

    machines[1] = cluster.add_machine()
    job = start("struck")
    assert job.results() == expected
    assert job.journal("resumed")[0].step >= 6


def survey(rank, pids, home):
    move_to_machine(pids, home / "store")
    with mock.patch.object(dist, "all_gather_object", wraps=dist.all_gather_object) as spy:
        network = _network.survey(None, None, False, home, "attempt")
    key, sent = network.tls.key_pem, pickle.dumps([call.args for call in spy.call_args_list])
    assert spy.called and key.splitlines()[1].encode() not in sent
    assert key.splitlines()[1] not in repr(network)
    rank.note("result", digest=[key, network.listen, network.starts_agent])


def test_the_ranks_of_a_machine_share_a_key_that_no_collective_carries(cluster, launch, tmp_path):
    first, second = cluster.add_machine().pid, cluster.add_machine().pid
    keys, addresses, leads = zip(*launch(4, survey, [first, second, first, second], tmp_path).results())
    assert keys[0] == keys[2] != keys[1] == keys[3]
    assert addresses == ("10.0.0.1:0", "10.0.0.2:0") * 2
    assert leads == (True, True, False, False)
