// A server with no sockets: it only keeps the handlers that an engine registers, so that a program can
// deliver events itself. Builds against the stand-in and against the real host.
#ifndef RANKCALL_HARNESS_SUPPORT_MEMORY_SERVER_H
#define RANKCALL_HARNESS_SUPPORT_MEMORY_SERVER_H

#include <string>

#include "action_engine.h"

namespace harness {

struct MemoryServer : AccTcpServer {
    AccNewReqHandler onRequest[UNO_48];
    AccReqSentHandler onSent[UNO_48];

    static bool IsType(int32_t type) { return type >= 0 && type < static_cast<int32_t>(UNO_48); }

    // Like the host's server, it keeps the first handler of a type.
    void RegisterNewRequestHandler(int16_t type, const AccNewReqHandler &handler) override {
        if (IsType(type) && !onRequest[type]) {
            onRequest[type] = handler;
        }
    }

    void RegisterRequestSentHandler(int16_t type, const AccReqSentHandler &handler) override {
        if (IsType(type) && !onSent[type]) {
            onSent[type] = handler;
        }
    }

    int32_t Start(const AccTcpServerOptions &, const AccTlsOption &) override { return 0; }
    void Stop() override {}
    void StopAfterFork() override {}
    int32_t ConnectToPeerServer(const std::string &, uint16_t, const AccConnReq &, uint32_t,
                                AccTcpLinkComplexPtr &) override {
        return -1;
    }
    void RegisterLinkBrokenHandler(const AccLinkBrokenHandler &) override {}
    void RegisterNewLinkHandler(const AccNewLinkHandler &) override {}
    int32_t LoadDynamicLib(const std::string &) override { return 0; }
};

} // namespace harness

#endif
