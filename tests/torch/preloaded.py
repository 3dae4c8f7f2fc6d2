"""What the server in ranks.py imports before it forks. None of it may load the library."""

import gc
import importlib
import os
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
# These take seconds, so only the tests that need them ask for them.
for name in os.environ.get("ALSO_PRELOADED", "").split():
    importlib.import_module(name)
gc.freeze()  # Or else each collection in a rank would go through all of this, and copy its pages.
