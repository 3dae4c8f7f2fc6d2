"""The set-ups of accelerate that can be resumed. Hugging Face's Trainer is built on it too."""

from __future__ import annotations

from typing import Any

from accelerate import Accelerator

from .._settings import check_type
from .glue import refuse


def check_accelerator(accelerator: Any) -> None:
    check_type("accelerator", accelerator, (Accelerator,), "an Accelerator")
    kind = accelerator.distributed_type.value
    refuse({f"the distributed type {kind}": kind != "NO" and not kind.startswith("MULTI_")})
    ddp_options = accelerator.ddp_handler
    refuse(
        {
            "a parallelism_config": accelerator.parallelism_config is not None,
            "use_stateful_dataloader: it keeps the place itself": accelerator.use_stateful_dataloader,
            "fp8": accelerator.mixed_precision == "fp8",
            "PowerSGD, whose state is not kept": ddp_options and "power_sgd" in ddp_options.comm_hook.value,
            "a LOMO optimiser": accelerator.has_lomo_optimizer,
        }
    )
