// A host in miniature: the replacement class, a server with no sockets, and the host's log.
#ifndef RANKCALL_HARNESS_TESTS_ADAPTER_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_ADAPTER_FIXTURE_H

#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "../support/memory_server.h"
#include "action_engine.h"
#include "check.h"
#include "rankcall/mindio.hpp"
#include "waiting.h"

namespace adapter_test {

using namespace ock::ttp;
using Ranks = std::vector<int32_t>;
using Contexts = std::vector<AccDataBufferPtr>;

// The op's limit is 180 s, which no test waits out.
constexpr ActionOp kOp = ACTION_OP_PAUSE;
constexpr int16_t kRequest = TTP_MSG_OP_PAUSE;
constexpr int16_t kReply = TTP_MSG_OP_PAUSE_REPLY;
constexpr uint16_t kSn = 7;

inline CallbackCtx Decode(const AccDataBufferPtr &context) {
    CHECK_EQ(context->DataLen(), sizeof(CallbackCtx));
    return *static_cast<const CallbackCtx *>(context->DataPtrVoid());
}

// By default every rank answers OK at once.
class Host {
public:
    Host() { OutLogger::Instance()->SetExternalLogFunction(Record); }
    Host(const Host &) = delete;

    TResult Initialize(int32_t world) {
        const auto forward = [this](int16_t, const AccDataBufferPtr &, Ranks &ranks,
                                    const Contexts &contexts) { return send(ranks, contexts); };
        return engine->Initialize(server.Get(), forward, world);
    }

    TResult Process(const std::vector<Ranks> &groups, uint16_t sn = kSn) const {
        std::vector<ActionInfo> info;
        for (const Ranks &ranks : groups) {
            info.push_back({kRequest, AccDataBuffer::Create(1), ranks});
        }
        return engine->Process(kOp, info, true, sn);
    }

    int32_t Callback(const AccDataBufferPtr &context) const {
        return server->onSent[kRequest](MSG_SENT, AccMsgHeader(kRequest, 0, 0), context);
    }

    int32_t Reply(int32_t rank, int32_t status = TTP_OK, uint16_t sn = kSn) const {
        const TTPReplyMsg body = {status, sn, rank};
        const AccMsgHeader header(kReply, sizeof body, 0);
        return server->onRequest[kReply](
            AccTcpRequestContext(header, AccDataBuffer::Create(&body, sizeof body), nullptr));
    }

    // Delivers both events of one message.
    void Answer(const AccDataBufferPtr &context, int32_t status = TTP_OK) const {
        CHECK_EQ(Callback(context), TTP_OK);
        CHECK_EQ(Reply(Decode(context).rank, status, Decode(context).sn), TTP_OK);
    }

    std::string Report() const { return rankcall::mindio::Report(engine.Get()); }

    // Every line that was logged as an error since the last call.
    static std::string TakeErrors() {
        const std::lock_guard<std::mutex> lock(logLock_);
        return std::exchange(errors_, "");
    }

    std::function<TResult(Ranks &, const Contexts &)> send = [this](Ranks &, const Contexts &contexts) {
        for (const AccDataBufferPtr &context : contexts) {
            Answer(context);
        }
        return TTP_OK;
    };
    Ref<harness::MemoryServer> server = MakeRef<harness::MemoryServer>();
    ActionEnginePtr engine = MakeRef<ActionEngine>();

private:
    static void Record(int level, const char *line) {
        if (level == ERROR_LEVEL) {
            const std::lock_guard<std::mutex> lock(logLock_);
            errors_.append(line).append("\n");
        }
    }

    static inline std::mutex logLock_;
    static inline std::string errors_;
};

} // namespace adapter_test

#endif
