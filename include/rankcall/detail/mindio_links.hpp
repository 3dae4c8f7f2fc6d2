// Part of the replacement action_engine.cpp, and for no other file to include. It is here because the swap
// already puts this directory on the host's include path.
//
// MindIO's controller tells its engine nothing about links, and its server keeps only the first handler that
// it is given for each event, which is the controller's. So the handlers are wrapped where the server keeps
// them, in private members. Asking the send function would need no such access, but it answers only by
// sending, it misses a link that is replaced between two calls, and it cannot say how a link ended.
#ifndef RANKCALL_DETAIL_MINDIO_LINKS_HPP
#define RANKCALL_DETAIL_MINDIO_LINKS_HPP

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "acc_tcp_server_default.h"
#include "action_engine.h"
#include "rankcall.h"

namespace ock {
namespace ttp {
namespace {

// An explicit instantiation may name a private member, and passes it on through the friend that it defines.
// A host that renames one of these members, or changes its type, fails to compile.
#define RANKCALL_SERVER_MEMBER(Accessor, member, ...)                                                        \
    using Accessor##Type = __VA_ARGS__;                                                                      \
    Accessor##Type &Accessor(AccTcpServerDefault &);                                                         \
    template <Accessor##Type AccTcpServerDefault::*pointer>                                                  \
    struct Accessor##Definition {                                                                            \
        friend Accessor##Type &Accessor(AccTcpServerDefault &server) { return server.*pointer; }             \
    };                                                                                                       \
    template struct Accessor##Definition<&AccTcpServerDefault::member>

RANKCALL_SERVER_MEMBER(NewLinkHandlerOf, newLinkHandle_, AccNewLinkHandler);
RANKCALL_SERVER_MEMBER(BrokenLinkHandlerOf, linkBrokenHandle_, AccLinkBrokenHandler);
RANKCALL_SERVER_MEMBER(RequestHandlersOf, newRequestHandle_, AccNewReqHandler[UNO_48]);
RANKCALL_SERVER_MEMBER(TlsOptionOf, tlsOption_, AccTlsOption);

// Reads from a link's socket, which is still open when the link is reported broken, how the link ended.
class EndedLink : AccTcpLinkComplex {
public:
    // Returns a RANKCALL_EXIT_ value. When a process exits, its kernel closes its links in order, or resets
    // one on which a message lay unread. A network only resets.
    //
    // With TLS, a live processor dials again and delivers its reply however its link ended: within a few
    // seconds after a proxy has closed it, and when its callback returns after a reset. Without TLS that
    // reply is lost with MindIO's own engine too, so a verdict can be bolder and still never be the worse
    // one.
    static int32_t EvidenceOfExit(const AccTcpLinkComplex &link, bool tls) {
        const int socket = link.*&EndedLink::fd_;
        tcp_info info{};
        int error = 0;
        socklen_t infoSize = sizeof info, errorSize = sizeof error;
        if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &infoSize) != 0 ||
            getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &errorSize) != 0) {
            return RANKCALL_EXIT_UNKNOWN;
        }
        // EPIPE is a reset that answers what was written after the close, such as a TLS alert.
        if (info.tcpi_state == TCP_CLOSE_WAIT || error == EPIPE) {
            return tls ? RANKCALL_EXIT_LIKELY : RANKCALL_EXIT_CERTAIN;
        }
        // Both count milliseconds into the past. A rank that has sent a heartbeat since the last message to
        // it was running, so it has read that message, and its exit would not have reset the link.
        const bool heardSinceLastMessage = info.tcpi_last_data_recv < info.tcpi_last_data_sent;
        return tls || heardSinceLastMessage ? RANKCALL_EXIT_UNKNOWN : RANKCALL_EXIT_LIKELY;
    }
};

// Is told of each rank's links in the order in which they change, on the server's threads.
struct LinkObserver {
    virtual ~LinkObserver() = default;
    virtual void LinkDown(int32_t rank, int32_t exit) = 0;
    virtual void LinkUp(int32_t rank) = 0;
    // A new process has taken the place of one whose link has ended.
    virtual void Restarted(int32_t rank) = 0;
};

