"""Starts and steers the processes of peers/wide_and_deep.py."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from rankcall import ps
from support import ANY_PORT, WAIT_LIMIT

SOURCE = (Path(__file__).with_name("peers") / "wide_and_deep.py").read_text()
IDS = np.arange(1, 40)
START_LIMIT = 2 * WAIT_LIMIT  # Five processes import Paddle at once.
SERVER_CONFIG = "__import__('rankcall.paddle').paddle.server_config()"
TRAINERS = ("trainer 0", "trainer 1")


class Job:
    """It runs in `directory`, from a train.py that begins with `preamble`.

    Few `shards` make its saves quick. None is fleet's default of 1,000.
    """

    def __init__(self, cleanup, directory, mode="async", preamble="", shards=8):
        self.cleanup, self.directory = cleanup, directory
        self.links, self.pids = {}, {}
        (directory / "train.py").write_text(preamble + SOURCE)
        path = os.path.join(cleanup.enter_context(tempfile.TemporaryDirectory()), "socket")
        self.listener = cleanup.enter_context(socket.create_server(path, family=socket.AF_UNIX))
        self.listener.settimeout(START_LIMIT)
        self.variables = {
            **os.environ,
            "JOB_SOCKET": path,
            "JOB_MODE": mode,
            "JOB_SHARDS": str(shards or ""),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        }

    def spawn(self, *command, **variables):
        with open(self.directory / "output.log", "a") as log:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                env={**self.variables, **variables},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.cleanup.callback(process.wait)
        self.cleanup.callback(kill_group, process.pid)
        return process

    def spawn_role(self, role, addresses, trainers=2, **variables):
        """Starts one process as a cluster's scheduler would. It has no gloo unless `variables` ask for it."""
        kind, index = role.split()
        return self.spawn(
            sys.executable,
            "train.py",
            TRAINING_ROLE="PSERVER" if kind == "server" else "TRAINER",
            PADDLE_PSERVERS_IP_PORT_LIST=",".join(addresses),
            PADDLE_TRAINERS_NUM=str(trainers),
            PADDLE_TRAINER_ID=index,
            POD_IP="127.0.0.1",
            PADDLE_PORT=addresses[int(index)].split(":")[1] if kind == "server" else "19999",
            **variables,
        )

    def accept(self, count):
        for _ in range(count):
            link = self.cleanup.enter_context(Connection(self.listener.accept()[0].detach()))
            role, pid = link.recv()
            self.links[role], self.pids[role] = link, pid
            self.cleanup.callback(kill_group, pid)  # Paddle's launcher gives each process its own group.

    def tell(self, expression, *roles):
        for role in roles:
            self.links[role].send(expression)

    def answer(self, role):
        assert self.links[role].poll(WAIT_LIMIT), f"{role} hangs"
        return self.links[role].recv()

    def attempt(self, expression, *roles):
        """The value or the error of each role, by default the trainers."""
        self.tell(expression, *(roles or TRAINERS))
        return [self.answer(role) for role in roles or TRAINERS]

    def run(self, expression, *roles):
        answers = self.attempt(expression, *roles)
        assert not any(isinstance(answer, Exception) for answer in answers), answers
        return answers

    def finish(self, expression, *roles):
        self.tell(None, *roles)
        self.tell(expression, *roles)

    def serve(self, *roles, arguments=""):
        self.run(f"fleet.init_server({arguments})", *roles)
        self.finish("fleet.run_server()", *roles)

    def model(self):
        """What the servers hold now."""
        ((config, addresses),) = self.run(f"{SERVER_CONFIG}, fleet.server_endpoints()", "trainer 0")
        return pull_model(config, addresses)

    def saved_model(self, path):
        (config,) = self.run(SERVER_CONFIG, "trainer 0")
        with ps.Server(config, ANY_PORT, data_dir=self.directory, load=path) as server:
            return pull_model(config, [server.address])


def kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def table_ids(config):
    """The ids of the tables "wide", "deep" and "MergedDense", which fleet numbers as it likes."""
    ids = {}
    for table in config.split("downpour_table_param {")[1:]:
        name = table.split('table_name: "')[1].split('"')[0]
        ids[name] = int(table.split("table_id:")[1].split()[0])
    del ids["barrier_table"]
    return ids


def pull_model(config, addresses):
    with ps.Client(config, addresses) as client:
        return {
            name: (client.pull_dense(id) if name == "MergedDense" else client.pull_sparse(id, IDS)).result()
            for name, id in table_ids(config).items()
        }
