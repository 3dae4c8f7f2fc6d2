"""Keeps a PyTorch job's state through any failure, and resumes it exactly. See `Guard`.

_guard, _loop               the Guard: its set-up and its stop; counting the program's steps
_state, _rank_state, _tree  taking the user's objects apart; `_model`, `_ddp`, `_dtensor`,
                            `_schedulers` and `_random` know their kinds
_recorder                   what happens between two steps: `_snapshot_recorder`, or `_live_recorder`
_between, _finite           when a snapshot counts
_pieces, _devices           the copy into a keeper
_saver, _save_requests      who writes a checkpoint, and when
_single_file, _sharded_*    the two formats; `_reshard` cuts the second anew
_old_schedulers             reads the schedulers that PyTorch 2.3 refuses
_directory, _resume         the job's directory, and what is resumed from
_network, _keys             the job's machines; `_keepers`, `_links` and `_relays` start these processes:
_agent, _writer             a machine's keeper, and its writer for when no rank is left
_controller                 stops all ranks at the first trouble; `_blame`, `_explain` and `_ending`
                            are its parts
_commands, _on_demand       `rankcall stacks`, `save` and `stop`: in the first controller, and in a rank
_progress, _stack_signal    what a rank gives its controllers; `_stopped_ranks` and `_watched_directory`
                            decide which ranks may be killed
_relay                      tells a machine's supervisors when to restart their ranks
__main__, _supervisor       the process in a rank's place; `_preload`, `_rank_process`, `_relay_link`
                            and `_signal_pipe` are its parts, and `_import_watch` runs in its rank
_supervision, _messages     a rank's side of its supervisor; `_incidents` has the line for each failure
_incident_file              the incidents in the job's directory
accelerate, lightning,      the Guard for those frameworks, made of the parts in `_adapters`
transformers
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ._errors import CheckpointError, Stopped

if TYPE_CHECKING:
    from ._guard import Guard
    from ._process_group import init_process_group

__all__ = ["CheckpointError", "Guard", "Stopped", "init_process_group"]

# The controller's and the agent's processes import this package too, and should not pay for PyTorch.
_NEED_PYTORCH = {"Guard": "._guard", "init_process_group": "._process_group"}


def __getattr__(name: str) -> object:
    if name not in _NEED_PYTORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_NEED_PYTORCH[name], __name__), name)
