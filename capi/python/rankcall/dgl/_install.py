"""`install`, which imports DGL only when it is called."""

from __future__ import annotations

import os
import re

from .. import _arguments
from .._errors import StateError

# DGL's RPC source is the same in these, and the drop-in replaces private parts of it.
OLDEST, NEWEST = (2, 0), (2, 5)


def install(*, exit_after: float | None = 3.0) -> None:
    """Puts rankcall's communicator under `dgl.distributed`, in this process and in its samplers.

    Call it before `dgl.distributed.initialize`. When any process of the job dies, DGL's calls raise
    PeerError. A process that has not ended `exit_after` seconds later exits with 1; None leaves it running.
    """
    if exit_after is not None:
        _arguments.limit_ms("exit_after", exit_after)
    try:
        import dgl
    except ImportError as cause:
        raise StateError(f"install() needs DGL, which cannot be imported: {cause}") from cause
    version = tuple(map(int, re.findall(r"\d+", dgl.__version__)[:2]))
    if not OLDEST <= version <= NEWEST:
        supported = " to ".join(".".join(map(str, each)) for each in (OLDEST, NEWEST))
        raise StateError(f"install() works with DGL {supported}, not with {dgl.__version__}")
    if dgl.backend.backend_name != "pytorch":
        raise StateError(f"install() needs DGL's PyTorch backend, not {dgl.backend.backend_name}")
    from . import _drop_in

    is_distributed = os.environ.get("DGL_DIST_MODE", "standalone") != "standalone"
    if is_distributed and dgl.distributed.dist_context.is_initialized() and not _drop_in.is_installed():
        raise StateError("DGL has connected already: call install() before dgl.distributed.initialize")
    _drop_in.install(exit_after)
