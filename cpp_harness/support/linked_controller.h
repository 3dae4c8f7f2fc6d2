// What the host's controller does around its engine, on the host's own kind of server: it keeps a link for
// each rank, and its send function refuses a rank that has none. The caller plays the ranks and the network.
#ifndef RANKCALL_HARNESS_SUPPORT_LINKED_CONTROLLER_H
#define RANKCALL_HARNESS_SUPPORT_LINKED_CONTROLLER_H

#include <map>
#include <mutex>
#include <vector>

#include "acc_tcp_server_default.h"
#include "action_engine.h"
#include "loopback_link.h"

namespace harness {

using namespace ock::ttp;

using LoopbackLinkPtr = Ref<LoopbackLink>;

struct LinkedServer : AccTcpServerDefault {
    using AccTcpServerDefault::HandleLinkBroken;
    using AccTcpServerDefault::HandleNewConnection;
    using AccTcpServerDefault::HandleNewRequest;
    using AccTcpServerDefault::HandleRequestSent;
};

class LinkedController {
public:
    // Runs inside the send function, for each rank whose link has taken a message.
    std::function<void(int32_t rank, uint16_t sn)> onMessage;
    // Runs where a host that was edited for it calls LinkGone.
    std::function<void(int32_t rank)> onLinkRemoved = [](int32_t) {};
    // While this is set, a new link is a spare process's, and the rank keeps its old one.
    bool hotSwitch = false;

    const Ref<LinkedServer> server = MakeRef<LinkedServer>();
    const ActionEnginePtr engine = MakeRef<ActionEngine>();

    // In the host's order: its own handlers, then the engine, and only then the server's start.
    TResult Start(int32_t world, bool tls) {
        server->RegisterNewRequestHandler(TTP_MSG_OP_REGISTER, [](const auto &) { return 0; });
        server->RegisterNewLinkHandler([this](const AccConnReq &request, const AccTcpLinkComplexPtr &link) {
            return AddLink(static_cast<int32_t>(request.rankId), static_cast<LoopbackLink *>(link.Get()));
        });
        server->RegisterLinkBrokenHandler(
            [this](const AccTcpLinkComplexPtr &link) { return RemoveLink(link); });
        const auto send = [this](int16_t type, const auto &, auto &ranks, const auto &contexts) {
            return Send(type, ranks, contexts);
        };
        const TResult result = engine->Initialize(server.Get(), send, world);
        engine->ReplyParseRegister(TTP_MSG_OP_PRELOCK_REPLY, ParsePrelockReply);
        server->Start({}, {tls});
        return result;
    }

    LoopbackLinkPtr Connect(int32_t rank) {
        const auto link = MakeRef<LoopbackLink>(nextLinkId_++);
        server->HandleNewConnection({static_cast<uint64_t>(rank)}, link.Get());
        return link;
    }

    void Register(int32_t rank) const { Deliver(TTP_MSG_OP_REGISTER, RegisterMsg{rank}); }

    void Reply(int32_t rank, uint16_t sn, int32_t status = TTP_OK) const {
        Deliver(TTP_MSG_OP_STOP_REPLY, TTPReplyMsg{status, sn, rank});
    }

    void ReplyToPrelock(int32_t rank, uint16_t sn, TResult result) const {
        Deliver(TTP_MSG_OP_PRELOCK_REPLY, ResultAndHBReplyMsg{result, sn, {rank}});
    }

    // Held by the send function. Hold it to change a link that may be in use.
    std::recursive_mutex &Lock() { return lock_; }

private:
    // As in the host, only an error fails the rank, and a timeout does not.
    static TResult ParsePrelockReply(const AccTcpRequestContext &request, TTPReplyMsg &parsed) {
        const auto &reply = *static_cast<const ResultAndHBReplyMsg *>(request.DataPtr());
        parsed = {reply.ret == TTP_ERROR, reply.sn, reply.hb.rank};
        return TTP_OK;
    }

    template <typename Body>
    void Deliver(int16_t type, const Body &body) const {
        server->HandleNewRequest(AccTcpRequestContext(AccMsgHeader(type, sizeof body, 0),
                                                      AccDataBuffer::Create(&body, sizeof body), nullptr));
    }

    int AddLink(int32_t rank, LoopbackLink *link) {
        const std::lock_guard<std::recursive_mutex> lock(lock_);
        if (!hotSwitch) {
            if (const auto old = links_.find(rank); old != links_.end()) {
                old->second->Break();
            }
            links_[rank] = link;
        }
        return 0;
    }

    int RemoveLink(const AccTcpLinkComplexPtr &link) {
        const std::lock_guard<std::recursive_mutex> lock(lock_);
        for (auto entry = links_.begin(); entry != links_.end(); ++entry) {
            if (entry->second->Id() == link->Id()) {
                onLinkRemoved(entry->first);
                links_.erase(entry);
                break;
            }
        }
        return 0;
    }

    TResult Send(int16_t type, std::vector<int32_t> &ranks, const std::vector<AccDataBufferPtr> &contexts) {
        const std::lock_guard<std::recursive_mutex> lock(lock_);
        TResult result = TTP_OK;
        for (size_t i = 0; i < ranks.size(); i++) {
            if (ranks[i] == INVALID_RANK_ID) {
                continue;
            }
            const auto link = links_.find(ranks[i]);
            if (link == links_.end()) {
                result = TTP_ERROR;
                continue;
            }
            link->second->WriteToRank();
            server->HandleRequestSent(MSG_SENT, AccMsgHeader(type, 0, 0), contexts[i]);
            onMessage(std::exchange(ranks[i], INVALID_RANK_ID),
                      static_cast<const CallbackCtx *>(contexts[i]->DataPtrVoid())->sn);
        }
        return result;
    }

    std::recursive_mutex lock_;
    std::map<int32_t, LoopbackLinkPtr> links_;
    std::atomic<uint32_t> nextLinkId_{0};
};

} // namespace harness

#endif
