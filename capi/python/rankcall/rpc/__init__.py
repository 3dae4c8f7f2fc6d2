"""Paddle's simple RpcServer: ranks add services together, and call one another's.

Times are in seconds, and None is no limit.
"""

from ._archive import BinaryArchive
from ._codecs import ArchiveError
from ._global import global_rpc_server
from ._messages import Response
from ._server import RpcServer
from ._service import Request, Service

__all__ = [
    "ArchiveError",
    "BinaryArchive",
    "Request",
    "Response",
    "RpcServer",
    "Service",
    "global_rpc_server",
]
