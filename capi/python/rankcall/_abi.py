"""The part of the C ABI that this package uses, as ctypes sees it. include/rankcall/ documents it."""

from __future__ import annotations

import ctypes
import enum
from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar

VERSION = (0, 1, 0)
SONAME = "librankcall.so.0"

MAX_WORLD = 1048576
MAX_LIMIT_MS = 2592000000
MAX_PAYLOAD = 10477568
MAX_TEXT = 4096
TAKEN = 2**31 - 1
SENT, LINK_BROKEN = 0, 2
EXIT_UNKNOWN, EXIT_LIKELY, EXIT_CERTAIN = 0, 1, 2
DGL_MAX_PEERS = 65536
DGL_ANY_SENDER = -1
DGL_INT, DGL_UINT, DGL_FLOAT, DGL_BFLOAT = 0, 1, 2, 4
TRANSPORT_MAX_PEERS = 65536
UNCOMPRESSED, SNAPPY, GZIP, ZLIB = 0, 1, 2, 3
BUS_MAX_VARS, BUS_MAX_DIMENSIONS = 4096, 64
BUS_SOURCE_ID, BUS_SINK_ID = -1, -2
RPC_MAX_CONNECTIONS = 64
RPC_REQUEST = 0
PS_ALL_TABLES = 2**32 - 1
PS_DENSE, PS_SPARSE, PS_CTR, PS_GEO, PS_BARRIER, PS_GLOBAL_STEP = 1, 2, 3, 4, 5, 6
LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR = -1, 0, 1, 2
EVENT_KINDS = {1: "joined", 2: "lost", 3: "returned", 4: "fault", 5: "stalled", 6: "dropped", 7: "superseded"}


class Code(enum.IntEnum):
    OK = 0
    FAILED = 1
    CANCELLED = 2
    ARGUMENT = 3
    HANDLE = 4
    STATE = 5
    BUSY = 6
    STALE = 7
    BUFFER = 8
    RESOURCE = 9
    FORKED = 10
    INTERNAL = 11
    TIMEOUT = 12
    NETWORK = 13
    REFUSED = 14
    SUPERSEDED = 15
    PEER = 16
    PENDING = 17
    FILE = 18
    DGL_TOO_LARGE = 3401
    DGL_NO_BYTES = 3402
    DGL_CLOSED = 3403
    DGL_FULL = 3404
    DGL_EMPTY = 3406


