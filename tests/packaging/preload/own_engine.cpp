// The fake host's own engine, which only prints what reaches it.
#include <cstdio>

#include "action_engine.h"

namespace ock::ttp {

TResult ActionEngine::Initialize(AccTcpServerPtr server, const ActionMsgSend &send, int32_t worldSize) {
    std::printf("own Initialize %d %d %d\n", server != nullptr, send != nullptr, worldSize);
    return TTP_OK;
}

void ActionEngine::ReplyRegister(int16_t type, const AccExtraNewReqHandler &hook) {
    std::printf("own ReplyRegister %d %d\n", type, hook != nullptr);
}

void ActionEngine::ReplyParseRegister(int16_t type, const AccExtraNewReqReplyParseHandler &parser) {
    std::printf("own ReplyParseRegister %d %d\n", type, parser != nullptr);
}

void ActionEngine::RankStatusRegister(const MarkRankStatusMethod &hook) {
    std::printf("own RankStatusRegister %d\n", hook != nullptr);
}

TResult ActionEngine::Process(ActionOp op, std::vector<ActionInfo> &groups, bool waitReply, uint16_t sn,
                              uint32_t retryTimes) {
    std::printf("own Process %u %zu %d %d %u\n", op, groups.size(), waitReply, sn, retryTimes);
    return TTP_TIMEOUT;
}

} // namespace ock::ttp
