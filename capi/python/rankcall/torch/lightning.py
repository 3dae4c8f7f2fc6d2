"""A Guard for Lightning's Trainer. See `GuardCallback`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, callbacks, strategies
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from . import _directory
from ._adapters.epoch_guard import EpochGuard
from ._adapters.glue import attributes, merged, refuse, refuse_second_run, wrapped
from ._adapters.lightning_files import TakenNames
from ._adapters.lightning_state import loops_in, state_of

__all__ = ["GuardCallback"]

_Method = Callable[..., Any]


class GuardCallback(Callback):  # type: ignore[misc]
    """Has `trainer.fit()` run under a `rankcall.torch.Guard`, and resume from its newest state.

    `state` has any objects besides Lightning's own. The options are the Guard's, and:

    exact_data   False allows a resume on other batches than the job would have had.
    phase_limit  Seconds that evaluation, saving and the return to the place in the data may take, in place
                 of `stall_limit`. None is for ever.
    """

    def __init__(
        self, directory: str | os.PathLike[str], state: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        EpochGuard(directory, state or {}, **options)  # It checks the arguments, and starts nothing.
        self._directory, self._state, self._options = directory, state or {}, options
        self._has_ended = False

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            refuse_second_run(self._has_ended, "make another GuardCallback, with another directory")
            _check_trainer(trainer, pl_module)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Wraps the fit loop, since no hook spans it and Lightning sets its signal handlers later."""
        if not trainer.fast_dev_run:
            trainer.fit_loop.run = functools.partial(self._run, trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        vars(trainer.fit_loop).pop("run", None)

    def _run(self, trainer: Any) -> None:
        del trainer.fit_loop.run
        _Fit(trainer, self._directory, self._state, self._options).run()
        self._has_ended = True


def _check_trainer(trainer: Any, module: Any) -> None:
    strategy = trainer.strategy
    is_plain = isinstance(strategy, (strategies.SingleDeviceStrategy, strategies.DDPStrategy)) and not (
        isinstance(
            strategy,
            (strategies.DeepSpeedStrategy, strategies.XLAStrategy, strategies.SingleDeviceXLAStrategy),
        )
    )
    reshaping = callbacks.BaseFinetuning, callbacks.ModelPruning, callbacks.StochasticWeightAveraging
    refuse(
        {
            type(strategy).__name__: not is_plain,
            "a ddp_comm_state, which is not kept": getattr(strategy, "_ddp_comm_state", None) is not None,
            "a training_step that takes dataloader_iter": is_param_in_hook_signature(
                module.training_step, "dataloader_iter", explicit=True
            ),
            "reload_dataloaders_every_n_epochs above 1": trainer.reload_dataloaders_every_n_epochs > 1,
            "two GuardCallbacks": sum(isinstance(each, GuardCallback) for each in trainer.callbacks) > 1,
        }
        | {
            f"{type(each).__name__}, which changes the optimiser or the model": isinstance(each, reshaping)
            for each in trainer.callbacks
        }
    )


class _Fit:
    """One run of the fit loop."""

    def __init__(
        self,
        trainer: Any,
        directory: str | os.PathLike[str],
        state: Mapping[str, Any],
        options: dict[str, Any],
    ) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        # Lightning makes the iterator of a run's first epoch before its loop, and the others inside it.
        self._is_first_epoch = True
        self._has_begun = False
        found = state_of(trainer) | {"fit": attributes(self, "_is_first_epoch")}
        self._guard = EpochGuard(directory, merged(found, state), **options)
        self._notes = _directory.resolve(directory) / ".rankcall" / "lightning-names"

    def run(self) -> None:
        trainer, loop, guard = self._trainer, self._loop, self._guard
        own_step, accumulated = trainer.global_step, trainer.accumulate_grad_batches
        with ExitStack() as stack:
            stack.enter_context(guard)
            if guard.step:
                self._forget_own_resume(own_step)
            stack.enter_context(wrapped(loop, "on_advance_start", self._on_advance_start))
            stack.enter_context(wrapped(loop.epoch_loop, "advance", self._advance))
            names = TakenNames(trainer, self._notes, lambda: guard.step)
            for callback in trainer.checkpoint_callbacks:
                if isinstance(callback, callbacks.ModelCheckpoint):
                    stack.enter_context(wrapped(callback, "file_exists", names.file_exists))
            guard.make_phase("validation", loop.epoch_loop.val_loop, "run")
            guard.make_phase("saving", trainer, "save_checkpoint")
            guard.begin_epoch(trainer.current_epoch)
            # GradientAccumulationScheduler checks this as training starts. A replay ends with the saved one.
            trainer.accumulate_grad_batches = accumulated
            loop.run()
            if guard.step and not self._has_begun and not trainer.should_stop:
                guard.warn(f"the job reached its end at step {guard.step}, so nothing is left to do")
            self._is_first_epoch = False
            guard.end()

    def _forget_own_resume(self, own_step: int) -> None:
        """Clears Lightning's own resume, since the Guard's state has replaced whatever `ckpt_path` gave."""
        trainer, guard = self._trainer, self._guard
        for _, loop in loops_in(self._loop):
            loop._restarting = loop._loaded_from_state_dict = loop._resuming_from_checkpoint = False
        self._loop._combined_loader_states_to_load = []
        if own_step > trainer.global_step:
            guard.warn(f"ckpt_path is at step {own_step}, but the Guard's older state is used")
        if trainer.should_stop and self._loop._can_stop_early:
            guard.warn(f"the job stopped early at step {guard.step}, so nothing is left to do")

    def _on_advance_start(self, original: _Method) -> None:
        trainer, loop, guard = self._trainer, self._loop, self._guard
        training, validation = loop._combined_loader.flattened, loop.epoch_loop.val_loop._combined_loader
        self._is_first_epoch &= not self._has_begun
        if self._is_first_epoch:
            loop._resuming_from_checkpoint |= guard.is_replaying  # This keeps the iterator that was made.
        elif self._has_begun:
            guard.begin_epoch(trainer.current_epoch)
        else:  # The job has resumed in a later epoch, so the iterator that was made does not count.
            guard.restore_epochs_random()
            # The loaders that are due to be reloaded were loaded an epoch earlier.
            loop._last_train_dl_reload_epoch = trainer.current_epoch - 1
        self._has_begun = True
        guard.begin_loaders(training)
        if validation is not None:
            guard.check_loaders(validation.flattened)
        original()

    def _advance(self, original: _Method, fetcher: Any) -> None:
        original(_Fetcher(fetcher, self._guard, self._loop.epoch_loop))


class _Fetcher:
    """Draws a fetcher's batches through the Guard."""

    def __init__(self, fetcher: Any, guard: EpochGuard, epoch_loop: Any) -> None:
        self._fetcher, self._guard, self._epoch_loop = fetcher, guard, epoch_loop

    def __next__(self) -> Any:
        fetcher, was_replaying = self._fetcher, self._guard.is_replaying
        batch = self._guard.draw(fetcher)
        if was_replaying and fetcher.length is not None:
            # After a resume of its own, Lightning counts batches that it has not drawn.
            fetcher.fetched = self._epoch_loop.batch_progress.current.ready + 1
            fetcher.done = fetcher.fetched >= fetcher.length
        return batch

    @property
    def done(self) -> Any:
        return self._fetcher.done
