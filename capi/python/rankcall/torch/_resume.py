"""Chooses what a job resumes from, and loads it."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import snapshot
from . import _single_file
from ._directory import Checkpoint, Directory
from ._errors import CheckpointError, Damaged
from ._job import Job
from ._log import log
from ._pieces import Snapshot
from ._rank_state import RankState
from ._reshard import reshard
from ._saver import Saver
from ._sharded_read import Folder
from ._state import State
from ._world import gather, on_first_rank

MEMORY = "memory"


class Resumed(NamedTuple):
    step: int
    extras: dict[str, Any]
    from_memory: bool
    summary: str  # For the log.


class _Loaded(NamedTuple):
    state_dicts: dict[str, Any]
    extras: dict[str, Any]
    caveat: str = ""


def resume(
    state: State, saver: Saver, generation: snapshot.Generation | None, load: _single_file.Load | None
) -> Resumed | None:
    """Loads the newest exact state that is whole. It is a collective, and returns None at a first start."""
    directory, rank = saver.directory, dist.get_rank()
    if generation and generation.world_size != dist.get_world_size():
        # Only a checkpoint can be resharded, so the snapshot is written as one first.
        other, generation = generation, None
        gather(lambda: saver.write(Snapshot(other), Job.of(other), rank))
    candidates = on_first_rank(directory.checkpoints)
    if generation:
        candidates.insert(0, Checkpoint(generation.step, MEMORY))
    # At the same step the disk comes first, because the user may have edited it.
    candidates.sort(key=_preference)

    damaged: dict[Checkpoint, str] = {}
    for candidate in reversed(candidates):
        origin = MEMORY if candidate.name == MEMORY else directory.path / candidate.name
        loaded: list[_Loaded] = []

        def read(candidate: Checkpoint = candidate, loaded: list[_Loaded] = loaded) -> str | None:
            try:
                loaded.append(_read(state, directory, candidate, generation, load))
            except (Damaged, snapshot.LostError) as error:
                return str(error)
            return None

        if fault := next(filter(None, gather(read)), None):
            damaged[candidate] = fault
            continue
        gather(lambda: state.load(loaded[0].state_dicts, origin))  # noqa: B023
        on_first_rank(functools.partial(_settle, directory, candidate, damaged))
        passed = [each for each in candidates if each.step > candidate.step and each not in damaged]
        caveat = loaded[0].caveat + "".join(f"; {each.name} has only rank 0's state" for each in passed[-1:])
        summary = f"resuming at step {candidate.step} from {origin}{caveat}"
        return Resumed(candidate.step, loaded[0].extras, candidate.name == MEMORY, summary)
    if damaged:
        raise CheckpointError(f"{next(iter(damaged.values()))}; there is nothing older to resume from")
    return None


def _preference(checkpoint: Checkpoint) -> tuple[bool, float]:
    """A sort key. An exact state wins over a provisional one that is up to two steps newer, and over any that
    is doubtful."""
    return not checkpoint.doubtful, checkpoint.step - 2.5 * checkpoint.provisional


def _settle(directory: Directory, used: Checkpoint, damaged: dict[Checkpoint, str]) -> None:
    if used.name != MEMORY:
        directory.depend_on(used.step)
    # A file is set aside only now, because loading something older has shown that the fault is in the file.
    for checkpoint, fault in damaged.items():
        if checkpoint.name == MEMORY:
            log.warning("the snapshot is not used: %s", fault)
        else:
            log.warning("%s; it is set aside as %s", fault, directory.set_aside(checkpoint).name)


def _read(
    state: State,
    directory: Directory,
    candidate: Checkpoint,
    generation: snapshot.Generation | None,
    load: _single_file.Load | None,
) -> _Loaded:
    path = directory.path / candidate.name
    if generation and candidate.name == MEMORY:
        return _from_rank_state(state, Snapshot(generation).rank(state.rank), MEMORY)
    if path.suffix == ".pt":
        return _from_file(state, _single_file.read(path, candidate.step, load), candidate, path)
    folder = Folder(path, candidate.step)
    if folder.world_size == dist.get_world_size():
        return _from_rank_state(state, folder.rank(state.rank), path)
    return _on_other_ranks(_from_rank_state(state, reshard(folder, state), path), folder.world_size)


def _from_rank_state(state: State, saved: RankState, origin: object) -> _Loaded:
    def tensor(key: str) -> Any:
        item = saved.items[key]
        if not item.layout:
            return saved.tensor(key)
        if item.layout not in state.layouts:
            raise CheckpointError(f"{origin} has {key} as {item.layout}, and the job has no tensor like that")
        return state.layouts.wrap(saved.tensor(key), item.layout, item.whole)

    return _Loaded({name: saved.state_dict(name, tensor) for name in saved.trees}, saved.extras)


def _from_file(state: State, checkpoint: dict[str, Any], candidate: Checkpoint, path: object) -> _Loaded:
    ranks, world_size = checkpoint.get("ranks"), checkpoint["world_size"]
    if ranks and world_size == dist.get_world_size():
        return _Loaded({**checkpoint["state"], **ranks[state.rank]["state"]}, ranks[state.rank])
    if ranks and any(each["own_parameters"] for each in ranks):
        raise CheckpointError(
            f"{path} has other parameters for each rank, so it resumes only on {world_size} ranks"
        )
    if candidate.provisional and state.has_own_parameters:
        raise CheckpointError(
            f"{path} has only rank 0's state, and the ranks' parameters may differ: the job ended before the "
            "other ranks' state was added. Remove it to start afresh"
        )
    loaded = _Loaded(checkpoint["state"], ranks[0] if ranks else {})
    if world_size != dist.get_world_size():
        return _on_other_ranks(loaded, world_size)
    if candidate.provisional or state.has_own_parameters:
        return loaded._replace(caveat=", which has only rank 0's state, so the resume may not be exact")
    return loaded


def _on_other_ranks(loaded: _Loaded, world_size: int) -> _Loaded:
    """Adapts a state from another number of ranks. It drops the random states, or all would draw alike."""
    caveat = f", which is of {world_size} ranks, so it is not exact: each rank's own state comes from rank 0"
    return _Loaded(loaded.state_dicts, {"again": loaded.extras.get("again", {})}, caveat)
