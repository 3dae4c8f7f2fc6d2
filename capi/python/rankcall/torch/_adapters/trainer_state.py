"""The progress of Hugging Face's Trainer, as objects of a Guard's state."""

from __future__ import annotations

import json
from typing import Any

import torch
from transformers.trainer_callback import ExportableState

from .glue import Accessors

# The other fields of a TrainerState follow from the arguments, which a restart may change.
_PROGRESS = (
    "epoch",
    "global_step",
    "num_input_tokens_seen",
    "total_flos",
    "best_metric",
    "best_global_step",
    "best_model_checkpoint",
)
_COUNTS = "_total_loss_scalar", "_globalstep_last_logged", "_initial_global_step", "current_flos"


def state_of(trainer: Any, model: Any) -> dict[str, Any]:
    """`model` is the one that trains, which DDP may have wrapped."""
    state = {
        "model": model,
        "optimizer": trainer.optimizer.optimizer,
        "scheduler": trainer.lr_scheduler,
        "trainer": _progress(trainer),
        "log_history": _History(trainer.state),
    }
    if trainer.accelerator.scaler is not None:
        state["scaler"] = trainer.accelerator.scaler
    return state


def _progress(trainer: Any) -> Accessors:
    def callbacks() -> dict[str, Any]:
        found: dict[str, Any] = {}
        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, ExportableState):
                name = type(callback).__name__
                while name in found:
                    name += "'"
                found[name] = callback
        return found

    def state_dict() -> dict[str, Any]:
        state = trainer.state
        plain = {
            "state": {name: getattr(state, name) for name in _PROGRESS},
            # The Trainer sets some of these only after the Guard has been entered.
            "counts": {name: getattr(trainer, name, 0) for name in _COUNTS},
            "stopped_early": trainer.control.should_training_stop and state.global_step < state.max_steps,
            "callbacks": {name: each.state().get("attributes", {}) for name, each in callbacks().items()},
        }
        # A metric may be a NumPy scalar, which JSON makes a number that `weights_only` loads.
        return {
            "json": json.dumps(plain, default=float),
            "loss": getattr(trainer, "_tr_loss", torch.zeros(())),
        }

    def load_state_dict(saved: dict[str, Any]) -> None:
        plain = json.loads(saved["json"])
        vars(trainer.state).update(plain["state"])
        vars(trainer).update(plain["counts"], _tr_loss=saved["loss"].to(trainer.args.device))
        trainer.control.should_training_stop = plain["stopped_early"]
        for name, callback in callbacks().items():
            for attribute, value in plain["callbacks"].get(name, {}).items():
                setattr(callback, attribute, value)

    return Accessors(state_dict, load_state_dict)


class _History:
    """Keeps the log as a tensor of JSON lines. As a list, all of it would be pickled in every step."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._entries, self._lines = 0, torch.empty(0, dtype=torch.uint8, device="cpu")

    def state_dict(self) -> dict[str, Any]:
        if new := self._state.log_history[self._entries :]:
            text = "".join(json.dumps(each, default=str) + "\n" for each in new)
            self._lines = torch.cat(
                [self._lines, torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)]
            )
            self._entries += len(new)
        return {"lines": self._lines}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._lines = saved["lines"]
        self._state.log_history = [json.loads(each) for each in self._lines.numpy().tobytes().splitlines()]
        self._entries = len(self._state.log_history)
