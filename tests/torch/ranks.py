"""Runs a function as the ranks of a job. They are forked from a server that has imported PyTorch, which saves
each of them seconds."""

import json
import multiprocessing
import os
import signal
import time
from types import SimpleNamespace

import torch
import torch.distributed as dist
from processes import WAIT_LIMIT, kill_at_once, until

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["preloaded"])


class Journal:
    """What the ranks of a launch have noted, in order."""

    def __init__(self, path):
        self.path, self._entries, self._bytes_read = path, [], 0
        path.touch()

    def __call__(self, event=None, **wanted):
        with self.path.open("rb") as journal:
            journal.seek(self._bytes_read)
            for line in journal:
                if not line.endswith(b"\n"):
                    break
                self._bytes_read += len(line)
                self._entries.append(SimpleNamespace(**json.loads(line)))
        return [
            entry
            for entry in self._entries
            if event in (None, entry.event) and wanted.items() <= vars(entry).items()
        ]


class Rank:
    """A rank's side of a launch."""

    def __init__(self, journal, number, hold_at=None):
        self._journal, self.number, self._hold_at = journal, number, hold_at

    def note(self, event, **details):
        with open(self._journal, "a") as journal:
            journal.write(
                json.dumps({"event": event, "rank": self.number, "pid": os.getpid(), **details}) + "\n"
            )

    def reach(self, step):
        """The job waits at one step, so that it cannot finish before a slow test reacts."""
        self.note("began", step=step)
        if step == self._hold_at:
            time.sleep(WAIT_LIMIT)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)


def _run(home, number, world_size, hold_at, function, arguments, options):
    output = os.open(home / "output", os.O_WRONLY | os.O_APPEND)
    for descriptor in 1, 2:
        os.dup2(output, descriptor)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{home}/store", rank=number, world_size=world_size)
    function(Rank(home / "journal", number, hold_at), *arguments, **options)
    # It does not destroy the group: PyTorch 2.3 can hang there, waiting for a thread that waits for the GIL.


class Launch:
    """Calls `function(rank, *arguments, **options)` in each of `world_size` processes."""

    def __init__(self, home, world_size, function, *arguments, hold_at=None, **options):
        home.mkdir()
        self._output = home / "output"
        self._output.touch()
        self.journal = Journal(home / "journal")
        self.processes = [
            _FORKS.Process(
                target=_run, args=(home, number, world_size, hold_at, function, arguments, options)
            )
            for number in range(world_size)
        ]
        for process in self.processes:
            process.start()

    @property
    def output(self):
        return self._output.read_text()

    def await_entry(self, event, **wanted):
        def look():
            ended = not any(process.is_alive() for process in self.processes)
            found = self.journal(event, **wanted)
            assert found or not ended, f"the job ended before {event} {wanted}:\n{self.output}"
            return found

        return until(look, f"{event} {wanted}")[0]

    def await_step(self, step):
        for rank in range(len(self.processes)):
            self.await_entry("began", rank=rank, step=step)

    def kill(self, *ranks):
        """Kills these ranks, or all, at one moment."""
        kill_at_once([self.processes[rank].pid for rank in ranks or range(len(self.processes))])

    def signal(self, number):
        for process in self.processes:
            os.kill(process.pid, number)

    def wait(self):
        until(lambda: not any(process.is_alive() for process in self.processes), "the ranks to end")
        return [process.exitcode for process in self.processes]

    def results(self):
        """Of a job that ends normally."""
        assert set(self.wait()) == {0}, self.output
        return [entry.digest for entry in sorted(self.journal("result"), key=lambda entry: entry.rank)]

    @property
    def resumed_at(self):
        (step,) = {entry.step for entry in self.journal("resumed")}
        return step

    @property
    def last_complete(self):
        """The last step that all ranks have completed."""
        entries = self.journal("resumed") + self.journal("completed")
        return min(max(e.step for e in entries if e.rank == rank) for rank in range(len(self.processes)))
