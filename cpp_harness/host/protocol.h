// The host's numbers and layouts: results, ops, message types, and what comes back to an engine.
#ifndef RANKCALL_HARNESS_HOST_PROTOCOL_H
#define RANKCALL_HARNESS_HOST_PROTOCOL_H

#include <cstdint>

namespace ock::ttp {

// What the controller's send function writes over a rank that it has taken.
constexpr int32_t INVALID_RANK_ID = INT32_MAX;

enum TResult : int {
    TTP_OK = 0,
    TTP_ERROR = 1,
    TTP_WAIT_CHECK = 2,
    TTP_STOP_SERVICE = 3,
    TTP_TIMEOUT = 4,
    TTP_NEED_RETRY = 5,
    TTP_DOWNGRADE = 6,
    TTP_REPAIR = 7,
    TTP_PAUSE = 8,
    TTP_SWITCH = 9,
    TTP_RERUN = 10,
    TTP_BUTT = 11,
};

enum ActionOp : uint32_t {
    ACTION_OP_BROADCAST_IP = 0,
    ACTION_OP_COLLECTION = 1,
    ACTION_OP_PRELOCK = 2,
    ACTION_OP_PAUSE = 3,
    ACTION_OP_CONTINUE = 4,
    ACTION_OP_DEVICE_STOP = 5,
    ACTION_OP_DEVICE_CLEAN = 6,
    ACTION_OP_REPAIR = 7,
    ACTION_OP_ROLLBACK = 8,
    ACTION_OP_NOTIFY_NORMAL = 9,
    ACTION_OP_SAVECKPT = 10,
    ACTION_OP_RENAME = 11,
    ACTION_OP_EXIT = 12,
    ACTION_OP_DESTROY_NOTIFY = 13,
    ACTION_OP_DOWNGRADE_REBUILD = 14,
    ACTION_OP_UPGRADE_REBUILD = 15,
    ACTION_OP_PT_COMM = 16,
    ACTION_OP_UPGRADE_REPAIR = 17,
    ACTION_OP_UPGRADE_ROLLBACK = 18,
    ACTION_OP_LAUNCH_STORE_SERVER = 19,
    ACTION_OP_BUTT = 20,
};

inline const char *StrActionOp(uint32_t op) {
    static constexpr const char *kNames[] = {
        "ACTION_OP_BROADCAST_IP",
        "ACTION_OP_COLLECTION",
        "ACTION_OP_PRELOCK",
        "ACTION_OP_PAUSE",
        "ACTION_OP_CONTINUE",
        "ACTION_OP_DEVICE_STOP",
        "ACTION_OP_DEVICE_CLEAN",
        "ACTION_OP_REPAIR",
        "ACTION_OP_ROLLBACK",
        "ACTION_OP_NOTIFY_NORMAL",
        "ACTION_OP_SAVECKPT",
        "ACTION_OP_RENAME",
        "ACTION_OP_EXIT",
        "ACTION_OP_DESTROY_NOTIFY",
        "ACTION_OP_DOWNGRADE_REBUILD",
        "ACTION_OP_UPGRADE_REBUILD",
        "ACTION_OP_PT_COMM",
        "ACTION_OP_UPGRADE_REPAIR",
        "ACTION_OP_UPGRADE_ROLLBACK",
        "ACTION_OP_LAUNCH_STORE_SERVER",
        "ACTION_OP_BUTT",
    };
    return op <= ACTION_OP_BUTT ? kNames[op] : "";
}

enum MsgOpCode : int16_t {
    TTP_MSG_OP_REGISTER = 0,
    TTP_MSG_OP_INIT_REPORT = 1,
    TTP_MSG_OP_DP_REPORT = 2,
    TTP_MSG_OP_HEARTBEAT_SEND = 3,
    TTP_MSG_OP_CKPT_SEND = 4,
    TTP_MSG_OP_CKPT_REPLY = 5,
    TTP_MSG_OP_CTRL_NOTIFY = 6,
    TTP_MSG_OP_RENAME = 7,
    TTP_MSG_OP_RENAME_REPLY = 8,
    TTP_MSG_OP_COLLECTION = 9,
    TTP_MSG_OP_COLLECTION_REPLY = 10,
    TTP_MSG_OP_PRELOCK = 11,
    TTP_MSG_OP_PRELOCK_REPLY = 12,
    TTP_MSG_OP_PAUSE = 13,
    TTP_MSG_OP_PAUSE_REPLY = 14,
    TTP_MSG_OP_CONTINUE = 15,
    TTP_MSG_OP_CONTINUE_REPLY = 16,
    TTP_MSG_OP_DEVICE_STOP = 17,
    TTP_MSG_OP_STOP_REPLY = 18,
    TTP_MSG_OP_DEVICE_CLEAN = 19,
    TTP_MSG_OP_CLEAN_REPLY = 20,
    TTP_MSG_OP_REPAIR = 21,
    TTP_MSG_OP_REPAIR_REPLY = 22,
    TTP_MSG_OP_ROLLBACK = 23,
    TTP_MSG_OP_ROLLBACK_REPLY = 24,
    TTP_MSG_OP_NOTIFY_NORMAL = 25,
    TTP_MSG_OP_NORMAL_REPLY = 26,
    TTP_MSG_OP_EXIT = 27,
    TTP_MSG_OP_DESTROY_NOTIFY = 28,
    TTP_MSG_OP_DOWNGRADE_REBUILD = 29,
    TTP_MSG_OP_DOWNGRADE_REBUILD_REPLY = 30,
    TTP_MSG_OP_PT_COMM = 31,
    TTP_MSG_OP_PT_COMM_REPLY = 32,
    TTP_MSG_OP_UPGRADE_REBUILD = 33,
    TTP_MSG_OP_UPGRADE_REBUILD_REPLY = 34,
    TTP_MSG_OP_UPGRADE_REPAIR = 35,
    TTP_MSG_OP_UPGRADE_REPAIR_REPLY = 36,
    TTP_MSG_OP_UPGRADE_ROLLBACK = 37,
    TTP_MSG_OP_UPGRADE_ROLLBACK_REPLY = 38,
    TTP_MSG_OP_LAUNCH_STORE_SERVER = 39,
    TTP_MSG_OP_LAUNCH_STORE_SERVER_REPLY = 40,
    TTP_MSG_OP_BUTT = 41,
};

struct RegisterMsg {
    int32_t rank;
};

struct TTPReplyMsg {
    int32_t status;
    uint16_t sn;
    int32_t rank;
};

struct HeartBeatMsg {
    int32_t rank;
};

struct ResultAndHBReplyMsg {
    TResult ret;
    uint16_t sn;
    HeartBeatMsg hb;
};

struct CallbackCtx {
    int32_t rank;
    uint16_t sn;
};

} // namespace ock::ttp

#endif
