"""The training loop: counting its steps, and telling the recorder where one ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import Any

import torch.distributed as dist

from .. import StateError
from . import _random
from ._log import log
from ._recorder import Recorder
from ._save_requests import SaveRequests
from ._state import State
from ._stop import Stop
from ._tree import fingerprint


class _Place(Enum):
    UPDATES = auto()  # The program counts its steps with `update`, or has not begun.
    IN_TURN = auto()
    LEFT_TURN = auto()  # By `break` or by an exception, which a generator cannot tell apart.
    AFTER_LOOP = auto()


class Loop:
    def __init__(
        self,
        state: State,
        recorder: Recorder,
        requests: SaveRequests,
        stop: Stop,
        step: int,
        resumed: dict[str, Any] | None,
        on_step: Callable[[int], None],
    ) -> None:
        """`resumed` has the extras of the state that was loaded."""
        self._state, self._recorder, self._requests, self._stop = state, recorder, requests, stop
        self.step, self._resumed, self._on_step = step, resumed, on_step
        self._place = _Place.UPDATES
        self._random_after_loop: str | None = None
        self._is_last_turn = False
        self._stepped: set[int] = set()  # The ids of the optimisers that have finished a step in this turn.
        self._hooks = [
            each.register_step_post_hook(lambda optimizer, *_: self._stepped.add(id(optimizer)))
            for each in state.model.hookable_optimizers()
        ]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def steps(self, count: int) -> Iterator[int]:
        self._leave_turn()
        return self._turns(count, self._loaders())

    def make_turn_last(self) -> None:
        """Ends the loop after the current turn. It is for a loop whose length is not known at its start."""
        self._is_last_turn = True

    def _loaders(self) -> str:
        names = [name for name in self._state.others if isinstance(self._state.objects[name], Iterable)]
        capture = self._state.capture(names)
        return fingerprint(capture.trees, list(capture.tensors.values()))

    def _turns(self, count: int, loaders: str) -> Iterator[int]:
        if self.step < count:
            self._begin_loop(loaders)
        elif self._place is _Place.UPDATES:
            self._place = _Place.AFTER_LOOP
        while self.step < count:
            self._place, self._stepped = _Place.IN_TURN, set()
            step = self.step
            try:
                yield step
            except GeneratorExit:
                if self._place is _Place.IN_TURN and self.step == step:
                    self._place = _Place.LEFT_TURN
                raise
            if self.step != step:
                raise StateError("a loop over steps() cannot be inside another")
            if self._is_last_turn:
                count, self._is_last_turn = step + 1, False
            self._end_turn(last=step + 1 == count)

    def _begin_loop(self, loaders: str) -> None:
        if self._loaders() != loaders:
            raise StateError(
                "a loader in the state has moved between steps() and its first turn, as under zip(), so a "
                "resume would skip a batch: draw each batch inside the turn"
            )
        if resumed := self._take_resumed():
            self._recorder.between.before_first_turn(resumed)
            if "random" in resumed:  # Again, because making a loader's iterator has drawn from them.
                _random.restore(resumed["random"], self._state.devices)
        elif self._random_after_loop not in (None, self._random()) and self._state.rank == 0:
            log.warning(
                "random numbers are drawn between two loops, so a resume will not be exact: use one loop"
            )

    def _take_resumed(self) -> dict[str, Any] | None:
        resumed, self._resumed = self._resumed, None
        return resumed

    def _random(self) -> str:
        return fingerprint(_random.capture(self._state.devices), [])

    def _end_turn(self, *, last: bool) -> None:
        self._place = _Place.AFTER_LOOP
        self._count_step(force=last, after_update=False)
        if last:
            if self._state.on_devices:
                # On a device, only the next collective shows that the last one failed. No step follows, so
                # this barrier takes its place.
                dist.barrier()
                self._recorder.confirm()
            self._requests.note_state(self.step)
            self._random_after_loop = self._random()
        self._stop.check()

    def _has_ended_turn(self) -> bool:
        """Whether the open turn counts as a step, which it does once all its optimisers have stepped. In
        doubt it does not, because repeating a step does no harm and skipping one does."""
        return self._place in (_Place.IN_TURN, _Place.LEFT_TURN) and len(self._stepped) >= len(self._hooks)

    def _leave_turn(self) -> None:
        if self._has_ended_turn():
            self._end_turn(last=False)
        elif self._place is _Place.LEFT_TURN:
            self._place = _Place.AFTER_LOOP

    def before_update(self) -> None:
        if self._place is _Place.LEFT_TURN:
            self._leave_turn()
        if (resumed := self._take_resumed()) is not None:
            self._recorder.between.before_first_update(resumed)
        self._recorder.confirm()
        self._stop.check()

    def after_update(self) -> None:
        if self._place is not _Place.IN_TURN:
            self._place = _Place.UPDATES
            self._count_step(force=False, after_update=True)
            self._requests.after_update(self.step)

    def _count_step(self, *, force: bool, after_update: bool) -> None:
        self.step += 1
        force |= self._requests.want_if_regular(self.step)
        self._recorder.mark(self.step, force=force, after_update=after_update)
        self._on_step(self.step)

    def save(self) -> None:
        self._stop.check()
        if self._place is _Place.UPDATES:
            self._requests.save_live(self.step)
        elif self._place is _Place.IN_TURN:
            self._requests.save_at_boundary(self.step + 1, is_reached=self._has_ended_turn())
        elif self._has_ended_turn():
            self._requests.save_live(self.step + 1)
        elif self._place is _Place.LEFT_TURN:
            self._requests.save_at_boundary(self.step, is_reached=False)
        else:
            self._requests.save_after_loop(self.step)

    def finish(self) -> None:
        """The loop has ended normally. It is a collective."""
        self._recorder.leave_loop()
        is_mid_step = self._place in (_Place.IN_TURN, _Place.LEFT_TURN) and not self._has_ended_turn()
        self._requests.settle(self.step + self._has_ended_turn(), is_mid_step=is_mid_step)
