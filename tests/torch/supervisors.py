"""Launches supervised_job.py as srun or mpirun would: one supervisor for each rank, and no store. The
supervisors are forked from the server of ranks.py, which has done most of their imports."""

import json
import multiprocessing
import os
import re
import resource
import socket
import sys
from multiprocessing import forkserver, resource_tracker
from pathlib import Path

from processes import agents, descendants, until
from ranks import Journal

SCRIPT = Path(__file__).with_name("supervised_job.py")


def free_port():
    with socket.socket() as vacant:
        vacant.bind(("127.0.0.1", 0))
        return vacant.getsockname()[1]


def _supervise(output, variables, script, plan, prepare):
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for standard in 1, 2:
        os.dup2(descriptor, standard)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ.update(variables)
    if prepare:
        prepare()
    multiprocessing.set_start_method("fork", force=True)  # For the script's loader.
    resource_tracker._resource_tracker._fd = None  # A real supervisor inherits no tracker.
    sys.argv = ["rankcall.torch", str(script), json.dumps(plan)]
    from rankcall.torch.__main__ import main

    main()


class SupervisedJob:
    """`plan` is as the script takes it. Each supervisor first calls its function in `prepare`, if any."""

    def __init__(self, home, world_size=2, *, script=SCRIPT, prepare=None, **plan):
        home.mkdir(exist_ok=True)
        for earlier in home / "journal", *home.glob("starts-*"):
            earlier.unlink(missing_ok=True)
        self.home, self.world_size = home, world_size
        self.journal, self._output = Journal(home / "journal"), home / "output"
        self._output.write_text("")
        self._others = set(descendants(os.getpid())) - set(agents())
        common = {"WORLD_SIZE": str(world_size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        self.supervisors = [
            multiprocessing.get_context("forkserver").Process(
                target=_supervise,
                args=(
                    self._output,
                    {**common, "RANK": str(rank)},
                    script,
                    {"home": str(home), **plan},
                    prepare and prepare[rank],
                ),
            )
            for rank in range(world_size)
        ]
        for supervisor in self.supervisors:
            supervisor.start()

    @property
    def output(self):
        return self._output.read_text()

    @property
    def incidents(self):
        """The cause and the outcome of each."""
        return re.findall(r"(?m)^(.*); ([^;]*); lost \d+\.\d\d s.*$", self.output)

    @property
    def checkpoints(self):
        return sorted(int(path.stem[5:]) for path in self.home.glob("checkpoints/step-*"))

    def await_entry(self, event, holds=lambda entry: True, **wanted):
        def look():
            ended = not any(each.is_alive() for each in self.supervisors)
            found = list(filter(holds, self.journal(event, **wanted)))
            assert found or not ended, f"the job ended before {event} {wanted}:\n{self.output}"
            return found

        return until(look, f"{event} {wanted}")[-1]

    def wait(self):
        until(lambda: not any(each.is_alive() for each in self.supervisors), "the supervisors to end")
        return [each.exitcode for each in self.supervisors]

    def finish(self):
        """As `wait`, and then nothing of the job may be left."""
        statuses = self.wait()
        servers = {forkserver._forkserver._forkserver_pid, resource_tracker._resource_tracker._pid}
        until(  # One look may miss a process that is changing its parent.
            lambda: {*descendants(os.getpid()), *descendants(os.getpid())} <= self._others | servers,
            "the job's other processes to end",
        )
        return statuses

    def results(self):
        assert set(self.finish()) == {0}, self.output
        return [entry.digest for entry in sorted(self.journal("result"), key=lambda entry: entry.rank)]
