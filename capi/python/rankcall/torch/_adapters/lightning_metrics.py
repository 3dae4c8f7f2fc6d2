"""What a LightningModule has logged so far. Schedulers, early stopping and checkpoints go by it, and
Lightning's own checkpoints lose it."""

from __future__ import annotations

import builtins
from typing import Any

import torch
from lightning.pytorch.trainer.connectors.logger_connector.result import _Metadata, _ResultMetric, _Sync
from torchmetrics import Metric

from .._tree import rebuild
from .glue import Accessors

_SETTINGS = "fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "enable_graph", "add_dataloader_idx"


def logged_values(trainer: Any) -> Accessors:
    """Returns accessors for the newest value under each name, and for the training epoch's sums so far."""
    connector, results = trainer._logger_connector, trainer.fit_loop.epoch_loop._results

    def state_dict() -> dict[str, Any]:
        return {
            "newest": dict(connector._callback_metrics),
            # These two tell Lightning whether the sums start afresh with the next batch.
            "first_loop_iter": connector._first_loop_iter,
            "current_fx": connector._current_fx,
            "sums": {
                key: _describe(each)
                for key, each in results.items()
                if each.is_tensor and each.meta.on_epoch and not each.has_reset
            },
        }

    def load_state_dict(saved: dict[str, Any]) -> None:
        saved = _on(trainer.strategy.root_device, saved)
        connector._callback_metrics = saved["newest"]
        connector._first_loop_iter, connector._current_fx = saved["first_loop_iter"], saved["current_fx"]
        results.update({key: _rebuild(each, trainer.strategy) for key, each in saved["sums"].items()})

    return Accessors(state_dict, load_state_dict)


def _describe(result: Any) -> dict[str, Any]:
    meta = result.meta
    return {
        "settings": {name: getattr(meta, name) for name in _SETTINGS},
        "reduction": (meta.reduce_fx.__name__, meta.reduce_fx in (sum, max, min)),
        "sync": {"_should": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only},
        "states": _states(result),
    }


def _rebuild(saved: dict[str, Any], strategy: Any) -> Any:
    name, is_builtin = saved["reduction"]
    meta = _Metadata(**saved["settings"], reduce_fx=getattr(builtins if is_builtin else torch, name))
    meta.sync = _Sync(fn=strategy.reduce, **saved["sync"])
    result = _ResultMetric(meta, is_tensor=True)
    vars(result).update(saved["states"])
    return result


def metric_states(module: Any) -> Accessors:
    """Returns accessors for the states of the module's torchmetrics, which its `state_dict` lacks."""
    metrics = {name: each for name, each in module.named_modules() if isinstance(each, Metric)}

    def load_state_dict(saved: dict[str, Any]) -> None:
        for name, metric in metrics.items():
            vars(metric).update(_on(metric.device, saved.get(name, {})), _computed=None)

    return Accessors(lambda: {name: _states(each) for name, each in metrics.items()}, load_state_dict)


def _states(metric: Any) -> dict[str, Any]:
    return {name: getattr(metric, name) for name in (*metric._defaults, "_update_count")}


def _on(device: Any, tree: Any) -> Any:
    return rebuild(tree, "", lambda _, value: value.to(device) if isinstance(value, torch.Tensor) else value)
