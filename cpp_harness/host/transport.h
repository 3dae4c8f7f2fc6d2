// As much of the host's TCP transport as an engine sees: message headers, links, requests and the server's
// interface.
#ifndef RANKCALL_HARNESS_HOST_TRANSPORT_H
#define RANKCALL_HARNESS_HOST_TRANSPORT_H

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

#include "buffer.h"
#include "ref.h"

namespace ock::acc {

// The number of message types.
constexpr uint32_t UNO_48 = 48;
constexpr int16_t MIN_MSG_TYPE = 0;
constexpr int16_t MAX_MSG_TYPE = UNO_48;

// Has a fixed underlying type, unlike the host's, so that a scenario may pass any int32.
enum AccMsgSentResult : int { MSG_SENT, MSG_TIMEOUT, MSG_LINK_BROKEN, MSG_BUTT };

struct AccMsgHeader {
    AccMsgHeader() = default;
    AccMsgHeader(int16_t messageType, uint32_t length, uint32_t sequence)
        : type(messageType), bodyLen(length), seqNo(sequence) {}

    int16_t type = 0;
    int16_t result = 0;
    uint32_t bodyLen = 0;
    uint32_t seqNo = 0;
    uint32_t crc = 0;
};

struct AccConnReq {
    uint64_t rankId = 0;
};

struct AccTcpServerOptions {};

struct AccTlsOption {
    bool enableTls = false;
};

class AccTcpLinkComplex : public ttp::Referable {
public:
    uint32_t Id() const { return id_; }
    bool Established() const { return established_; }
    // Returns true to the one caller that ends the link.
    bool Break() { return established_.exchange(false); }

protected:
    AccTcpLinkComplex(int fd, uint32_t id) : fd_(fd), id_(id) {}

    std::atomic<bool> established_{true};
    int fd_; // The adapter reads it, so it has the host's name and type.
    const uint32_t id_;
};

using AccTcpLinkComplexPtr = ttp::Ref<AccTcpLinkComplex>;

// A message that has arrived. Its body may be null.
class AccTcpRequestContext {
public:
    AccTcpRequestContext(const AccMsgHeader &header, const AccDataBufferPtr &body,
                         const AccTcpLinkComplexPtr &link)
        : header_(header), body_(body), link_(link) {}

    // The host copies the body too, which nothing on the event path can afford.
    AccTcpRequestContext(const AccTcpRequestContext &) = delete;

    const AccMsgHeader &Header() const { return header_; }
    int16_t MsgType() const { return header_.type; }
    uint32_t SeqNo() const { return header_.seqNo; }
    void *DataPtr() const { return body_ == nullptr ? nullptr : body_->DataPtrVoid(); }
    uint32_t DataLen() const { return body_ == nullptr ? 0 : body_->DataLen(); }

private:
    const AccMsgHeader header_;
    const AccDataBufferPtr body_;
    const AccTcpLinkComplexPtr link_;
};

using AccNewReqHandler = std::function<int32_t(const AccTcpRequestContext &)>;
using AccReqSentHandler =
    std::function<int32_t(AccMsgSentResult, const AccMsgHeader &, const AccDataBufferPtr &context)>;
using AccNewLinkHandler = std::function<int(const AccConnReq &, const AccTcpLinkComplexPtr &)>;
using AccLinkBrokenHandler = std::function<int32_t(const AccTcpLinkComplexPtr &)>;

class AccTcpServer : public ttp::Referable {
public:
    using Ptr = ttp::Ref<AccTcpServer>;

    virtual int32_t Start(const AccTcpServerOptions &, const AccTlsOption &) = 0;
    virtual void Stop() = 0;
    virtual void StopAfterFork() = 0;
    virtual int32_t ConnectToPeerServer(const std::string &ip, uint16_t port, const AccConnReq &,
                                        uint32_t tries, AccTcpLinkComplexPtr &link) = 0;
    virtual void RegisterNewRequestHandler(int16_t type, const AccNewReqHandler &) = 0;
    virtual void RegisterRequestSentHandler(int16_t type, const AccReqSentHandler &) = 0;
    virtual void RegisterLinkBrokenHandler(const AccLinkBrokenHandler &) = 0;
    virtual void RegisterNewLinkHandler(const AccNewLinkHandler &) = 0;
    virtual int32_t LoadDynamicLib(const std::string &path) = 0;
};

using AccTcpServerPtr = AccTcpServer::Ptr;

} // namespace ock::acc

#endif
