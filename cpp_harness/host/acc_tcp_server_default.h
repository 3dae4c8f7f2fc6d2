// The host's own server, as far as it keeps handlers. The members that the adapter reaches are private here
// too, and have the host's names and types. It listens on nothing: a subclass brings the events.
#ifndef RANKCALL_HARNESS_HOST_ACC_TCP_SERVER_DEFAULT_H
#define RANKCALL_HARNESS_HOST_ACC_TCP_SERVER_DEFAULT_H

#include "transport.h"

namespace ock::acc {

class AccTcpServerDefault : public AccTcpServer {
public:
    int32_t Start(const AccTcpServerOptions &, const AccTlsOption &tls) override {
        tlsOption_ = tls;
        return 0;
    }
    void Stop() override {}
    void StopAfterFork() override {}
    int32_t ConnectToPeerServer(const std::string &, uint16_t, const AccConnReq &, uint32_t,
                                AccTcpLinkComplexPtr &) override {
        return -1;
    }
    int32_t LoadDynamicLib(const std::string &) override { return 0; }

    void RegisterNewRequestHandler(int16_t type, const AccNewReqHandler &handler) override {
        KeepFirst(newRequestHandle_[type], handler);
    }
    void RegisterRequestSentHandler(int16_t type, const AccReqSentHandler &handler) override {
        KeepFirst(requestSentHandle_[type], handler);
    }
    void RegisterLinkBrokenHandler(const AccLinkBrokenHandler &handler) override {
        KeepFirst(linkBrokenHandle_, handler);
    }
    void RegisterNewLinkHandler(const AccNewLinkHandler &handler) override {
        KeepFirst(newLinkHandle_, handler);
    }

protected:
    int32_t HandleNewConnection(const AccConnReq &request, const AccTcpLinkComplexPtr &link) {
        return newLinkHandle_(request, link);
    }
    int32_t HandleNewRequest(const AccTcpRequestContext &request) {
        return newRequestHandle_[request.MsgType()](request);
    }
    int32_t HandleRequestSent(AccMsgSentResult result, const AccMsgHeader &header,
                              const AccDataBufferPtr &context) {
        return requestSentHandle_[header.type](result, header, context);
    }
    int32_t HandleLinkBroken(const AccTcpLinkComplexPtr &link) {
        return link->Break() ? linkBrokenHandle_(link) : 0;
    }

private:
    template <typename Handler>
    static void KeepFirst(Handler &kept, const Handler &handler) {
        if (!kept) {
            kept = handler;
        }
    }

    AccNewReqHandler newRequestHandle_[UNO_48]{};
    AccReqSentHandler requestSentHandle_[UNO_48]{};
    AccLinkBrokenHandler linkBrokenHandle_;
    AccNewLinkHandler newLinkHandle_;
    AccTlsOption tlsOption_;
};

} // namespace ock::acc

#endif
