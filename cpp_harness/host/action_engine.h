// A stand-in for MindIO TFT's action_engine.h and the headers behind it. It has the host's names and
// signatures and nothing that the host lacks, so what compiles against it compiles against the host.
// It does not have the host's layout: never link objects built against one with objects built against the
// other.
#ifndef RANKCALL_HARNESS_HOST_ACTION_ENGINE_H
#define RANKCALL_HARNESS_HOST_ACTION_ENGINE_H

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "logger.h"
#include "protocol.h"
#include "transport.h"

// The host's header does this too, and its users rely on it.
using namespace ock::acc;

namespace ock::ttp {

struct ActionInfo {
    int16_t msgType;
    AccDataBufferPtr d;
    std::vector<int32_t> targetRanks;
};

using ActionMsgSend =
    std::function<TResult(int16_t type, const AccDataBufferPtr &body, std::vector<int32_t> &ranks,
                          const std::vector<AccDataBufferPtr> &contexts)>;
using AccExtraNewReqHandler = std::function<TResult(const AccTcpRequestContext &)>;
using AccExtraNewReqReplyParseHandler = std::function<TResult(const AccTcpRequestContext &, TTPReplyMsg &)>;
using MarkRankStatusMethod = std::function<TResult(const std::vector<int32_t> &ranks)>;

class ActionEngine : public Referable {
public:
    ActionEngine() = default;
    ~ActionEngine() override = default;

    TResult Initialize(AccTcpServerPtr server, const ActionMsgSend &send, int32_t worldSize);
    void ReplyRegister(int16_t type, const AccExtraNewReqHandler &hook);
    void ReplyParseRegister(int16_t type, const AccExtraNewReqReplyParseHandler &parser);
    void RankStatusRegister(const MarkRankStatusMethod &hook);
    TResult Process(ActionOp op, std::vector<ActionInfo> &groups, bool waitReply, uint16_t sn,
                    uint32_t retryTimes = 0);

private:
    // In the host's order, which is also the order of destruction, last to first.
    ActionMsgSend actionSend_;
    std::atomic<bool> inited_{false};
    AccExtraNewReqHandler extraReplyHandle_[UNO_48]{};
    AccExtraNewReqReplyParseHandler extraReplyParseHandler_[UNO_48]{};
    MarkRankStatusMethod markStatusHandle_;
};

using ActionEnginePtr = Ref<ActionEngine>;

} // namespace ock::ttp

#endif
