// The fake host's controller. It calls all five members, for an action on two ranks of which one fails.
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "dead_rank.h"
#include "fake_host.h"
#include "memory_server.h"

using namespace ock::ttp;

namespace {

constexpr uint16_t SN = 40000;

// The reply is just the rank, so that it counts only if the parser was registered.
void Answer(harness::MemoryServer &server, int16_t type, int32_t rank, const AccDataBufferPtr &context) {
    server.onSent[type](MSG_SENT, AccMsgHeader(type, 0, 0), context);
    const AccMsgHeader header(TTP_MSG_OP_PAUSE_REPLY, sizeof rank, 0);
    server.onRequest[header.type](
        AccTcpRequestContext(header, AccDataBuffer::Create(&rank, sizeof rank), nullptr));
}

void RunController() {
    const auto server = MakeRef<harness::MemoryServer>();
    const auto engine = MakeRef<ActionEngine>();
    // Before Initialize, because the engine must be chosen at whichever member comes first.
    engine->ReplyRegister(TTP_MSG_OP_PAUSE_REPLY, [](const AccTcpRequestContext &) {
        std::puts("reply hook");
        return TTP_OK;
    });
    const auto send = [&](int16_t type, const auto &, auto &ranks, const auto &contexts) {
        for (size_t i = 0; i < ranks.size(); i++) {
            Answer(*server.Get(), type, ranks[i], contexts[i]);
        }
        return TTP_OK;
    };
    std::printf("initialized %d\n", engine->Initialize(server.Get(), send, 2));
    engine->ReplyParseRegister(TTP_MSG_OP_PAUSE_REPLY, [](const auto &request, TTPReplyMsg &reply) {
        const int32_t rank = *static_cast<const int32_t *>(request.DataPtr());
        reply = {rank == 0 ? TTP_OK : TTP_ERROR, SN, rank};
        return TTP_OK;
    });
    engine->RankStatusRegister([](const std::vector<int32_t> &) {
        std::puts("status hook");
        return TTP_OK;
    });
    std::vector<ActionInfo> groups = {{TTP_MSG_OP_PAUSE, AccDataBuffer::Create(1), {0, 1}}};
    std::printf("processed %d\n", engine->Process(ACTION_OP_PAUSE, groups, true, SN, 3));
}

} // namespace

int fake_host_run() {
    OutLogger::Instance()->SetExternalLogFunction(
        [](int, const char *line) { std::printf("log %s\n", line); });
    if (std::getenv("FAKE_HOST_LOSES_A_RANK") != nullptr) {
        harness::RepairWhileTheLastRankDies();
        return 0;
    }
    std::thread other(RunController);
    RunController();
    other.join();
    return 0;
}
