# Generated from capi/abi.txt by `make abi-update`. Do not edit.
# The generator is tests/packaging/abi/ctypes_module.py.
"""The C ABI as ctypes sees it. The headers in include/rankcall/ document it."""

from __future__ import annotations

import ctypes
import enum
from ctypes import (
    POINTER,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int16,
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

# fmt: off

BUS_BFLOAT16 = 22
BUS_BOOL = 0
BUS_COMPLEX128 = 24
BUS_COMPLEX64 = 23
BUS_DATA_IS_READY = 2
BUS_DATA_IS_USELESS = 3
BUS_DATA_WITH_VARS = 7
BUS_ERR = 4
BUS_FLOAT16 = 4
BUS_FLOAT32 = 5
BUS_FLOAT64 = 6
BUS_INT16 = 1
BUS_INT32 = 2
BUS_INT64 = 3
BUS_INT8 = 21
BUS_MAX_DIMENSIONS = 64
BUS_MAX_VARS = 4096
BUS_RESET = 5
BUS_SINK_ID = -2
BUS_SOURCE_ID = -1
BUS_START = 6
BUS_START_LOOP = 8
BUS_STOP = 1
BUS_UINT8 = 20
COMMAND_SAVE = 2
COMMAND_STACKS = 1
COMMAND_STOP = 3
DGL_ANY_SENDER = -1
DGL_BFLOAT = 4
DGL_FLOAT = 2
DGL_INT = 0
DGL_MAX_DIMENSIONS = 64
DGL_MAX_PEERS = 65536
DGL_MAX_TENSORS = 4096
DGL_NET_TYPE = "socket"
DGL_UINT = 1
EVENT_DROPPED = 6
EVENT_FAULT = 4
EVENT_JOINED = 1
EVENT_LOST = 2
EVENT_OVERDUE = 8
EVENT_RETURNED = 3
EVENT_STALLED = 5
EVENT_STRAGGLER = 9
EVENT_SUPERSEDED = 7
EXIT_CERTAIN = 2
EXIT_LIKELY = 1
EXIT_UNKNOWN = 0
GZIP = 2
LINK_BROKEN = 2
LOG_DEBUG = -1
LOG_ERROR = 2
LOG_INFO = 0
LOG_WARN = 1
MAX_ATTACHMENT = 10485760
MAX_LIMIT_MS = 2592000000
MAX_LISTED = 4194304
MAX_MESSAGE_TYPES = 32768
MAX_NAME = 255
MAX_OPS = 65536
MAX_PAYLOAD = 10477568
MAX_TEXT = 4096
MAX_WORLD = 1048576
OP_BROADCAST_IP = 0
OP_COLLECTION = 1
OP_CONTINUE = 4
OP_DESTROY_NOTIFY = 13
OP_DEVICE_CLEAN = 6
OP_DEVICE_STOP = 5
OP_DOWNGRADE_REBUILD = 14
OP_EXIT = 12
OP_LAUNCH_STORE_SERVER = 19
OP_NOTIFY_NORMAL = 9
OP_PAUSE = 3
OP_PRELOCK = 2
OP_PT_COMM = 16
OP_RENAME = 11
OP_REPAIR = 7
OP_ROLLBACK = 8
OP_SAVECKPT = 10
OP_UPGRADE_REBUILD = 15
OP_UPGRADE_REPAIR = 17
OP_UPGRADE_ROLLBACK = 18
OUTCOME_DONE = 0
OUTCOME_ENDING = 2
OUTCOME_FAILED = 1
POLICY_DEFAULT = 0
POLICY_FAIL_FAST = 3
POLICY_ISOLATE = 2
POLICY_MINDIO = 1
PS_ALL_TABLES = 2**32 - 1
PS_BARRIER = 5
PS_BASE = 2
PS_CHECKPOINT = 0
PS_CTR = 3
PS_DELTA = 1
PS_DENSE = 1
PS_END_OF_DAY = 3
PS_GEO = 4
PS_GLOBAL_STEP = 6
PS_LEAVE = 2
PS_RECV_BARRIER = 1
PS_SEND_BARRIER = 0
PS_SPARSE = 2
RANK_FAILED = 2
RANK_LOST = 4
RANK_NOT_SENT = 7
RANK_OK = 1
RANK_PENDING = 0
RANK_REFUSED = 5
RANK_SILENT = 3
RANK_UNDELIVERED = 6
RESULT_CANCELLED = 3
RESULT_FAILED = 2
RESULT_OK = 1
RESULT_RUNNING = 0
RPC_MAX_CONNECTIONS = 64
RPC_MAX_PARTS = 65536
RPC_REQUEST = 0
RPC_RESPONSE = 1
SEND_TIMEOUT = 1
SENT = 0
SNAPPY = 1
SNAPSHOT_MAX_KEEPERS = 16384
SNAPSHOT_MAX_NAME = 1024
SNAPSHOT_MAX_PIECES = 65536
SNAPSHOT_MAX_WORLD = 262144
SONAME = "librankcall.so.0"
TAKEN = 2**31 - 1
TLS_PEM_CAPACITY = 1024
TRANSPORT_MAX_PEERS = 65536
UNCOMPRESSED = 0
WAIT_PHASE = "wait"
ZLIB = 3


class Code(enum.IntEnum):
    """The result of a call: RANKCALL_OK or one of RANKCALL_ERR_*."""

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
    NO_SNAPSHOT = 19
    SNAPSHOT_LOST = 20
    RUN_ENDED = 21
    NO_KEEPER = 22
    KEEPER_RUNNING = 23
    KEEPER_STOPPED = 24
    DGL_TOO_LARGE = 3401
    DGL_NO_BYTES = 3402
    DGL_CLOSED = 3403
    DGL_FULL = 3404
    DGL_EMPTY = 3406


class Sized(ctypes.Structure):
    """A struct that begins with its own size, which the constructor fills in."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class Error(ctypes.Structure):
    _fields_ = (
        ("code", c_int32),
        ("message", c_char * 508),
    )


class Summary(Sized):
    _fields_ = (
        ("op", c_uint32),
        ("sn", c_uint32),
        ("policy", c_int32),
        ("result", c_int32),
        ("limit_ms", c_int64),
        ("elapsed_ns", c_int64),
        ("rank_count", c_size_t),
        ("counts", c_uint32 * 16),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("rank", c_int32),
        ("sn", c_uint16),
        ("padding", c_uint16),
    )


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


class Message(Sized):
    _fields_ = (
        ("body", c_void_p),
        ("body_size", c_size_t),
        ("tag", c_void_p),
        ("type", c_int32),
        ("padding", c_int32),
    )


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
    _fields_ = (
        ("name", c_char_p),
        ("limit_ms", c_int64),
    )


Parser = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Message), POINTER(Reply))


class Protocol(Sized):
    _fields_ = (
        ("ops", POINTER(Op)),
        ("op_count", c_size_t),
        ("message_types", c_int32),
        ("silent_status", c_int32),
        ("parser", Parser),
        ("parser_user", c_void_p),
    )


LogSink = ctypes.CFUNCTYPE(None, c_void_p, c_int32, c_char_p)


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


class MindioGroup(Sized):
    _fields_ = (
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("index", c_int32),
        ("padding", c_int32),
    )


class MindioUnit(Sized):
    _fields_ = (
        ("source", c_int32),
        ("destination", c_int32),
        ("replica_index", c_int16),
        ("group_index", c_int16),
        ("kind", c_int16),
        ("padding", c_int16),
    )


class MindioRequest(Sized):
    _fields_ = (
        ("op", c_uint32),
        ("repair_id", c_int32),
        ("step", c_int64),
        ("repair_type", c_uint32),
        ("rank", c_int32),
        ("rollback_kind", c_int16),
        ("hot_switch", c_uint8),
        ("store_ok", c_uint8),
        ("arf", c_uint8),
        ("zit", c_uint8),
        ("padding", c_uint16),
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("groups", POINTER(MindioGroup)),
        ("group_count", c_size_t),
        ("units", POINTER(MindioUnit)),
        ("unit_count", c_size_t),
        ("text", c_char_p),
    )


class MindioOptimizer(Sized):
    _fields_ = (
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("replicas", c_int32),
        ("shift", c_int32),
    )


class MindioReplicas(Sized):
    _fields_ = (
        ("optimizers", POINTER(MindioOptimizer)),
        ("optimizer_count", c_size_t),
        ("arf", c_uint8),
        ("retry", c_uint8),
        ("zit", c_uint8),
        ("padding", c_uint8 * 5),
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
        ("key_pem", c_char_p),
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
        ("max_reply_bytes", c_int64),
        ("overdue_after_ms", c_int64),
    )


class Event(Sized):
    _fields_ = (
        ("kind", c_int32),
        ("rank", c_int32),
        ("step", c_int64),
        ("count", c_size_t),
        ("text", c_char * 4104),
    )


class WorkerConfig(Sized):
    _fields_ = (
        ("connect", c_char_p),
        ("job", c_char_p),
        ("tls", POINTER(Tls)),
        ("replicas", POINTER(MindioReplicas)),
        ("rank", c_int32),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("padding", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
        ("defer_begin", c_int64),
    )


class CallGroup(Sized):
    _fields_ = (
        ("ranks", POINTER(c_int32)),
        ("rank_count", c_size_t),
        ("payload", c_char_p),
        ("payload_size", c_size_t),
        ("mindio", POINTER(MindioRequest)),
        ("everyone", c_int32),
        ("padding", c_int32),
    )


class RankReport(Sized):
    _fields_ = (
        ("rank", c_int32),
        ("state", c_int32),
        ("status", c_int32),
        ("sends", c_uint32),
        ("reply_ns", c_int64),
        ("recalled", c_int32),
        ("restarted", c_int32),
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
        ("min_ranks", c_int64),
    )


class Request(Sized):
    _fields_ = (
        ("id", c_uint64),
        ("name", c_char_p),
        ("payload", POINTER(c_char)),
        ("payload_size", c_size_t),
        ("mindio", POINTER(MindioRequest)),
        ("call_id", c_char_p),
    )


class DglConfig(Sized):
    _fields_ = (
        ("queue_size", c_int64),
        ("max_thread_count", c_int32),
        ("padding", c_int32),
        ("slot_timeout_ms", c_int64),
    )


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
    _fields_ = (
        ("data", c_void_p),
        ("size", c_size_t),
    )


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


class Archive(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("capacity", c_size_t),
        ("begin", c_size_t),
        ("end", c_size_t),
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
    _fields_ = (
        ("text", c_char_p),
        ("declared", POINTER(PsTable)),
        ("declared_count", c_size_t),
    )


class PsServerConfig(Sized):
    _fields_ = (
        ("tables", POINTER(PsTables)),
        ("listen", c_char_p),
        ("data_dir", c_char_p),
        ("transport", POINTER(Transport)),
        ("barrier_timeout_ms", c_int64),
        ("index", c_int32),
        ("servers", c_int32),
        ("peers", POINTER(c_char_p)),
        ("peer_count", c_size_t),
        ("load", c_char_p),
        ("load_tables", POINTER(c_uint32)),
        ("load_table_count", c_size_t),
        ("memory_limit", c_int64),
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
    _fields_ = (
        ("size", c_size_t),
        ("pull_width", c_size_t),
        ("push_width", c_size_t),
    )


class PsRegion(ctypes.Structure):
    _fields_ = (
        ("values", c_void_p),
        ("count", c_size_t),
    )


class PsRows(ctypes.Structure):
    _fields_ = (
        ("keys", c_void_p),
        ("key_count", c_size_t),
        ("values", c_void_p),
        ("value_count", c_size_t),
    )


class PsStat(ctypes.Structure):
    _fields_ = (
        ("rows", c_int64),
        ("extended", c_int64),
        ("steps", c_int64),
    )


class PsMessage(Sized):
    _fields_ = (
        ("id", c_uint64),
        ("data", c_void_p),
        ("size", c_size_t),
        ("type", c_uint32),
        ("from", c_int32),
    )


class SnapshotKeeperConfig(Sized):
    _fields_ = (
        ("job", c_char_p),
        ("machine", c_char_p),
        ("listen", c_char_p),
        ("advertise", c_char_p),
        ("tls", POINTER(Tls)),
        ("linger_ms", c_int64),
        ("memory_limit", c_int64),
        ("control_port", c_int32),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("padding", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class SnapshotPieceInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("size", c_size_t),
    )


class SnapshotRankConfig(Sized):
    _fields_ = (
        ("job", c_char_p),
        ("machine", c_char_p),
        ("run", c_char_p),
        ("keepers", POINTER(c_char_p)),
        ("keeper_count", c_size_t),
        ("rank", c_int32),
        ("world_size", c_int32),
    )


class SnapshotPiece(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("size", c_size_t),
        ("holders", POINTER(c_int32)),
        ("holder_count", c_size_t),
        ("everyone", c_int32),
        ("padding", c_int32),
    )


class SnapshotSpan(ctypes.Structure):
    _fields_ = (
        ("bytes", c_void_p),
        ("offset", c_size_t),
        ("size", c_size_t),
    )


class RelayConfig(Sized):
    _fields_ = (
        ("job", c_char_p),
        ("coordinator", c_char_p),
        ("tls", POINTER(Tls)),
        ("heartbeat_timeout_ms", c_int64),
        ("world_size", c_int32),
        ("machine", c_int32),
        ("machines", c_int32),
        ("insecure", c_int32),
        ("log_level", c_int32),
        ("padding", c_int32),
        ("log_sink", LogSink),
        ("log_user", c_void_p),
    )


class ConsoleConfig(Sized):
    _fields_ = (
        ("directory", c_char_p),
        ("attempt", c_char_p),
        ("keeper", c_char_p),
        ("listen", c_char_p),
        ("status_listen", c_char_p),
    )


class DglPull(Sized):
    _fields_ = (
        ("ids", POINTER(c_int64)),
        ("owners", POINTER(c_int64)),
        ("count", c_size_t),
        ("local_rows", POINTER(c_int64)),
        ("local_count", c_size_t),
        ("result", c_void_p),
        ("result_size", c_size_t),
        ("machine", c_int32),
        ("machines", c_int32),
        ("servers_per_machine", c_int32),
        ("padding", c_int32),
    )


Send = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(Offer))


ReplyHook = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Message))


StatusHook = ctypes.CFUNCTYPE(None, c_void_p, POINTER(c_int32), c_size_t)


# For each function rankcall_NAME, the type of its result and then the types of its parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "archive_get": (c_int32, POINTER(Archive), c_void_p, c_size_t, POINTER(Error)),
    "archive_get_back": (c_int32, POINTER(Archive), c_void_p, c_size_t, POINTER(Error)),
    "archive_get_counted": (c_int32, POINTER(Archive), POINTER(c_void_p), POINTER(c_size_t), c_size_t,
        POINTER(Error)),
    "archive_put": (c_int32, POINTER(Archive), c_void_p, c_size_t, POINTER(Error)),
    "archive_put_counted": (c_int32, POINTER(Archive), c_void_p, c_size_t, c_size_t, POINTER(Error)),
    "bus_add_interceptor": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "bus_barrier": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "bus_cancel": (c_int32, c_void_p, POINTER(Error)),
    "bus_create": (c_int32, POINTER(Transport), POINTER(c_void_p), POINTER(Error)),
    "bus_destroy": (c_int32, c_void_p, POINTER(Error)),
    "bus_dispatch": (c_int32, c_void_p, POINTER(BusMessage), POINTER(Error)),
    "bus_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "bus_increase_barrier_count": (c_int32, c_void_p, c_int32, POINTER(Error)),
    "bus_init": (c_int32, c_void_p, c_int32, POINTER(c_char_p), c_size_t, c_char_p, POINTER(Error)),
    "bus_is_init": (c_int32, c_void_p, POINTER(c_int32), POINTER(Error)),
    "bus_message_release": (None, POINTER(BusMessage)),
    "bus_recv": (c_int32, c_void_p, POINTER(c_int64), c_int64, POINTER(BusMessage), POINTER(Error)),
    "bus_send": (c_int32, c_void_p, c_int32, POINTER(BusMessage), c_int64, POINTER(c_void_p), POINTER(Error)),
    "bus_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "code_name": (c_char_p, c_int32),
    "controller_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "controller_answer_command": (c_int32, c_void_p, c_uint64, c_int32, c_char_p, POINTER(Error)),
    "controller_begin": (c_int32, c_void_p, POINTER(Call), POINTER(Error)),
    "controller_call": (c_int32, c_void_p, POINTER(Call), POINTER(c_void_p), POINTER(Error)),
    "controller_cancel": (c_int32, c_void_p, POINTER(Error)),
    "controller_close": (c_int32, c_void_p, POINTER(Error)),
    "controller_close_console": (c_int32, c_void_p, POINTER(Error)),
    "controller_create": (c_int32, POINTER(ControllerConfig), POINTER(c_void_p), POINTER(Error)),
    "controller_destroy": (c_int32, c_void_p, POINTER(Error)),
    "controller_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "controller_finish": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "controller_next_command": (c_int32, c_void_p, c_int64, POINTER(c_uint64), POINTER(c_int32),
        POINTER(Error)),
    "controller_next_event": (c_int32, c_void_p, c_int64, POINTER(Event), POINTER(c_int32), c_size_t,
        POINTER(Error)),
    "controller_open_console": (c_int32, c_void_p, POINTER(ConsoleConfig), POINTER(Error)),
    "controller_recent_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "controller_report": (c_int32, c_void_p, POINTER(c_void_p), POINTER(Error)),
    "controller_status_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "controller_status_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "controller_wait_for_command": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "controller_wait_for_world": (c_int32, c_void_p, c_int64, POINTER(c_int32), c_size_t, POINTER(c_size_t),
        POINTER(Error)),
    "controller_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "dgl_free": (None, c_void_p),
    "dgl_message_release": (None, POINTER(DglMessage)),
    "dgl_node_cancel": (c_int32, c_void_p, POINTER(Error)),
    "dgl_node_create": (c_int32, c_void_p, c_void_p, c_char_p, POINTER(c_void_p), POINTER(Error)),
    "dgl_node_destroy": (c_int32, c_void_p, POINTER(Error)),
    "dgl_node_fail": (c_int32, c_void_p, c_char_p, POINTER(Error)),
    "dgl_node_pull": (c_int32, c_void_p, POINTER(DglMessage), POINTER(DglPull), c_int64, POINTER(Error)),
    "dgl_node_wait": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "dgl_receiver_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "dgl_receiver_cancel": (c_int32, c_void_p, POINTER(Error)),
    "dgl_receiver_create": (c_int32, POINTER(DglConfig), POINTER(c_void_p), POINTER(Error)),
    "dgl_receiver_destroy": (c_int32, c_void_p, POINTER(Error)),
    "dgl_receiver_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "dgl_receiver_finalize": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "dgl_receiver_recv": (c_int32, c_void_p, c_int32, c_int64, POINTER(c_void_p), POINTER(c_size_t),
        POINTER(c_int32), POINTER(Error)),
    "dgl_receiver_recv_message": (c_int32, c_void_p, c_int32, c_int64, POINTER(DglMessage), POINTER(c_int32),
        POINTER(Error)),
    "dgl_receiver_wait": (c_int32, c_void_p, c_char_p, c_int32, c_int64, POINTER(Error)),
    "dgl_sender_cancel": (c_int32, c_void_p, POINTER(Error)),
    "dgl_sender_connect_receiver": (c_int32, c_void_p, c_char_p, c_int32, POINTER(Error)),
    "dgl_sender_connect_receiver_finalize": (c_int32, c_void_p, c_int32, c_int64, POINTER(Error)),
    "dgl_sender_create": (c_int32, POINTER(DglConfig), POINTER(c_void_p), POINTER(Error)),
    "dgl_sender_destroy": (c_int32, c_void_p, POINTER(Error)),
    "dgl_sender_finalize": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "dgl_sender_send": (c_int32, c_void_p, c_void_p, c_size_t, c_int32, c_int64, POINTER(Error)),
    "dgl_sender_send_message": (c_int32, c_void_p, POINTER(DglMessage), c_int32, c_int64, POINTER(Error)),
    "dgl_sender_send_rows": (c_int32, c_void_p, POINTER(DglMessage), POINTER(c_int64), c_size_t, c_int32,
        c_int64, POINTER(Error)),
    "engine_cancel": (c_int32, c_void_p, POINTER(Error)),
    "engine_create": (c_int32, POINTER(EngineConfig), POINTER(c_void_p), POINTER(Error)),
    "engine_declare_back": (c_int32, c_void_p, c_int32, POINTER(Error)),
    "engine_declare_lost": (c_int32, c_void_p, c_int32, POINTER(Error)),
    "engine_destroy": (c_int32, c_void_p, POINTER(Error)),
    "engine_handle_callback": (c_int32, c_void_p, c_int32, c_void_p, c_size_t, POINTER(Error)),
    "engine_handle_reply": (c_int32, c_void_p, c_int32, c_void_p, c_size_t, c_void_p, POINTER(Error)),
    "engine_initialize": (c_int32, c_void_p, Send, c_void_p, c_int32, POINTER(Error)),
    "engine_link_down": (c_int32, c_void_p, c_int32, c_int32, POINTER(Error)),
    "engine_link_up": (c_int32, c_void_p, c_int32, POINTER(Error)),
    "engine_process": (c_int32, c_void_p, POINTER(Action), POINTER(c_void_p), POINTER(Error)),
    "engine_record_reply": (c_int32, c_void_p, POINTER(Reply), POINTER(Error)),
    "engine_register_parser": (c_int32, c_void_p, c_int32, Parser, c_void_p, POINTER(Error)),
    "engine_register_reply_hook": (c_int32, c_void_p, c_int32, ReplyHook, c_void_p, POINTER(Error)),
    "engine_register_status_hook": (c_int32, c_void_p, StatusHook, c_void_p, POINTER(Error)),
    "engine_report": (c_int32, c_void_p, POINTER(c_void_p), POINTER(Error)),
    "future_cancel": (c_int32, c_void_p, POINTER(Error)),
    "future_free": (c_int32, c_void_p, POINTER(Error)),
    "future_poll": (c_int32, c_void_p, POINTER(Error)),
    "future_wait": (c_int32, c_void_p, c_int64, POINTER(Outcome), POINTER(Error)),
    "link_grace_parse": (c_int32, c_char_p, POINTER(c_int64), POINTER(Error)),
    "policy_parse": (c_int32, c_char_p, POINTER(c_int32), POINTER(Error)),
    "ps_client_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "ps_client_answer": (c_int32, c_void_p, c_uint64, c_char_p, POINTER(Error)),
    "ps_client_barrier": (c_int32, c_void_p, c_uint32, c_int32, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_cancel": (c_int32, c_void_p, POINTER(Error)),
    "ps_client_clear": (c_int32, c_void_p, c_uint32, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_connect_clients": (c_int32, c_void_p, POINTER(c_char_p), c_size_t, c_int64, c_int64, c_int32,
        POINTER(Error)),
    "ps_client_create": (c_int32, POINTER(PsClientConfig), POINTER(c_void_p), POINTER(Error)),
    "ps_client_destroy": (c_int32, c_void_p, POINTER(Error)),
    "ps_client_drain": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "ps_client_finalize": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_flush": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_is_initial": (c_int32, c_void_p, c_uint32, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_load": (c_int32, c_void_p, c_uint32, c_char_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_merge": (c_int32, c_void_p, c_uint32, c_char_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_next_message": (c_int32, c_void_p, c_int64, POINTER(PsMessage), POINTER(Error)),
    "ps_client_pull_dense": (c_int32, c_void_p, c_uint32, POINTER(PsRegion), c_size_t, c_int64,
        POINTER(c_void_p), POINTER(Error)),
    "ps_client_pull_geo_param": (c_int32, c_void_p, c_uint32, c_int32, c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_pull_sparse": (c_int32, c_void_p, c_uint32, POINTER(PsRows), c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_push_dense": (c_int32, c_void_p, c_uint32, POINTER(PsRegion), c_size_t, c_int64,
        POINTER(c_void_p), POINTER(Error)),
    "ps_client_push_dense_param": (c_int32, c_void_p, c_uint32, POINTER(PsRegion), c_size_t, c_int64,
        POINTER(c_void_p), POINTER(Error)),
    "ps_client_push_global_step": (c_int32, c_void_p, c_uint32, c_int64, c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_push_sparse": (c_int32, c_void_p, c_uint32, POINTER(PsRows), c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_push_sparse_param": (c_int32, c_void_p, c_uint32, POINTER(PsRows), c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_push_sparse_partial": (c_int32, c_void_p, c_uint32, c_int32, POINTER(PsRows), c_int64,
        POINTER(c_void_p), POINTER(Error)),
    "ps_client_recv_and_save_table": (c_int32, c_void_p, c_uint32, c_char_p, c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_save": (c_int32, c_void_p, c_uint32, c_char_p, c_int32, c_int64, POINTER(c_void_p),
        POINTER(Error)),
    "ps_client_send_to_client": (c_int32, c_void_p, c_int32, c_uint32, c_void_p, c_size_t, c_int64,
        POINTER(c_void_p), POINTER(Error)),
    "ps_client_servers_of": (c_int32, c_void_p, c_uint32, c_void_p, c_size_t, c_void_p, POINTER(Error)),
    "ps_client_shape": (c_int32, c_void_p, c_uint32, POINTER(PsShape), POINTER(Error)),
    "ps_client_shrink": (c_int32, c_void_p, c_uint32, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_start_profiler": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_stop_profiler": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_stop_server": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_table_stat": (c_int32, c_void_p, c_uint32, c_int64, POINTER(c_void_p), POINTER(Error)),
    "ps_client_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "ps_server_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "ps_server_cancel": (c_int32, c_void_p, POINTER(Error)),
    "ps_server_create": (c_int32, POINTER(PsServerConfig), POINTER(c_void_p), POINTER(Error)),
    "ps_server_destroy": (c_int32, c_void_p, POINTER(Error)),
    "ps_server_wait": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "ps_server_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "rank_state_name": (c_char_p, c_int32),
    "relay_cancel": (c_int32, c_void_p, POINTER(Error)),
    "relay_create": (c_int32, POINTER(RelayConfig), POINTER(c_void_p), POINTER(Error)),
    "relay_destroy": (c_int32, c_void_p, POINTER(Error)),
    "relay_status_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "relay_wait": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "relay_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "report_destroy": (c_int32, c_void_p, POINTER(Error)),
    "report_id": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "report_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "report_metadata_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "report_rank": (c_int32, c_void_p, c_size_t, POINTER(RankReport), POINTER(Error)),
    "report_rank_data": (c_int32, c_void_p, c_size_t, c_void_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "report_rank_error": (c_int32, c_void_p, c_size_t, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "report_summary": (c_int32, c_void_p, POINTER(Summary), POINTER(Error)),
    "report_take_data": (c_int32, c_void_p, c_size_t, c_size_t, c_void_p, c_size_t, POINTER(c_size_t),
        POINTER(Error)),
    "report_text": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "rpc_add_service": (c_int32, c_void_p, POINTER(c_uint64), c_int64, POINTER(c_void_p), POINTER(Error)),
    "rpc_call": (c_int32, c_void_p, POINTER(RpcRequest), c_int64, POINTER(c_void_p), POINTER(Error)),
    "rpc_cancel": (c_int32, c_void_p, POINTER(Error)),
    "rpc_create": (c_int32, POINTER(RpcConfig), POINTER(c_void_p), POINTER(Error)),
    "rpc_decrease_request": (c_int32, c_void_p, c_uint64, POINTER(Error)),
    "rpc_destroy": (c_int32, c_void_p, POINTER(Error)),
    "rpc_fail": (c_int32, c_void_p, c_uint64, c_char_p, POINTER(Error)),
    "rpc_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "rpc_finalize": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "rpc_increase_request": (c_int32, c_void_p, c_uint64, POINTER(Error)),
    "rpc_initialize": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "rpc_is_withdrawn": (c_int32, c_void_p, c_uint64, POINTER(c_int32), POINTER(Error)),
    "rpc_next": (c_int32, c_void_p, c_int64, POINTER(RpcMessage), POINTER(Error)),
    "rpc_outstanding": (c_int32, c_void_p, c_uint64, POINTER(c_int64), POINTER(Error)),
    "rpc_release_response": (c_int32, c_void_p, c_uint64, POINTER(Error)),
    "rpc_remote_handle": (c_int32, c_void_p, c_uint64, c_int32, POINTER(c_uint64), POINTER(Error)),
    "rpc_remove_service": (c_int32, c_void_p, c_uint64, c_int64, POINTER(c_void_p), POINTER(Error)),
    "rpc_reply": (c_int32, c_void_p, c_uint64, POINTER(RpcPart), c_size_t, POINTER(Error)),
    "rpc_send_request": (c_int32, c_void_p, POINTER(RpcRequest), c_int64, POINTER(Error)),
    "rpc_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "set_parallelism": (c_int32, c_int32, POINTER(Error)),
    "snapshot_client_cancel": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_client_create": (c_int32, c_char_p, c_char_p, POINTER(c_void_p), POINTER(Error)),
    "snapshot_client_destroy": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_client_newest": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "snapshot_client_status_json": (c_int32, c_void_p, c_int64, c_char_p, c_size_t, POINTER(c_size_t),
        POINTER(Error)),
    "snapshot_client_stop": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "snapshot_generation_cancel": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_generation_destroy": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_generation_pieces": (c_int32, c_void_p, c_int32, c_int64, POINTER(POINTER(SnapshotPieceInfo)),
        POINTER(c_size_t), POINTER(Error)),
    "snapshot_generation_read": (c_int32, c_void_p, c_int32, c_char_p, c_void_p, c_size_t, c_int64,
        POINTER(Error)),
    "snapshot_generation_step": (c_int32, c_void_p, POINTER(c_int64), POINTER(Error)),
    "snapshot_generation_wait": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "snapshot_generation_world_size": (c_int32, c_void_p, POINTER(c_int32), POINTER(Error)),
    "snapshot_keeper_address": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "snapshot_keeper_cancel": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_keeper_create": (c_int32, POINTER(SnapshotKeeperConfig), POINTER(c_void_p), POINTER(Error)),
    "snapshot_keeper_destroy": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_keeper_status_json": (c_int32, c_void_p, c_char_p, c_size_t, POINTER(c_size_t), POINTER(Error)),
    "snapshot_keeper_wait": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "snapshot_keeper_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "snapshot_rank_abort": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_begin": (c_int32, c_void_p, c_int64, c_int32, c_int64, POINTER(c_int32), POINTER(Error)),
    "snapshot_rank_cancel": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_commit": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_create": (c_int32, POINTER(SnapshotRankConfig), POINTER(c_void_p), POINTER(Error)),
    "snapshot_rank_destroy": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_discard": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_finish": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "snapshot_rank_hold": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "snapshot_rank_leave": (c_int32, c_void_p, POINTER(Error)),
    "snapshot_rank_newest": (c_int32, c_void_p, c_int64, POINTER(c_void_p), POINTER(Error)),
    "snapshot_rank_reserve": (c_int32, c_void_p, POINTER(SnapshotPiece), c_size_t, c_int64,
        POINTER(SnapshotSpan), POINTER(Error)),
    "snapshot_rank_save": (c_int32, c_void_p, c_int64, c_int32, POINTER(SnapshotPiece), POINTER(c_void_p),
        c_size_t, c_int64, POINTER(c_int32), POINTER(Error)),
    "snapshot_rank_status_json": (c_int32, c_void_p, c_int64, c_char_p, c_size_t, POINTER(c_size_t),
        POINTER(Error)),
    "snapshot_rank_wait_joined": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "tls_self_signed": (c_int32, c_char_p, c_char_p, c_size_t, POINTER(Error)),
    "version": (c_uint32,),
    "version_string": (c_char_p,),
    "worker_begin_request": (c_int32, c_void_p, c_uint64, POINTER(Error)),
    "worker_cancel": (c_int32, c_void_p, POINTER(Error)),
    "worker_check_request": (c_int32, c_void_p, c_uint64, POINTER(Error)),
    "worker_create": (c_int32, POINTER(WorkerConfig), POINTER(c_void_p), POINTER(Error)),
    "worker_destroy": (c_int32, c_void_p, POINTER(Error)),
    "worker_fd": (c_int32, c_void_p, POINTER(c_int), POINTER(Error)),
    "worker_handle": (c_int32, c_void_p, c_char_p, POINTER(Error)),
    "worker_handle_with_signal": (c_int32, c_void_p, c_char_p, c_int32, c_int32, POINTER(Error)),
    "worker_next_request": (c_int32, c_void_p, c_int64, POINTER(Request), POINTER(Error)),
    "worker_raise_fault": (c_int32, c_void_p, c_char_p, POINTER(Error)),
    "worker_reply": (c_int32, c_void_p, c_uint64, c_int32, c_void_p, c_size_t, POINTER(Error)),
    "worker_set_progress": (c_int32, c_void_p, c_int64, c_char_p, POINTER(Error)),
    "worker_set_progress_with_limit": (c_int32, c_void_p, c_int64, c_char_p, c_int64, POINTER(Error)),
    "worker_start": (c_int32, c_void_p, POINTER(Error)),
    "worker_wait_joined": (c_int32, c_void_p, c_int64, POINTER(Error)),
    "worker_wait_log": (c_int32, c_void_p, c_int64, POINTER(Error)),
}