// Turns the server's events, which are about links, into events about ranks.
class LinkWatcher {
public:
    // Wraps the handlers of a server that has not started, unless they are wrapped already. Returns false if
    // the server is not of the host's own class or has no link handlers.
    static bool Attach(AccTcpServer &anyServer, std::shared_ptr<LinkObserver> observer) {
        auto *const server = dynamic_cast<AccTcpServerDefault *>(&anyServer);
        if (server == nullptr || !NewLinkHandlerOf(*server) || !BrokenLinkHandlerOf(*server)) {
            return false;
        }
        AccNewLinkHandler &onNewLink = NewLinkHandlerOf(*server);
        if (onNewLink.target<NewLinkHandler>() != nullptr) {
            return true;
        }
        const auto watcher = std::make_shared<LinkWatcher>(std::move(observer));
        onNewLink = NewLinkHandler{watcher, onNewLink};

        AccLinkBrokenHandler &onBrokenLink = BrokenLinkHandlerOf(*server);
        onBrokenLink = [watcher, server, hostHandler = onBrokenLink](const AccTcpLinkComplexPtr &link) {
            const int32_t exit = EndedLink::EvidenceOfExit(*link.Get(), TlsOptionOf(*server).enableTls);
            const int32_t result = hostHandler(link);
            watcher->Remove(link->Id(), exit);
            return result;
        };

        if (AccNewReqHandler &onRegister = RequestHandlersOf(*server)[TTP_MSG_OP_REGISTER]) {
            onRegister = [watcher, hostHandler = onRegister](const AccTcpRequestContext &request) {
                watcher->Register(request);
                return hostHandler(request);
            };
        }
        return true;
    }

    explicit LinkWatcher(std::shared_ptr<LinkObserver> observer) : observer_(std::move(observer)) {}

private:
    struct NewLinkHandler {
        std::shared_ptr<LinkWatcher> watcher;
        AccNewLinkHandler hostHandler;

        int operator()(const AccConnReq &request, const AccTcpLinkComplexPtr &link) const {
            const int result = hostHandler(request, link);
            if (result == TTP_OK) {
                watcher->Add(static_cast<int32_t>(request.rankId), link);
            }
            return result;
        }
    };

    struct Rank {
        // A rank has two links while a spare process waits to take its place in a hot switch.
        std::vector<AccTcpLinkComplexPtr> links;
        bool registered = false;
        bool relinked = false; // It has been without a link since it last registered.
    };

    void Add(int32_t number, const AccTcpLinkComplexPtr &link) {
        const std::lock_guard<std::mutex> lock(lock_);
        Rank &rank = ranks_[number];
        DropEndedLinks(rank);
        rank.links.push_back(link);
        rankOfLink_[link->Id()] = number;
        rank.relinked = rank.links.size() == 1;
        if (rank.relinked) {
            observer_->LinkUp(number);
        }
    }

    void Remove(uint32_t linkId, int32_t exit) {
        const std::lock_guard<std::mutex> lock(lock_);
        const auto found = rankOfLink_.find(linkId);
        if (found == rankOfLink_.end()) {
            return;
        }
        const int32_t number = found->second;
        Rank &rank = ranks_[number];
        DropEndedLinks(rank);
        if (rank.links.empty()) {
            observer_->LinkDown(number, exit);
        }
    }

    // A processor registers when it starts, and not when it dials again.
    void Register(const AccTcpRequestContext &request) {
        RegisterMsg message;
        if (request.DataLen() != sizeof message) {
            return;
        }
        memcpy(&message, request.DataPtr(), sizeof message);
        const std::lock_guard<std::mutex> lock(lock_);
        const auto found = ranks_.find(message.rank);
        if (found == ranks_.end()) {
            return;
        }
        Rank &rank = found->second;
        if (rank.registered && rank.relinked) {
            observer_->Restarted(message.rank);
        }
        rank.registered = true;
        rank.relinked = false;
    }

    // The controller closes a link that a new one replaces, and the server reports no end for it.
    void DropEndedLinks(Rank &rank) {
        const auto ended = std::partition(rank.links.begin(), rank.links.end(),
                                          [](const auto &link) { return link->Established(); });
        std::for_each(ended, rank.links.end(), [this](const auto &link) { rankOfLink_.erase(link->Id()); });
        rank.links.erase(ended, rank.links.end());
    }

    const std::shared_ptr<LinkObserver> observer_;

    std::mutex lock_; // Guards what follows, and is held while the observer is told.
    std::unordered_map<int32_t, Rank> ranks_;
    std::unordered_map<uint32_t, int32_t> rankOfLink_;
};

} // namespace
} // namespace ttp
} // namespace ock

#endif
