#include "wire.h"

#include <algorithm>
#include <cstring>

namespace parity {
namespace {

constexpr int32_t kNoHandler = -1;

// The host's layouts with their padding spelt out, so that it is zero.
struct ReplyBytes {
    int32_t status;
    uint16_t sn;
    uint16_t padding;
    int32_t rank;
};

struct ContextBytes {
    int32_t rank;
    uint16_t sn;
    uint16_t padding;
};

static_assert(sizeof(ReplyBytes) == sizeof(ock::ttp::TTPReplyMsg));
static_assert(sizeof(ContextBytes) == sizeof(ock::ttp::CallbackCtx));

// Cuts the bytes to `length` or pads them with zeros.
template <typename Bytes>
AccDataBufferPtr Encode(const Bytes &bytes, std::optional<int32_t> length) {
    if (length == Message::kNullBuffer) {
        return nullptr;
    }
    const size_t size = length.value_or(sizeof bytes);
    AccDataBufferPtr buffer = AccDataBuffer::Create(static_cast<uint32_t>(size));
    std::memset(buffer->DataPtrVoid(), 0, size);
    std::memcpy(buffer->DataPtrVoid(), &bytes, std::min(size, sizeof bytes));
    return buffer;
}

template <typename Layout>
Layout Decode(const void *bytes, size_t size) {
    Layout value{};
    if (bytes != nullptr) {
        std::memcpy(&value, bytes, std::min(size, sizeof value));
    }
    return value;
}

int32_t DeliverCallback(const harness::MemoryServer &server, const Message &message,
                        const Outgoing &outgoing) {
    const int16_t type = message.type.value_or(outgoing.type);
    if (!server.IsType(type) || !server.onSent[type]) {
        return kNoHandler;
    }
    AccDataBufferPtr context = outgoing.context;
    if (message.rank || message.sn || message.length) {
        context =
            Encode(ContextBytes{message.rank.value_or(outgoing.rank), message.sn.value_or(outgoing.sn), 0},
                   message.length);
    }
    return server.onSent[type](static_cast<AccMsgSentResult>(message.value), AccMsgHeader(type, 0, 0),
                               context);
}

int32_t DeliverReply(const harness::MemoryServer &server, const Message &message, const Outgoing &outgoing) {
    const int16_t type = message.type.value_or(outgoing.type + 1);
    if (!server.IsType(type) || !server.onRequest[type]) {
        return kNoHandler;
    }
    const AccDataBufferPtr body = Encode(
        ReplyBytes{message.value, message.sn.value_or(outgoing.sn), 0, message.rank.value_or(outgoing.rank)},
        message.length);
    const AccMsgHeader header(type, body == nullptr ? 0 : body->DataLen(), 0);
    return server.onRequest[type](AccTcpRequestContext(header, body, nullptr));
}

} // namespace

int32_t Deliver(const harness::MemoryServer &server, const Message &message, const Outgoing &outgoing) {
    return message.kind == Message::kCallback ? DeliverCallback(server, message, outgoing)
                                              : DeliverReply(server, message, outgoing);
}

ock::ttp::TTPReplyMsg DecodeReply(const AccTcpRequestContext &request) {
    return Decode<ock::ttp::TTPReplyMsg>(request.DataPtr(), request.DataLen());
}

ock::ttp::CallbackCtx DecodeContext(const AccDataBufferPtr &context) {
    if (context == nullptr) {
        return {};
    }
    return Decode<ock::ttp::CallbackCtx>(context->DataPtrVoid(), context->DataLen());
}

} // namespace parity
