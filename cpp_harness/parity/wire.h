// The bytes of replies and callback contexts, and their way into the server's handlers.
#ifndef RANKCALL_HARNESS_PARITY_WIRE_H
#define RANKCALL_HARNESS_PARITY_WIRE_H

#include <cstdint>

#include "../support/memory_server.h"
#include "scenario.h"

namespace parity {

// The message to one rank that an event answers, and takes its defaults from.
struct Outgoing {
    int16_t type = 0;
    int32_t rank = 0;
    uint16_t sn = 0;
    AccDataBufferPtr context;
};

// Returns what the handler returned, or -1 if the type has none.
int32_t Deliver(const harness::MemoryServer &server, const Message &message, const Outgoing &outgoing);

// Missing bytes read as zero.
ock::ttp::TTPReplyMsg DecodeReply(const AccTcpRequestContext &request);
ock::ttp::CallbackCtx DecodeContext(const AccDataBufferPtr &context);

} // namespace parity

#endif
