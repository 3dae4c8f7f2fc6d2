// The numbers and types that code written for MindIO's ActionEngine uses, under MindIO's names.
#ifndef RANKCALL_CPP_ENGINE_TYPES_HPP
#define RANKCALL_CPP_ENGINE_TYPES_HPP

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "../engine.h"
#include "base.hpp"

namespace rankcall {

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

enum AccMsgSentResult : int {
    MSG_SENT = RANKCALL_SENT,
    MSG_TIMEOUT = RANKCALL_SEND_TIMEOUT,
    MSG_LINK_BROKEN = RANKCALL_LINK_BROKEN,
    MSG_BUTT
};

// What a send function writes over each rank that it has taken.
inline constexpr int32_t INVALID_RANK_ID = RANKCALL_TAKEN;

// A std::shared_ptr that also has MindIO's spelling of get.
template <typename T>
class Ref : public std::shared_ptr<T> {
public:
    using std::shared_ptr<T>::shared_ptr;
    Ref() = default;
    Ref(std::shared_ptr<T> pointer) noexcept : std::shared_ptr<T>(std::move(pointer)) {}

    T *Get() const noexcept { return this->get(); }
};

template <typename T, typename... Arguments>
Ref<T> MakeRef(Arguments &&...arguments) {
    return std::make_shared<T>(std::forward<Arguments>(arguments)...);
}

// Bytes that the engine and a transport share. They are aligned as those of `new` are.
class AccDataBuffer {
public:
    static Ref<AccDataBuffer> Create(uint32_t size) { return MakeRef<AccDataBuffer>(size); }
    static Ref<AccDataBuffer> Create(const void *data, uint32_t size) {
        return MakeRef<AccDataBuffer>(data, size);
    }

    explicit AccDataBuffer(uint32_t size) : bytes_(new uint8_t[size]()), capacity_(size), size_(size) {}
    AccDataBuffer(const void *data, uint32_t size) : AccDataBuffer(size) {
        if (data == nullptr && size > 0) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the buffer's data is null");
        }
        std::copy_n(static_cast<const uint8_t *>(data), size, bytes_.get());
    }

    uint8_t *DataPtr() const noexcept { return bytes_.get(); }
    void *DataPtrVoid() const noexcept { return bytes_.get(); }
    uint32_t DataLen() const noexcept { return size_; }
    uint32_t MemSize() const noexcept { return capacity_; }

    void SetDataSize(uint32_t size) {
        if (size > capacity_) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the buffer has only " + std::to_string(capacity_) + " bytes");
        }
        size_ = size;
    }

private:
    std::unique_ptr<uint8_t[]> bytes_;
    uint32_t capacity_;
    uint32_t size_;
};

using AccDataBufferPtr = Ref<AccDataBuffer>;

// The engine reads only `type`.
struct AccMsgHeader {
    AccMsgHeader() = default;
    AccMsgHeader(int16_t msgType, uint32_t length, uint32_t sequence)
        : type(msgType), bodyLen(length), seqNo(sequence) {}

    int16_t type = 0;
    int16_t result = 0;
    uint32_t bodyLen = 0;
    uint32_t seqNo = 0;
    uint32_t crc = 0;
};

// A message that has arrived. Its body may be null.
class AccTcpRequestContext {
public:
    // The last argument stands where MindIO's takes its link.
    AccTcpRequestContext(const AccMsgHeader &header, AccDataBufferPtr body, std::nullptr_t = nullptr)
        : header_(header), body_(std::move(body)) {}

    // Copies the body.
    AccTcpRequestContext(int16_t msgType, const void *body, uint32_t size)
        : header_(msgType, size, 0), body_(AccDataBuffer::Create(body, size)) {}

    const AccMsgHeader &Header() const noexcept { return header_; }
    int16_t MsgType() const noexcept { return header_.type; }
    uint32_t SeqNo() const noexcept { return header_.seqNo; }
    void *DataPtr() const noexcept { return body_ ? body_->DataPtrVoid() : nullptr; }
    uint32_t DataLen() const noexcept { return body_ ? body_->DataLen() : 0; }

private:
    AccMsgHeader header_;
    AccDataBufferPtr body_;
};

// The body of a reply whose type has no parser, and what a parser fills in.
struct TTPReplyMsg {
    int32_t status;
    uint16_t sn;
    int32_t rank;
};

// What each of a send function's context buffers holds.
using CallbackCtx = rankcall_context;

// One message and the ranks that get it. The body `d` may be null.
struct ActionInfo {
    int16_t msgType;
    AccDataBufferPtr d;
    std::vector<int32_t> targetRanks;
};

// Takes the message for every rank and returns TTP_OK, or marks those that it took with INVALID_RANK_ID and
// returns anything else. Each rank taken is owed one MsgCallBack with its context.
using ActionMsgSend =
    std::function<TResult(int16_t msgType, const AccDataBufferPtr &body, std::vector<int32_t> &ranks,
                          const std::vector<AccDataBufferPtr> &contexts)>;

// What these three return is ignored, as in MindIO.
using AccExtraNewReqHandler = std::function<TResult(const AccTcpRequestContext &)>;
using AccExtraNewReqReplyParseHandler = std::function<TResult(const AccTcpRequestContext &, TTPReplyMsg &)>;
using MarkRankStatusMethod = std::function<TResult(const std::vector<int32_t> &ranks)>;

// How an engine runs its actions. Zero is always the default.
struct ActionEngineOptions {
    int32_t policy = RANKCALL_POLICY_DEFAULT;
    int64_t limit_ms = 0;      // How long ranks have to answer, in place of each op's own limit.
    int64_t link_grace_ms = 0; // The longest that a rank is awaited after LinkDown.
    // Gets lines of RANKCALL_LOG_INFO and above, on the thread in Process.
    std::function<void(int32_t level, const char *line)> log;
};

} // namespace rankcall

#endif
