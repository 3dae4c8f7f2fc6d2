"""What the tests of rankcall.ps share."""

import contextlib
import os
import re
import select
import signal
import subprocess
import textwrap
from pathlib import Path

import numpy as np

import rankcall
from rankcall import ps
from support import ANY_PORT, WAIT_LIMIT

DENSE, SPARSE, CTR, GEO, BARRIER, STEP = range(6)
DECLARED = [
    ps.Dense(DENSE, 100, learning_rate=1),
    ps.Sparse(SPARSE, 9, learning_rate=1, shards=10, name="embedding", rows=12),
    ps.CTR(CTR, 2, learning_rate=1, embedx_threshold=2, shards=10),
    ps.Geo(GEO, 2, trainers=2),
    ps.Barrier(BARRIER, trainers=2),
    ps.GlobalStep(STEP),
]
SMALL_QUEUE = rankcall.Transport(max_body_size=4096, queue_size=4096)

RULE = '{ name: "SparseNaiveSGDRule" naive { learning_rate: 1 initial_range: 0.0001 } }'
# The tables of DECLARED, in Paddle's text format.
TEXT = f"""
server_param {{ downpour_server_param {{
  downpour_table_param {{
    table_id: 0 table_class: "MemoryDenseTable"
    accessor {{ accessor_class: "CommMergeAccessor" fea_dim: 100 embedx_dim: 1 }}
    common {{
      name: "sgd" params: ["Param", "LearningRate"] dims: [100, 1]
      initializers: ["fill_constant&0", "fill_constant&1.0"]
    }}
  }}
  downpour_table_param {{
    table_id: 1 table_class: "MemorySparseTable" shard_num: 10
    accessor {{
      accessor_class: "SparseAccessor" embedx_dim: 9 embedx_threshold: 0
      embed_sgd_param {RULE} embedx_sgd_param {RULE}
    }}
    common {{ table_name: "embedding" table_num: 12 }}
  }}
  downpour_table_param {{
    table_id: 2 table_class: "MemorySparseTable" shard_num: 10
    accessor {{
      accessor_class: "CtrCommonAccessor" embedx_dim: 2 embedx_threshold: 2
      embed_sgd_param {RULE} embedx_sgd_param {RULE}
    }}
  }}
  downpour_table_param {{
    table_id: 3 table_class: "MemorySparseGeoTable" accessor {{ embedx_dim: 2 }} common {{ trainer_num: 2 }}
  }}
  downpour_table_param {{ table_id: 4 table_class: "BarrierTable" common {{ trainer_num: 2 }} }}
  downpour_table_param {{ table_id: 5 table_class: "GlobalStepTable" }}
}} }}
"""

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import rankcall
from rankcall import ps
from ps_support import *
servers = os.environ["SERVERS"]
"""


def ctr_rows(*rows):
    """Makes rows to push, each from a tuple of show, click and the weight's gradient."""
    return np.array([[0, show, click, gradient, 0, 0] for show, click, gradient in rows])


@contextlib.contextmanager
def frozen(job):
    """Suspends the job's servers until the block ends."""
    for server in job.servers:
        server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    yield
    for server in job.servers:
        server.send_signal(signal.SIGCONT)


class Job:
    """Two processes of `rankcall ps-server`. They and the clients are ended after the test."""

    def __init__(self, cleanup, python, directory):
        self._cleanup, self._python = cleanup, python
        self.config, self.data_dir = directory / "tables.txt", directory / "data"
        self.config.write_text(TEXT)
        self.servers = [self._start(index) for index in range(2)]
        self.addresses = [self._address(server) for server in self.servers]

    def client(self, tables=DECLARED, **options):
        client = ps.Client(tables, self.addresses, **options)
        self._cleanup.callback(client.close)
        return client

    def process(self, source):
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        program = PRELUDE + textwrap.dedent(source)
        return self._python("-c", program, SERVERS=",".join(self.addresses), PYTHONPATH=path)

    def _start(self, index):
        command = os.environ["RANKCALL_COMMAND"]  # The Makefile sets it.
        place = ("--listen", ANY_PORT, "--index", str(index), "--servers", "2")
        arguments = [command, "ps-server", "--config", self.config, "--data-dir", self.data_dir, *place]
        server = self._cleanup.enter_context(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
        self._cleanup.callback(server.kill)
        return server

    def _address(self, server):
        assert select.select([server.stderr], [], [], WAIT_LIMIT)[0], "the server said nothing"
        line = server.stderr.readline()
        assert "listening" in line, line
        return re.search(r"127\.0\.0\.1:\d+", line)[0]


class Servers:
    """The servers of one job, in this process. They keep their addresses and data directory in a restart."""

    def __init__(self, cleanup, network, data_dir):
        self._cleanup, self._network, self.data_dir = cleanup, network, data_dir
        self.tables, self.addresses, self.running = DECLARED, [], {}

    def start(self, tables=DECLARED, count=2, **options):
        self.tables = tables
        self.addresses = [f"127.0.0.1:{self._network.ports()[0]}" for _ in range(count)]
        self.restart(*range(count), **options)

    def restart(self, *indices, **options):
        options = {"servers": len(self.addresses), "data_dir": self.data_dir, **options}
        for index in indices:
            if index in self.running:
                self.running[index].close()
            server = ps.Server(self.tables, self.addresses[index], index=index, **options)
            self.running[index] = self._cleanup.enter_context(server)

    def client(self, **options):
        client = ps.Client(self.tables, self.addresses, **options)
        self._cleanup.callback(client.close)
        return client
