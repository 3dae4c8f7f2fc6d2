"""What modules hold outside their `state_dict`, and a loop changes now and then."""

from __future__ import annotations

from typing import Any

from .. import _ddp
from .glue import Accessors


def modes_of(roots: list[Any]) -> Accessors:
    """Returns accessors for each module's mode, for which parameters are frozen, and for whether DDP
    broadcasts its buffers in the next forward pass, which it does not after an evaluation."""
    owners = {
        "training": [each for root in roots for each in _ddp.bare(root).modules()],
        "requires_grad": [each for root in roots for each in root.parameters()],
        "require_forward_param_sync": [each for root in roots for each in _ddp.wrappers(root)],
    }

    def state_dict() -> dict[str, str]:
        return {
            flag: "".join("1" if getattr(each, flag) else "0" for each in objects)
            for flag, objects in owners.items()
        }

    def load_state_dict(saved: dict[str, str]) -> None:
        for flag, objects in owners.items():
            for each, digit in zip(objects, saved[flag]):
                setattr(each, flag, digit == "1")

    return Accessors(state_dict, load_state_dict)
