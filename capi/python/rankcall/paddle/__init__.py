"""Runs a job of Paddle's `fleet` on rankcall's parameter servers. See `install`."""

from __future__ import annotations

import os

from .._errors import LibraryError, StateError

__all__ = ["install", "server_config"]


def install(data_dir: str | os.PathLike[str] = "/") -> None:
    """Makes fleet start our servers, and save and load through our client. Call it before `minimize`.

    Anyone who can connect to a server can have it save and load at any path within `data_dir`.
    """
    _require_parameter_server()
    from paddle.distributed import fleet
    from paddle.distributed.fleet.base import runtime_factory

    from ._runtime import Runtime

    if not isinstance(fleet.fleet._runtime_handle, (Runtime, type(None))):
        raise StateError("call rankcall.paddle.install() before the distributed optimizer's minimize()")
    Runtime.data_dir = os.path.realpath(data_dir)
    runtime_factory.TheOnePSRuntime = Runtime


def server_config() -> str:
    """The job's tables in Paddle's text, for `rankcall ps-server` and `rankcall.ps`.

    Call it after `minimize`, in any role, with or without `install`.
    """
    _require_parameter_server()
    from paddle.distributed import fleet

    from ._tables import describe

    if not hasattr(fleet.fleet._runtime_handle, "ps_desc_builder"):
        raise StateError("fleet has tables only after minimize(), in a job with parameter servers")
    return str(describe(fleet.fleet._runtime_handle))


def _require_parameter_server() -> None:
    import paddle

    if not hasattr(getattr(getattr(paddle, "base", None), "core", None), "DistFleetWrapper"):
        raise LibraryError(
            f"Paddle {paddle.__version__} has no parameter server in paddle.base.core; "
            "rankcall.paddle works with paddlepaddle 2.6"
        )
