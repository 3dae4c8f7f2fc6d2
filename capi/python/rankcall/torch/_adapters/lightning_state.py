"""The progress of Lightning's Trainer, as objects of a Guard's state."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.loops.loop import _Loop
from lightning.pytorch.loops.progress import _BaseProgress

from . import loaders
from .glue import Accessors, attributes
from .lightning_metrics import logged_values, metric_states

# What ModelCheckpoint leaves out of its state. Without these it would write a step twice, or not at all.
_UNSAVED = "_last_global_step_saved", "_last_checkpoint_saved", "_defer_save_until_validation"


def state_of(trainer: Any) -> dict[str, Any]:
    state = {"model": trainer.strategy.model}
    state |= {f"optimizer_{index}": each for index, each in enumerate(trainer.optimizers)}
    state |= {f"scheduler_{index}": each.scheduler for index, each in enumerate(trainer.lr_scheduler_configs)}
    return state | {
        "precision": Accessors(trainer.precision_plugin.state_dict, trainer.precision_plugin.load_state_dict),
        "loops": _progress(trainer),
        # After a resume of its own, Lightning leaves out that epoch's step of a plateau scheduler.
        "fit_loop": attributes(trainer.fit_loop, "_restarting"),
        "trainer": attributes(trainer, "should_stop", "accumulate_grad_batches"),
        "callbacks": _callbacks(trainer),
        "datamodule": _datamodule(trainer.datamodule),
        "validation_loaders": _validation_loaders(trainer.fit_loop.epoch_loop.val_loop),
        "checkpoint_hooks": _checkpoint_hooks(trainer),
        "logged": logged_values(trainer),
        "metrics": metric_states(trainer.lightning_module),
    }


def loops_in(loop: Any, path: str = "fit_loop") -> Iterator[tuple[str, Any]]:
    yield path, loop
    for name, inner in vars(loop).items():
        if isinstance(inner, _Loop):
            yield from loops_in(inner, f"{path}.{name}")


def _progress(trainer: Any) -> Accessors:
    """Keeps the loops' counters. Their own `load_state_dict` would make them guess where they had stopped."""
    fit_loop = trainer.fit_loop
    counters = {
        f"{path}.{name}": each
        for path, loop in loops_in(fit_loop)
        for name, each in vars(loop).items()
        if isinstance(each, _BaseProgress)
    }

    def state_dict() -> dict[str, Any]:
        return {
            "counters": {key: each.state_dict() for key, each in counters.items()},
            "batches_that_stepped": fit_loop.epoch_loop._batches_that_stepped,
        }

    def load_state_dict(saved: dict[str, Any]) -> None:
        for key, counter in counters.items():
            counter.load_state_dict(saved["counters"][key])
        fit_loop.epoch_loop._batches_that_stepped = saved["batches_that_stepped"]

    return Accessors(state_dict, load_state_dict)


def _callbacks(trainer: Any) -> Accessors:
    def state_dict() -> dict[str, Any]:
        return {
            each.state_key: (own, {name: getattr(each, name) for name in _UNSAVED if hasattr(each, name)})
            for each in trainer.callbacks
            if (own := each.state_dict())
        }

    def load_state_dict(saved: dict[str, Any]) -> None:
        for callback in trainer.callbacks:
            if callback.state_key in saved:
                own, unsaved = saved[callback.state_key]
                callback.load_state_dict(own)
                vars(callback).update(unsaved)

    return Accessors(state_dict, load_state_dict)


def _datamodule(datamodule: Any) -> Accessors:
    return Accessors(
        lambda: datamodule.state_dict() if datamodule is not None else {},
        lambda saved: saved and datamodule.load_state_dict(saved),
    )


def _validation_loaders(loop: Any) -> Accessors:
    def current() -> Any:
        return [] if loop._combined_loader is None else loop._combined_loader.flattened

    return Accessors(lambda: loaders.capture(current()), lambda saved: loaders.restore(current(), saved))


def _checkpoint_hooks(trainer: Any) -> Accessors:
    """Keeps what `on_save_checkpoint` adds to a checkpoint. That hook then runs in every step, so it is
    called only on objects that also override `on_load_checkpoint`."""
    module = trainer.lightning_module
    hooks = [
        [
            functools.partial(hook, trainer, module)
            for hook in (each.on_save_checkpoint, each.on_load_checkpoint)
        ]
        for each in trainer.callbacks
        if type(each).on_load_checkpoint is not Callback.on_load_checkpoint
    ]
    if type(module).on_load_checkpoint is not LightningModule.on_load_checkpoint:
        hooks.append([module.on_save_checkpoint, module.on_load_checkpoint])

    def state_dict() -> dict[str, Any]:
        if not hooks:
            return {}
        weights = module.state_dict()
        checkpoint = {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "state_dict": weights,
        }
        for on_save, _ in hooks:
            on_save(checkpoint)
        # The weights are in the state already.
        return {
            "weights": [key for key, value in checkpoint.items() if value is weights],
            "rest": {key: value for key, value in checkpoint.items() if value is not weights},
        }

    def load_state_dict(saved: dict[str, Any]) -> None:
        if saved:
            checkpoint = saved["rest"] | dict.fromkeys(saved["weights"], module.state_dict())
            for _, on_load in hooks:
                on_load(checkpoint)

    return Accessors(state_dict, load_state_dict)
