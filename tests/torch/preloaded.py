"""What the server in ranks.py imports before it forks. None of it may load the library."""

import importlib
from contextlib import suppress

for name in (
    "_dynamo",
    "distributed.fsdp",
    "distributed.optim",
    "distributed.pipelining",
    "distributed.checkpoint",
):
    with suppress(ImportError):  # An older PyTorch lacks some.
        importlib.import_module(f"torch.{name}")
for name in "pytest", "numpy", "torchdata.stateful_dataloader", "transformer":
    importlib.import_module(name)
