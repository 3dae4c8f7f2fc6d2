"""A Guard for a loop over epochs and batches that a framework runs.

A step ends when the next step's first batch has been drawn. So evaluation, the framework's own saving and an
epoch's end all belong to the step before them, and every snapshot but the last is of one kind: inside an
epoch, with a batch in hand. A resume lets the framework begin that epoch again and draws its batches again up
to that one. Then it loads the state a second time, which undoes whatever the hooks on the way have changed.
"""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist

from ... import ArgumentError, StateError
from .. import _random
from .._errors import CheckpointError
from .._guard import Guard
from .._log import log
from .._resume import _from_rank_state
from .._settings import check_seconds, check_type
from .._world import require_process_group
from . import loaders
from .glue import merged, wrapped
from .modes import modes_of
from .place import Place

MAX_UNRECORDED_UPDATES = 100
_INEXACT = "exact_data=False goes on all the same, and not bit for bit"


class EpochGuard(Guard):
    """An adapter calls `begin_epoch`, `begin_loaders` and `draw` as the framework goes, and then `end`."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        state: Mapping[str, Any],
        *,
        exact_data: bool = True,
        phase_limit: float | None = None,
        **options: Any,
    ) -> None:
        check_type("state", state, (Mapping,), "a mapping of names to objects")
        check_type("exact_data", exact_data, (bool,), "a bool")
        if phase_limit is not None:
            check_seconds("phase_limit", phase_limit)
        self._exact_data, self._phase_limit = exact_data, phase_limit
        self.place = Place()
        modules = [each for each in state.values() if isinstance(each, torch.nn.Module)]
        super().__init__(
            directory, merged({"place": self.place, "modes": modes_of(modules)}, state), **options
        )
        self._optimizers = self._state.model.hookable_optimizers()
        self._own_cleanup = ExitStack()
        self._loaders: list[Any] = []
        self._open_turns: Iterator[int] | None = None
        self._stepped: set[int] = set()  # The ids of the optimisers that have stepped since the last draw.
        self._unrecorded_updates = 0
        # The state and the random states that were resumed from, until the loop is back at their place.
        self._resumed: tuple[dict[str, Any], dict[str, Any]] | None = None

    def __enter__(self) -> Any:
        with ExitStack() as cleanup:
            if not dist.is_initialized():  # The frameworks make no group for a single process.
                dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
                cleanup.callback(dist.destroy_process_group)
            super().__enter__()
            cleanup.push(super().__exit__)
            for optimizer in self._optimizers:
                cleanup.callback(optimizer.register_step_post_hook(self._note_update).remove)
            if self.step:
                self._resumed = self._copy_state(), _random.capture(self._state.devices)
            self._own_cleanup = cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._own_cleanup.__exit__(kind, error, traceback)

    def make_phase(self, name: str, owner: object, method: str) -> None:
        """Has each call of a framework's method be a phase, until the block ends."""

        def call(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
            with self.phase(name, limit=self._phase_limit):
                return original(*arguments, **named)

        self._own_cleanup.enter_context(wrapped(owner, method, call))

    def _copy_state(self) -> dict[str, Any]:
        """Copies the state to the host, because a device may have no room for a second copy."""
        capture = self._state.capture()
        saved = replace(
            capture.rank_state(),
            trees=copy.deepcopy(capture.trees),
            tensor=lambda key: capture.tensors[key].to("cpu", copy=True),
        )
        return _from_rank_state(self._state, saved, "the state").state_dicts

    def rewind(self) -> None:
        """Finishes a resume by loading the state again, which undoes what the replay has changed."""
        if self._resumed:
            (state_dicts, random), self._resumed = self._resumed, None
            self._state.load(state_dicts, "the state that was resumed from")
            _random.restore(random, self._state.devices)

    @property
    def is_replaying(self) -> bool:
        """Whether the job has resumed inside an epoch, and has not drawn that epoch's batches again."""
        return self._resumed is not None and self.place.drawn > 0

    def begin_epoch(self, epoch: int) -> None:
        """An adapter calls this before the framework runs its hooks for the epoch's start."""
        if self.is_replaying:
            self.restore_epochs_random()
        else:
            self.rewind()
            self.place.begin(epoch, self._state.devices)

    def restore_epochs_random(self) -> None:
        """Sets the random states that this epoch began with."""
        assert self.place.random
        _random.restore(self.place.random, self._state.devices)

    def begin_loaders(self, training: list[Any]) -> None:
        """An adapter calls this before the epoch's iterator is made."""
        self.check_loaders(training)
        if not self._open_turns:
            loaders.restore(training, self.place.loaders)
        self._loaders = training
        self.place.note_loaders(training)

    def check_loaders(self, used: list[Any]) -> None:
        if self._exact_data and (setting := loaders.unrepeatable(used)):
            raise ArgumentError(f"a Guard cannot resume a loader with {setting} exactly; {_INEXACT}")

    def draw(self, batches: Iterator[Any]) -> Any:
        """As `next(batches)`. It ends the step before, if that has had its update."""
        batch = self._draw_again(batches) if self.is_replaying else self.place.draw(batches)
        if not self._open_turns:
            self.place.random_at_end = None
            # The first turn sets the saved random states. After a job's end, those are older than this draw.
            random = _random.capture(self._state.devices)
            self._open_turns = self.steps(sys.maxsize)
            next(self._open_turns)
            _random.restore(random, self._state.devices)
        elif self._has_updated():
            self.place.note_batch(batch)
            next(self._open_turns)
        self._stepped.clear()
        return batch

    def draw_all(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            try:
                batch = self.draw(batches)
            except StopIteration:
                return
            yield batch

    def _draw_again(self, batches: Iterator[Any]) -> Any:
        with self.phase("returning to the place in the data", limit=self._phase_limit):
            batch = self.place.draw_again(batches, self._loaders)
        if not self.place.is_noted(batch):
            problem = (
                f"batch {self.place.drawn - 1} of epoch {self.place.epoch} is not what it was before the "
                "restart: the data or the number of ranks has changed, or the data depends on state that is "
                "not kept"
            )
            if self._exact_data:
                raise CheckpointError(f"{problem}; {_INEXACT}")
            log.warning("the resume is not exact: %s", problem)
        self.rewind()
        return batch

    def _note_update(self, optimizer: Any, *_: object) -> None:
        if not self._open_turns:
            raise StateError("an optimiser has stepped on a batch that was not drawn through the Guard")
        self._stepped.add(id(optimizer))

    def _has_updated(self) -> bool:
        """Gradients are not kept, so no step ends while another optimiser may be accumulating them."""
        if not self._stepped:
            return False
        is_accumulating = any(
            parameter.grad is not None
            for optimizer in self._optimizers
            if id(optimizer) not in self._stepped
            for group in optimizer.param_groups
            for parameter in group["params"]
        )
        self._unrecorded_updates = self._unrecorded_updates + 1 if is_accumulating else 0
        if self._unrecorded_updates >= MAX_UNRECORDED_UPDATES:
            raise StateError(
                f"none of the last {MAX_UNRECORDED_UPDATES} updates could be recorded, because another "
                "optimiser had gradients: call zero_grad() on all optimisers after an update"
            )
        return not is_accumulating

    def end(self, rest: Iterator[Any] | None = None) -> None:
        """Ends the last step and saves it, so that a job that is started again finds nothing left to do.

        A job with a higher limit goes on with `rest`, the batches that are left of this epoch, or else at the
        next epoch.
        """
        if not self._open_turns:
            self.rewind()
            self._undo_last_draw()
            return
        require_process_group()
        before = _random.capture(self._state.devices)
        try:
            self.place.note_batch(self.place.draw(iter(()) if rest is None else rest))
            self.place.random_at_end = before
        except StopIteration:
            _random.restore(before, self._state.devices)
            self.place.begin(self.place.epoch + 1, self._state.devices)
            self.place.note_loaders(self._loaders)
        turns, self._open_turns = self._open_turns, None
        self._loop.make_turn_last()
        next(turns, None)
        self.save()
        self._undo_last_draw()

    def _undo_last_draw(self) -> None:
        """Gives the code after the training the random states that it would have had without a Guard."""
        if self.place.random_at_end:
            _random.restore(self.place.random_at_end, self._state.devices)

    def warn(self, message: str) -> None:
        if self._state.rank == 0:
            log.warning("%s", message)
