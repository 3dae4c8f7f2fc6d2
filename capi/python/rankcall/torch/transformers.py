"""A Guard for Hugging Face's Trainer. See `attach_guard`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint

from .. import StateError
from . import _directory
from ._adapters.accelerator import check_accelerator
from ._adapters.epoch_guard import EpochGuard
from ._adapters.glue import merged, refuse, refuse_second_run, replaced, wrapped
from ._adapters.trainer_state import state_of
from ._settings import check_type

__all__ = ["attach_guard"]

_Method = Callable[..., Any]


def attach_guard(
    trainer: Any, directory: str | os.PathLike[str], state: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """Has `trainer.train()` run under a `rankcall.torch.Guard`, and resume from its newest state.

    `state` has any objects besides the Trainer's own. The options are the Guard's, and:

    exact_data   False allows a resume on other batches than the job would have had.
    phase_limit  Seconds that evaluation, saving and the return to the place in the data may take, in place
                 of `stall_limit`. None is for ever.
    """
    check_type("trainer", trainer, (Trainer,), "a transformers.Trainer")
    if "train" in vars(trainer):
        raise StateError("this Trainer has a Guard already, or something else has replaced its train()")
    _check_trainer(trainer)
    EpochGuard(directory, state or {}, **options)  # It checks the arguments, and starts nothing.
    train, has_ended = trainer.train, False

    @functools.wraps(train)
    def guarded(resume_from_checkpoint: Any = None, trial: Any = None, *further: Any, **named: Any) -> Any:
        nonlocal has_ended
        refuse_second_run(has_ended, "make another Trainer, and give its Guard another directory")
        refuse({"a hyperparameter search": trial is not None})
        checkpoint = _own_checkpoint(trainer, directory, resume_from_checkpoint)
        with _Run(trainer, directory, state or {}, options):
            output = train(checkpoint, trial, *further, **named)
        has_ended = True
        return output

    trainer.train = guarded


def _check_trainer(trainer: Any) -> None:
    check_accelerator(trainer.accelerator)
    arguments = trainer.args
    refuse(
        {
            "a Trainer that has a loop of its own": type(trainer)._inner_training_loop
            is not Trainer._inner_training_loop,
            "FSDP": trainer.is_fsdp_enabled,
            "a model that was sharded as it was loaded": trainer.is_distributed_loading_by_transformers,
            "DataParallel: start it with torchrun": arguments.n_gpu > 1,
            "auto_find_batch_size": arguments.auto_find_batch_size,
            "ignore_data_skip": arguments.ignore_data_skip,
            "enable_jit_checkpoint, which takes SIGTERM from the Guard": arguments.enable_jit_checkpoint,
            f"the optimiser {arguments.optim.value}, which steps in the backward pass": any(
                word in arguments.optim.value for word in ("layerwise", "lomo")
            ),
        }
    )


def _own_checkpoint(trainer: Any, directory: str | os.PathLike[str], asked: Any) -> Any:
    """The Trainer's checkpoint to start from. The Guard's state would replace it, and a failure may have
    left it half written, so it is not read once the Guard has a checkpoint."""
    path = _directory.resolve(directory)
    if path.is_dir() and _directory.Directory(path, None).checkpoints():
        return None
    if asked is True:
        output = trainer.args.output_dir
        return get_last_checkpoint(output) if os.path.isdir(output) else None
    return asked


class _Run(ExitStack):
    """One call of `train`. Each method stands in for one of the Trainer's, which is its first argument."""

    def __init__(
        self,
        trainer: Any,
        directory: str | os.PathLike[str],
        state: Mapping[str, Any],
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        self._trainer, self._directory, self._state, self._options = trainer, directory, state, options
        # The Trainer counts its epochs before the Guard has resumed, so this is used instead.
        self._epoch = 0
        # The epoch and batch of a checkpoint of the Trainer's.
        self._own_place: tuple[int, int] | None = None
        self._batches: Iterator[Any] | None = None  # Of an epoch that is under way, or that max_steps ended.
        self._block = ExitStack()
        for owner, name, method in (
            (trainer, "_init_training_state", self._init_training_state),
            (trainer, "_prepare_for_training", self._prepare_for_training),
            (trainer.callback_handler, "on_epoch_begin", self._on_epoch_begin),
            (trainer, "_run_epoch", self._run_epoch),
            (trainer, "get_batch_samples", self._get_batch_samples),
            (trainer, "_finalize_training", self._finalize_training),
        ):
            self.enter_context(wrapped(owner, name, method))
        self.enter_context(self._block)

    def _init_training_state(self, original: _Method, *arguments: Any) -> tuple[int, int]:
        self._epoch, _ = self._own_place = original(*arguments)
        return 0, 0

    def _prepare_for_training(self, original: _Method, *arguments: Any) -> tuple[Any, Any]:
        model, loader = original(*arguments)
        state = merged(state_of(self._trainer, model), self._state)
        self._guard = guard = EpochGuard(self._directory, state, **self._options)
        guard.check_loaders([loader])
        self._block.enter_context(guard)
        guard.make_phase("evaluation", self._trainer, "_evaluate")
        guard.make_phase("saving", self._trainer, "_save_checkpoint")
        if guard.step:
            self._epoch, self._own_place = guard.place.epoch, None
        if self._trainer.control.should_training_stop and guard.step:
            guard.warn(f"the job stopped early at step {guard.step}, so nothing is left to do")
        elif guard.step and self._trainer.state.global_step >= self._trainer.state.max_steps:
            guard.warn(f"the job reached its end at step {guard.step}, so nothing is left to do")
        return model, loader

    def _on_epoch_begin(self, original: _Method, *arguments: Any) -> Any:
        self._guard.begin_epoch(self._epoch)
        if self._guard.is_replaying:  # With eval_on_start, early stopping has counted one evaluation more.
            self._trainer.control.should_training_stop = False
        return self._trainer.control if self._is_finished() else original(*arguments)

    def _is_finished(self) -> bool:
        state, control = self._trainer.state, self._trainer.control
        control.should_training_stop |= (
            state.global_step >= state.max_steps or self._epoch >= state.num_train_epochs
        )
        return bool(control.should_training_stop)

    def _run_epoch(self, original: _Method, **arguments: Any) -> None:
        trainer, guard = self._trainer, self._guard
        if self._is_finished():
            return
        guard.begin_loaders([arguments["train_dataloader"]])
        arguments["epoch"] = arguments["epochs_trained"] = self._epoch
        with ExitStack() as replay:
            if guard.is_replaying:
                # The Trainer counts on from there as after a resume of its own, but skips and loads nothing.
                arguments["resume_from_checkpoint"] = ""
                arguments["steps_trained_in_current_epoch"] = guard.place.drawn - 1
                replay.enter_context(replaced(trainer, "get_resumed_dataloader", lambda loader, _: loader))
                replay.enter_context(replaced(trainer, "_load_rng_state", lambda _: None))
            elif self._own_place:
                guard.place.drawn = arguments["steps_trained_in_current_epoch"] = self._own_place[1]
            else:
                arguments["resume_from_checkpoint"] = None
            original(**arguments)
        # The Trainer derives its epochs from max_steps, so it reaches a higher one only if none is cut short.
        if trainer.state.global_step < trainer.state.max_steps:
            self._batches = None
        self._epoch, self._own_place = self._epoch + 1, None

    def _get_batch_samples(self, original: _Method, batches: Iterator[Any], *arguments: Any) -> Any:
        self._batches = batches
        return original(self._guard.draw_all(batches), *arguments)

    def _finalize_training(self, original: _Method, *arguments: Any) -> Any:
        """The Guard's block ends first, because this may load the best model in place of the last."""
        self._guard.end(self._batches)
        self._block.close()
        return original(*arguments)
