"""Writes checkpoints: from a snapshot, beside any other writers, or from the live state of all ranks."""

from __future__ import annotations

import functools
import os
import secrets
import threading
import time
from typing import Any

import torch.distributed as dist

from . import _archive, _sharded_write, _single_file
from ._directory import Directory, pauses, try_lock
from ._job import Job
from ._rank_state import RankState, Source
from ._world import gather, on_first_rank


class Saver:
    def __init__(
        self, directory: Directory, owner: str | None, save: _single_file.Save | None = None
    ) -> None:
        """`owner` is the attempt that writes, or None in the agent, which outlives attempts."""
        self.directory = directory
        self._owner, self._save = owner, save
        self._writing = threading.Lock()  # File locks do not keep the threads of a process apart.

    def write(self, source: Source, job: Job, rank: int, *, is_trial: bool = False) -> None:
        """Returns once the step is on disk, whoever has written it."""
        publishing = self.directory.publishing(source.step, is_trial=is_trial)
        with self._writing, self.directory.writing(f"step {source.step}"), publishing:
            try:
                if not self.directory.has_exact(source.step):
                    self._check_owner()
                    with self.directory.work(source.step, f"{job.attempt}.lock").open("ab") as lock:
                        (self._write_parts if job.sharded else self._write_file)(source, job, rank, lock)
            except FileNotFoundError:
                # Another writer has finished this step or a later one, and has taken the work away.
                if not any(
                    each.step >= source.step and not each.provisional for each in self.directory.checkpoints()
                ):
                    raise

    def _write_file(self, source: Source, job: Job, rank: int, lock: Any) -> None:
        for _ in pauses(job.save_timeout):
            if try_lock(lock) or self.directory.has_exact(source.step):
                break
        if not self.directory.has_exact(source.step):
            _single_file.write(self.directory, _single_file.assemble(source), self._save)

    def _write_parts(self, source: Source, job: Job, rank: int, lock: Any) -> None:
        step, world_size = source.step, source.world_size
        folder = self.directory.work(step, job.attempt)
        folder.mkdir(exist_ok=True)
        first = functools.cache(lambda: source.rank(0))
        deadline = time.monotonic() + job.save_timeout

        def may_write(index: int) -> bool:
            return try_lock(lock, index) or time.monotonic() > deadline

        for _ in pauses(float("inf")):
            if self.directory.has_exact(step):
                return
            written = set(os.listdir(folder))
            # Each writer begins with its own rank, whose state is on its machine.
            order = (each % world_size for each in range(rank, rank + world_size))
            missing = [each for each in order if _sharded_write.part_name(each) not in written]
            for each in missing:
                if may_write(each) and not (folder / _sharded_write.part_name(each)).exists():
                    _sharded_write.write_part(self.directory, step, folder, each, source.rank(each), first())
            if not missing and may_write(world_size) and not self.directory.has_exact(step):
                _sharded_write.finish(self.directory, step, folder, world_size)
                return

    def write_provisional(self, step: int, world_size: int, state: dict[str, Any], *, doubtful: bool) -> None:
        """Writes what rank 0 alone knows, unless the step has a better checkpoint."""
        with self._writing, self.directory.writing(f"step {step}"):
            self._check_owner()
            if not self.directory.has_exact(step):
                checkpoint = {**_archive.header(step, world_size), "state": state}
                flags = ["provisional", "doubtful"] if doubtful else ["provisional"]
                _single_file.write(self.directory, checkpoint, self._save, flags)

    def write_together(self, step: int, state: RankState, job: Job) -> None:
        """Writes the ranks' live states, in the place of any checkpoint of the step. It is a collective."""
        rank, world_size = dist.get_rank(), dist.get_world_size()

        def writing(work: Any, *arguments: Any) -> Any:
            def task() -> None:
                with self.directory.writing(f"step {step}"):
                    self._check_owner()
                    work(*arguments)

            return task

        with self._writing:
            if job.sharded:
                folder = self.directory.work(step, on_first_rank(lambda: secrets.token_hex(8)))
                on_first_rank(writing(folder.mkdir))
                gather(writing(_sharded_write.write_part, self.directory, step, folder, rank, state, None))
                on_first_rank(writing(_sharded_write.finish, self.directory, step, folder, world_size))
            else:
                source = _Gathered(step, state)
                on_first_rank(
                    writing(
                        lambda: _single_file.write(self.directory, _single_file.assemble(source), self._save)
                    )
                )

    def await_write(self) -> None:
        with self._writing:
            pass

    def _check_owner(self) -> None:
        if self._owner:
            self.directory.require_owner(self._owner)


class _Gathered:
    """A `Source` on rank 0, with what each of the other ranks alone has."""

    def __init__(self, step: int, state: RankState) -> None:
        self.step, self.world_size, self._first = step, dist.get_world_size(), state
        rank = dist.get_rank()
        own = {key: state.tensor(key) for key, item in state.items.items() if item.writer == rank != 0}
        self._others: list[Any] = [None] * self.world_size
        sent = state.trees, state.items, state.optimizers, state.extras, own
        dist.gather_object(sent, self._others if rank == 0 else None)

    def rank(self, rank: int) -> RankState:
        trees, items, optimizers, extras, own = self._others[rank]
        return RankState(trees, items, optimizers, extras, own.__getitem__) if rank else self._first