class Sized(ctypes.Structure):
    """A struct that begins with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


LogSink = ctypes.CFUNCTYPE(None, c_void_p, c_int32, c_char_p)


class Error(ctypes.Structure):
    _fields_ = (("code", c_int32), ("message", c_char * 508))


class Context(ctypes.Structure):
    _fields_ = (("rank", c_int32), ("sn", c_uint16), ("padding", c_uint16))


class Offer(Sized):
    _fields_ = (
        ("op", c_uint32),
        ("type", c_int32),
        ("body", c_void_p),
        ("body_size", c_size_t),
        ("tag", c_void_p),
        ("ranks", POINTER(c_int32)),
        ("contexts", POINTER(Context)),
        ("count", c_size_t),
        ("sn", c_uint32),
        ("refusals", c_uint32),
    )


Send = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(Offer))


class Reply(Sized):
    _fields_ = (
        ("status", c_int32),
        ("rank", c_int32),
        ("sn", c_uint16),
        ("padding", c_uint16 * 3),
        ("data", c_char_p),
        ("data_size", c_size_t),
        ("error_text", c_char_p),
        ("error_text_size", c_size_t),
    )


class Op(Sized):
    _fields_ = (("name", c_char_p), ("limit_ms", c_int64))


class Protocol(Sized):
    _fields_ = (
        ("ops", POINTER(Op)),
        ("op_count", c_size_t),
        ("message_types", c_int32),
        ("silent_status", c_int32),
        ("parser", c_void_p),
        ("parser_user", c_void_p),
    )


class EngineConfig(Sized):
    _fields_ = (
        ("protocol", POINTER(Protocol)),
        ("policy", c_int32),
        ("log_level", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class Group(Sized):
    _fields_ = (
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("body", c_void_p),
        ("body_size", c_size_t),
        ("tag", c_void_p),
        ("type", c_int32),
        ("padding", c_int32),
    )


class Action(Sized):
    _fields_ = (
        ("groups", POINTER(Group)),
        ("group_count", c_size_t),
        ("op", c_uint32),
        ("retries", c_uint32),
        ("limit_ms", c_int64),
        ("policy", c_int32),
        ("sn", c_uint16),
        ("no_reply", c_uint8),
        ("padding", c_uint8),
        ("link_grace_ms", c_int64),
    )


class Tls(Sized):
    _fields_ = (
        ("tls_info", c_char_p),
        ("cert_file", c_char_p),
        ("key_file", c_char_p),
        ("key_password", c_char_p),
        ("ca_files", POINTER(c_char_p)),
        ("ca_file_count", c_size_t),
        ("crl_files", POINTER(c_char_p)),
        ("crl_file_count", c_size_t),
    )


class ControllerConfig(Sized):
    _fields_ = (
        ("listen", c_char_p),
        ("status_listen", c_char_p),
        ("job", c_char_p),
        ("tls", POINTER(Tls)),
        ("world_size", c_int32),
        ("policy", c_int32),
        ("timeout_ms", c_int64),
        ("grace_ms", c_int64),
        ("heartbeat_timeout_ms", c_int64),
        ("progress_limit_ms", c_int64),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class CallGroup(Sized):
    _fields_ = (
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("payload", c_char_p),
        ("payload_size", c_size_t),
        ("mindio", c_void_p),
        ("everyone", c_int32),
        ("padding", c_int32),
    )


class Call(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("groups", POINTER(CallGroup)),
        ("group_count", c_size_t),
        ("timeout_ms", c_int64),
        ("policy", c_int32),
        ("padding", c_int32),
        ("id", c_char_p),
    )


class Event(Sized):
    _fields_ = (
        ("kind", c_int32),
        ("rank", c_int32),
        ("step", c_int64),
        ("count", c_size_t),
        ("text", c_char * (MAX_TEXT + 8)),
    )


class WorkerConfig(Sized):
    _fields_ = (
        ("connect", c_char_p),
        ("job", c_char_p),
        ("tls", POINTER(Tls)),
        ("replicas", c_void_p),
        ("rank", c_int32),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("padding", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class Request(Sized):
    _fields_ = (
        ("id", c_uint64),
        ("name", c_char_p),
        ("payload", POINTER(c_char)),
        ("payload_size", c_size_t),
        ("mindio", c_void_p),
        ("call_id", c_char_p),
    )


class DglConfig(Sized):
    _fields_ = (("queue_size", c_int64), ("max_thread_count", c_int32), ("padding", c_int32))


class DglTensor(Sized):
    _fields_ = (
        ("data", c_void_p),
        ("size", c_size_t),
        ("shape", POINTER(c_int64)),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("padding", c_uint16),
    )


class DglMessage(Sized):
    _fields_ = (
        ("msg_seq", c_int64),
        ("service_id", c_int32),
        ("client_id", c_int32),
        ("server_id", c_int32),
        ("group_id", c_int32),
        ("data", c_void_p),
        ("data_size", c_size_t),
        ("tensors", POINTER(DglTensor)),
        ("tensor_count", c_size_t),
    )


class Transport(Sized):
    _fields_ = (
        ("tls", POINTER(Tls)),
        ("connect_timeout_ms", c_int64),
        ("call_timeout_ms", c_int64),
        ("idle_timeout_ms", c_int64),
        ("max_body_size", c_int64),
        ("queue_size", c_int64),
        ("max_retry", c_int32),
        ("compression", c_int32),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class Outcome(Sized):
    _fields_ = (
        ("data", c_void_p),
        ("size", c_size_t),
        ("peers", POINTER(c_int32)),
        ("peer_count", c_size_t),
        ("brpc_code", c_int32),
        ("padding", c_int32),
    )


class BusVar(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("size", c_size_t),
        ("shape", POINTER(c_int64)),
        ("lod", POINTER(c_uint64)),
        ("lod_length", c_size_t),
        ("ndim", c_int32),
        ("type", c_int32),
    )


class BusMessage(Sized):
    _fields_ = (
        ("src_id", c_int64),
        ("dst_id", c_int64),
        ("scope_idx", c_int64),
        ("gen_step", c_int64),
        ("start_micro_step", c_int64),
        ("num_micro_step", c_int64),
        ("vars", POINTER(BusVar)),
        ("var_count", c_size_t),
        ("type", c_int32),
        ("control", c_int32),
        ("has_steps", c_int32),
        ("padding", c_int32),
    )


class RpcConfig(Sized):
    _fields_ = (
        ("table", POINTER(c_char_p)),
        ("rank_count", c_size_t),
        ("rank", c_int32),
        ("connections", c_int32),
        ("connection_type", c_char_p),
        ("transport", POINTER(Transport)),
    )


class RpcPart(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))


class RpcRequest(Sized):
    _fields_ = (
        ("service", c_uint64),
        ("tag", c_uint64),
        ("parts", POINTER(RpcPart)),
        ("part_count", c_size_t),
        ("rank", c_int32),
        ("consumer_id", c_int32),
    )


class RpcMessage(Sized):
    _fields_ = (
        ("id", c_uint64),
        ("service", c_uint64),
        ("request", c_uint64),
        ("data", c_void_p),
        ("size", c_size_t),
        ("type", c_int32),
        ("client_id", c_int32),
        ("server_id", c_int32),
        ("consumer_id", c_int32),
        ("tag", c_uint64),
        ("failure", c_char_p),
        ("code", c_int32),
        ("brpc_code", c_int32),
    )


class PsTable(Sized):
    _fields_ = (
        ("id", c_uint32),
        ("kind", c_int32),
        ("size", c_int64),
        ("rule", c_char_p),
        ("learning_rate", c_double),
        ("initial_range", c_double),
        ("name", c_char_p),
        ("rows", c_int64),
        ("embedx_threshold", c_int32),
        ("shards", c_int32),
        ("trainers", c_int32),
        ("sync", c_int32),
    )


class PsTables(Sized):
    _fields_ = (("text", c_char_p), ("declared", POINTER(PsTable)), ("declared_count", c_size_t))


class PsServerConfig(Sized):
    _fields_ = (
        ("tables", POINTER(PsTables)),
        ("listen", c_char_p),
        ("data_dir", c_char_p),
        ("transport", POINTER(Transport)),
        ("barrier_timeout_ms", c_int64),
        ("index", c_int32),
        ("servers", c_int32),
    )


class PsClientConfig(Sized):
    _fields_ = (
        ("tables", POINTER(PsTables)),
        ("servers", POINTER(c_char_p)),
        ("server_count", c_size_t),
        ("listen", c_char_p),
        ("transport", POINTER(Transport)),
        ("id", c_int32),
        ("padding", c_int32),
    )


class PsShape(Sized):
    _fields_ = (("size", c_size_t), ("pull_width", c_size_t), ("push_width", c_size_t))


class PsRegion(ctypes.Structure):
    _fields_ = (("values", c_void_p), ("count", c_size_t))


class PsRows(ctypes.Structure):
    _fields_ = (("keys", c_void_p), ("key_count", c_size_t), ("values", c_void_p), ("value_count", c_size_t))


class PsStat(ctypes.Structure):
    _fields_ = (("rows", c_int64), ("extended", c_int64), ("steps", c_int64))


class PsMessage(Sized):
    _fields_ = (
        ("id", c_uint64),
        ("data", c_void_p),
        ("size", c_size_t),
        ("type", c_uint32),
        ("from", c_int32),
    )


_Handle = c_void_p
_NewHandle = POINTER(c_void_p)
_Ranks = POINTER(c_int32)
_FILL = (_Handle, c_void_p, c_size_t, POINTER(c_size_t))
_WORK = (c_int64, _NewHandle)  # A timeout, and the future.

# The parameters of each rankcall_NAME, but for the error that all take last. All return a code.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "set_parallelism": (c_int32,),
    "policy_parse": (c_char_p, POINTER(c_int32)),
    "report_json": _FILL,
    "report_destroy": (_Handle,),
    "engine_create": (POINTER(EngineConfig), _NewHandle),
    "engine_initialize": (_Handle, Send, c_void_p, c_int32),
    "engine_destroy": (_Handle,),
    "engine_process": (_Handle, POINTER(Action), _NewHandle),
    "engine_cancel": (_Handle,),
    "engine_report": (_Handle, _NewHandle),
    "engine_handle_callback": (_Handle, c_int32, c_void_p, c_size_t),
    "engine_record_reply": (_Handle, POINTER(Reply)),
    "engine_declare_lost": (_Handle, c_int32),
    "engine_declare_back": (_Handle, c_int32),
    "engine_link_down": (_Handle, c_int32, c_int32),
    "engine_link_up": (_Handle, c_int32),
    "controller_create": (POINTER(ControllerConfig), _NewHandle),
    "controller_destroy": (_Handle,),
    "controller_cancel": (_Handle,),
    "controller_address": _FILL,
    "controller_status_address": _FILL,
    "controller_status_json": _FILL,
    "controller_recent_json": _FILL,
    "controller_wait_for_command": (_Handle, c_int64),
    "controller_wait_for_world": (_Handle, c_int64, _Ranks, c_size_t, POINTER(c_size_t)),
    "controller_begin": (_Handle, POINTER(Call)),
    "controller_finish": (_Handle, c_int64, _NewHandle),
    "controller_report": (_Handle, _NewHandle),
    "controller_next_event": (_Handle, c_int64, POINTER(Event), _Ranks, c_size_t),
    "controller_wait_log": (_Handle, c_int64),
    "worker_create": (POINTER(WorkerConfig), _NewHandle),
    "worker_destroy": (_Handle,),
    "worker_cancel": (_Handle,),
    "worker_handle": (_Handle, c_char_p),
    "worker_start": (_Handle,),
    "worker_wait_joined": (_Handle, c_int64),
    "worker_next_request": (_Handle, c_int64, POINTER(Request)),
    "worker_reply": (_Handle, c_uint64, c_int32, c_char_p, c_size_t),
    "worker_wait_log": (_Handle, c_int64),
    "worker_set_progress": (_Handle, c_int64, c_char_p),
    "worker_raise_fault": (_Handle, c_char_p),
    "dgl_sender_create": (POINTER(DglConfig), _NewHandle),
    "dgl_sender_destroy": (_Handle,),
    "dgl_sender_cancel": (_Handle,),
    "dgl_sender_connect_receiver": (_Handle, c_char_p, c_int32),
    "dgl_sender_connect_receiver_finalize": (_Handle, c_int32, c_int64),
    "dgl_sender_send": (_Handle, c_void_p, c_size_t, c_int32, c_int64),
    "dgl_sender_send_message": (_Handle, POINTER(DglMessage), c_int32, c_int64),
    "dgl_sender_finalize": (_Handle, c_int64),
    "dgl_receiver_create": (POINTER(DglConfig), _NewHandle),
    "dgl_receiver_destroy": (_Handle,),
    "dgl_receiver_cancel": (_Handle,),
    "dgl_receiver_wait": (_Handle, c_char_p, c_int32, c_int64),
    "dgl_receiver_address": _FILL,
    "dgl_receiver_recv": (_Handle, c_int32, c_int64, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_int32)),
    "dgl_receiver_recv_message": (_Handle, c_int32, c_int64, POINTER(DglMessage), POINTER(c_int32)),
    "dgl_receiver_fd": (_Handle, POINTER(c_int32)),
    "dgl_receiver_finalize": (_Handle, c_int64),
    "future_wait": (_Handle, c_int64, POINTER(Outcome)),
    "future_cancel": (_Handle,),
    "future_free": (_Handle,),
    "bus_create": (POINTER(Transport), _NewHandle),
    "bus_destroy": (_Handle,),
    "bus_cancel": (_Handle,),
    "bus_wait_log": (_Handle, c_int64),
    "bus_add_interceptor": (_Handle, c_int64),
    "bus_init": (_Handle, c_int32, POINTER(c_char_p), c_size_t, c_char_p),
    "bus_is_init": (_Handle, POINTER(c_int32)),
    "bus_send": (_Handle, c_int32, POINTER(BusMessage), *_WORK),
    "bus_dispatch": (_Handle, POINTER(BusMessage)),
    "bus_recv": (_Handle, POINTER(c_int64), c_int64, POINTER(BusMessage)),
    "bus_fd": (_Handle, POINTER(c_int32)),
    "bus_barrier": (_Handle, *_WORK),
    "bus_increase_barrier_count": (_Handle, c_int32),
    "rpc_create": (POINTER(RpcConfig), _NewHandle),
    "rpc_destroy": (_Handle,),
    "rpc_cancel": (_Handle,),
    "rpc_wait_log": (_Handle, c_int64),
    "rpc_initialize": (_Handle, *_WORK),
    "rpc_add_service": (_Handle, POINTER(c_uint64), *_WORK),
    "rpc_remove_service": (_Handle, c_uint64, *_WORK),
    "rpc_finalize": (_Handle, *_WORK),
    "rpc_remote_handle": (_Handle, c_uint64, c_int32, POINTER(c_uint64)),
    "rpc_outstanding": (_Handle, c_uint64, POINTER(c_int64)),
    "rpc_increase_request": (_Handle, c_uint64),
    "rpc_decrease_request": (_Handle, c_uint64),
    "rpc_send_request": (_Handle, POINTER(RpcRequest), c_int64),
    "rpc_call": (_Handle, POINTER(RpcRequest), *_WORK),
    "rpc_next": (_Handle, c_int64, POINTER(RpcMessage)),
    "rpc_reply": (_Handle, c_uint64, POINTER(RpcPart), c_size_t),
    "rpc_fail": (_Handle, c_uint64, c_char_p),
    "rpc_release_response": (_Handle, c_uint64),
    "ps_server_create": (POINTER(PsServerConfig), _NewHandle),
    "ps_server_destroy": (_Handle,),
    "ps_server_cancel": (_Handle,),
    "ps_server_wait_log": (_Handle, c_int64),
    "ps_server_address": _FILL,
    "ps_server_wait": (_Handle, c_int64),
    "ps_client_create": (POINTER(PsClientConfig), _NewHandle),
    "ps_client_destroy": (_Handle,),
    "ps_client_cancel": (_Handle,),
    "ps_client_wait_log": (_Handle, c_int64),
    "ps_client_shape": (_Handle, c_uint32, POINTER(PsShape)),
    "ps_client_servers_of": (_Handle, c_uint32, c_void_p, c_size_t, c_void_p),
    "ps_client_pull_dense": (_Handle, c_uint32, POINTER(PsRegion), c_size_t, *_WORK),
    "ps_client_push_dense": (_Handle, c_uint32, POINTER(PsRegion), c_size_t, *_WORK),
    "ps_client_push_dense_param": (_Handle, c_uint32, POINTER(PsRegion), c_size_t, *_WORK),
    "ps_client_pull_sparse": (_Handle, c_uint32, POINTER(PsRows), *_WORK),
    "ps_client_push_sparse": (_Handle, c_uint32, POINTER(PsRows), *_WORK),
    "ps_client_push_sparse_partial": (_Handle, c_uint32, c_int32, POINTER(PsRows), *_WORK),
    "ps_client_push_sparse_param": (_Handle, c_uint32, POINTER(PsRows), *_WORK),
    "ps_client_pull_geo_param": (_Handle, c_uint32, c_int32, *_WORK),
    "ps_client_push_global_step": (_Handle, c_uint32, c_int64, *_WORK),
    "ps_client_flush": (_Handle, *_WORK),
    "ps_client_barrier": (_Handle, c_uint32, c_int32, *_WORK),
    "ps_client_shrink": (_Handle, c_uint32, *_WORK),
    "ps_client_save": (_Handle, c_uint32, c_char_p, c_int32, *_WORK),
    "ps_client_load": (_Handle, c_uint32, c_char_p, *_WORK),
    "ps_client_clear": (_Handle, c_uint32, *_WORK),
    "ps_client_recv_and_save_table": (_Handle, c_uint32, c_char_p, *_WORK),
    "ps_client_table_stat": (_Handle, c_uint32, *_WORK),
    "ps_client_start_profiler": (_Handle, *_WORK),
    "ps_client_stop_profiler": (_Handle, *_WORK),
    "ps_client_stop_server": (_Handle, *_WORK),
    "ps_client_address": _FILL,
    "ps_client_connect_clients": (_Handle, POINTER(c_char_p), c_size_t, c_int64, c_int64, c_int32),
    "ps_client_send_to_client": (_Handle, c_int32, c_uint32, c_void_p, c_size_t, *_WORK),
    "ps_client_next_message": (_Handle, c_int64, POINTER(PsMessage)),
    "ps_client_answer": (_Handle, c_uint64, c_char_p),
}
