// The hooks and parsers that a scenario registers.
#include "player.h"

using namespace ock::ttp;

namespace parity {

void Player::Run(const HookStep &hook) {
    const int32_t id = stepIndex_;
    switch (hook.kind) {
    case HookStep::kStatus: {
        const MarkRankStatusMethod method = [this, &hook](const auto &ranks) {
            return OnStatus(hook, ranks);
        };
        engine_->RankStatusRegister(hook.null ? nullptr : method);
        break;
    }
    case HookStep::kReply: {
        const AccExtraNewReqHandler handler = [this, &hook, id](const auto &request) {
            return OnReply(hook, id, request);
        };
        engine_->ReplyRegister(hook.type, hook.null ? nullptr : handler);
        break;
    }
    case HookStep::kParser: {
        const AccExtraNewReqReplyParseHandler parser = [this, &hook, id](const auto &request, auto &reply) {
            return OnParse(hook, id, request, reply);
        };
        engine_->ReplyParseRegister(hook.type, hook.null ? nullptr : parser);
        break;
    }
    }
}

void Player::RecordHook(int32_t id, const AccTcpRequestContext &request) {
    const TTPReplyMsg body = DecodeReply(request);
    const auto length = static_cast<int32_t>(request.DataLen());
    trace_.Record([&](StepTrace &now) {
        now.hooks.push_back({id, request.MsgType(), length, body.status, body.sn, body.rank});
    });
}

void Player::MakeCall(const HookStep &hook) {
    if (hook.call) {
        const int32_t result = ProcessNested(*hook.call);
        trace_.Record([&](StepTrace &now) { now.nested.push_back(result); });
    }
}

TResult Player::OnStatus(const HookStep &hook, const std::vector<int32_t> &ranks) {
    trace_.Record([&](StepTrace &now) { now.marked.push_back(ranks); });
    MakeCall(hook);
    return static_cast<TResult>(hook.result);
}

TResult Player::OnReply(const HookStep &hook, int32_t id, const AccTcpRequestContext &request) {
    if (hook.sleepByRank) {
        sleepyHooksRunning_++;
    }
    RecordHook(id, request);
    MakeCall(hook);
    if (hook.sleepByRank) {
        const auto sleep = hook.sleepByRank->find(DecodeReply(request).rank);
        if (sleep != hook.sleepByRank->end()) {
            std::this_thread::sleep_for(sleep->second);
        }
        sleepyHooksRunning_--;
    }
    return static_cast<TResult>(hook.result);
}

TResult Player::OnParse(const HookStep &hook, int32_t id, const AccTcpRequestContext &request,
                        TTPReplyMsg &reply) {
    RecordHook(id, request);
    MakeCall(hook);
    if (request.DataLen() < sizeof(TTPReplyMsg)) {
        return TTP_ERROR;
    }
    const TTPReplyMsg body = DecodeReply(request);
    if (hook.fillStatus) {
        reply.status = hook.forcedStatus.value_or(body.status);
    }
    if (hook.fillSn) {
        reply.sn = body.sn;
    }
    if (hook.fillRank) {
        reply.rank = body.rank;
    }
    return static_cast<TResult>(hook.result);
}

} // namespace parity
