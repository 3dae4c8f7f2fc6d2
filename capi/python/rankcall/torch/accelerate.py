"""A Guard for a loop that is written with accelerate. See `Guard`."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any

import torch

from .. import ArgumentError, StateError
from . import _ddp
from ._adapters import loaders
from ._adapters.accelerator import check_accelerator
from ._adapters.epoch_guard import EpochGuard
from ._adapters.glue import Accessors, attributes, merged
from ._settings import check_count, check_type

__all__ = ["Guard"]


class Guard(EpochGuard):
    """A `rankcall.torch.Guard` whose steps are the optimiser's, and which keeps the place in the data.

        with Guard(accelerator, "checkpoints", {"model": model}) as guard:
            for epoch in guard.epochs(3):
                for index, batch in guard.enumerate(loader):
                    with accelerator.accumulate(model):
                        ...

    `state` has the models as `prepare` returned them, and any object that the accelerator does not know. All
    else that it has prepared, or registered for checkpointing, is added. The options are the Guard's, and:

    exact_data   False allows a resume on other batches than the job would have had.
    phase_limit  Seconds that `save_state` and the return to the place in the data may take, in place
                 of `stall_limit`. None is for ever.
    """

    def __init__(
        self, accelerator: Any, directory: str | os.PathLike[str], state: Mapping[str, Any], **options: Any
    ) -> None:
        check_accelerator(accelerator)
        check_type("state", state, (Mapping,), "a mapping of names to objects")
        self._accelerator = accelerator
        prepared_loaders = list(accelerator._dataloaders)
        self._stopped_early = False
        self._has_looped = False
        self._awaits_loader = False  # An epoch has begun, and has not called `enumerate`.
        progress = {
            "accelerator": attributes(accelerator, "step"),
            "gradient_state": attributes(accelerator.gradient_state, "sync_gradients"),
            "loop": attributes(self, "_stopped_early"),
            "loaders": Accessors(
                functools.partial(loaders.capture, prepared_loaders),
                functools.partial(loaders.restore, prepared_loaders),
            ),
        }
        # The Guard keeps the place in a prepared loader, whose own `state_dict` may not work.
        given = {
            name: _unwrapped(each)
            for name, each in state.items()
            if not any(each is loader for loader in prepared_loaders)
        }
        super().__init__(directory, merged(_others(accelerator, given) | progress, given), **options)
        self.check_loaders(prepared_loaders)
        self._check_optimizers()

    def _check_optimizers(self) -> None:
        if not self._optimizers:
            raise ArgumentError("there is no optimiser: make the Guard after accelerator.prepare")
        schedulers = (getattr(each, "scheduler", each) for each in self._state.objects.values())
        steered = {id(_unwrapped(getattr(each, "optimizer", None))) for each in schedulers}
        # A scheduler's constructor leaves "initial_lr" behind, except this one's, which leaves no trace.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau
        plateaus = [each for each in gc.get_objects() if issubclass(type(each), plateau)]
        for optimizer in self._optimizers:
            has_plateau = any(_unwrapped(getattr(each, "optimizer", None)) is optimizer for each in plateaus)
            if id(optimizer) not in steered and (has_plateau or "initial_lr" in optimizer.param_groups[0]):
                raise ArgumentError("the optimiser has a scheduler that is not prepared: put it in `state`")

    def epochs(self, count: int) -> Iterator[int]:
        """Yields the numbers of the epochs that are not complete, up to `count`."""
        self._require_block("epochs")
        check_count("the number of epochs", count, 0)
        if self._has_looped:
            raise StateError("a Guard can have only one loop over epochs()")
        self._has_looped = True
        return self._epochs(count)

    def _epochs(self, count: int) -> Iterator[int]:
        if self._stopped_early:
            self.warn(f"the job left its loop at step {self.step}, so nothing is left to do")
            return
        for epoch in range(self.place.epoch, count):
            self.begin_epoch(epoch)
            self._awaits_loader = True
            yield epoch
        self._awaits_loader = False
        self.end()

    def enumerate(self, loader: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """As `enumerate(loader)`, from the first batch of this epoch that is not trained on."""
        if not self._awaits_loader:
            raise StateError("enumerate() is for the training loader, once in each turn of epochs()")
        self._awaits_loader = False
        self.begin_loaders([loader])
        return ((self.place.drawn - 1, batch) for batch in self.draw_all(iter(loader)))

    def __enter__(self) -> Guard:
        super().__enter__()
        self.make_phase("saving", self._accelerator, "save_state")
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None or not self._open_turns:
            super().__exit__(kind, error, traceback)
            return
        with self._own_cleanup:  # The program has left the loop over epochs with `break`.
            self._stopped_early = True
            self.end()


def _unwrapped(value: Any) -> Any:
    """Unwraps accelerate's optimiser, which steps in every batch. The inner one steps only in updates."""
    return value.optimizer if type(value).__name__ == "AcceleratedOptimizer" else value


def _others(accelerator: Any, given: dict[str, Any]) -> dict[str, Any]:
    """What the accelerator knows, and the user has not given."""
    modules = [each for each in given.values() if isinstance(each, torch.nn.Module)]
    in_ddp = {id(_ddp.bare(each)) for module in modules for each in _ddp.wrappers(module)}
    for model in accelerator._models if accelerator.num_processes > 1 else ():
        if id(_ddp.bare(model)) not in in_ddp and any(each.requires_grad for each in model.parameters()):
            raise ArgumentError(
                f"`state` must have the {type(model).__name__} as accelerator.prepare returned it, in DDP"
            )
    known = {
        "model": accelerator._models,
        "optimizer": map(_unwrapped, accelerator._optimizers),
        "scheduler": accelerator._schedulers,
        "scaler": filter(None, [accelerator.scaler]),
        "registered": map(_unwrapped, accelerator._custom_objects),
    }
    seen, found = {id(_ddp.bare(each)) for each in given.values()}, {}
    for kind, objects in known.items():
        for index, each in enumerate(objects):
            if id(_ddp.bare(each)) not in seen:
                seen.add(id(_ddp.bare(each)))
                found[f"{kind}_{index}"] = each
    return found
