// A host that links the replacement class.
#include <dlfcn.h>

#include <fstream>

#include "memory_server.h"
#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

using namespace ock::ttp;

// Its one rank is sent to, and never calls back.
struct Controller {
    TResult Initialize() {
        const auto send = [this](auto &&...) {
            sent = true;
            return TTP_OK;
        };
        return engine->Initialize(server.Get(), send, 1);
    }

    TResult Act(std::vector<int32_t> ranks) {
        std::vector<ActionInfo> groups = {{TTP_MSG_OP_PAUSE, AccDataBuffer::Create(4), ranks}};
        return engine->Process(ACTION_OP_PAUSE, groups, true, 1);
    }

    std::atomic<bool> sent{false};
    Ref<harness::MemoryServer> server = MakeRef<harness::MemoryServer>();
    ActionEnginePtr engine = MakeRef<ActionEngine>();
};

void NoGoUntilInitialize() {
    const size_t threads = ThreadIds().size();
    {
        Controller unused;
        unused.engine->ReplyRegister(TTP_MSG_OP_PAUSE_REPLY, [](auto &) { return TTP_OK; });
        unused.engine->ReplyParseRegister(TTP_MSG_OP_PAUSE_REPLY, [](auto &, auto &) { return TTP_OK; });
        unused.engine->RankStatusRegister([](auto &) { return TTP_OK; });
        CHECK(unused.Act({0}) == TTP_ERROR);
    }
    CHECK(!IsLoaded(RANKCALL_SONAME) && ThreadIds().size() == threads);
    CHECK(Controller().Initialize() == TTP_OK);
    CHECK(IsLoaded(RANKCALL_SONAME) && ThreadIds().size() > threads);
}

// Destroying an engine waits for its action, whose thread a child does not have.
void DestroyedAsChildExits() {
    static Controller controller;
    CHECK(controller.Initialize() == TTP_OK);
    std::thread action([] { CHECK(controller.Act({0}) == TTP_ERROR); });
    while (!controller.sent) {
        SleepMs(1);
    }
    Load();
    LoopbackEngine loopback(5000);
    const Repeater busy([&] { loopback.ActAndFormatReport(); });
    for (int child = 0; child < 20; child++) {
        CHECK(InChild([] {}) == 0);
    }
    controller.engine = nullptr;
    action.join();
}

// The loader knows a library by its name and inode, so each copy needs a file that stays open.
bool LoadAnotherFiller() {
    FILE *copy = tmpfile();
    CHECK(copy != nullptr);
    const std::string path = "/proc/self/fd/" + std::to_string(fileno(copy));
    std::ofstream(path) << std::ifstream(TLS_FILLER).rdbuf();
    return dlopen(path.c_str(), RTLD_NOW) != nullptr;
}

void StaticTlsExhausted() {
    while (LoadAnotherFiller()) {
    }
    CHECK(strstr(dlerror(), "static TLS") != nullptr);

    static std::string log;
    OutLogger::Instance()->SetExternalLogFunction([](int, const char *line) { log += line; });
    Controller controller;
    CHECK(controller.Initialize() == TTP_ERROR);
    CHECK(log.find("static TLS") != std::string::npos);
    CHECK(controller.Act({0}) == TTP_ERROR);
    CHECK(!IsLoaded(RANKCALL_SONAME));
}

} // namespace

const Case CASES[] = {
    {"never_initialised", NoGoUntilInitialize},
    {"destroyed_in_child", DestroyedAsChildExits},
    {"static_tls", StaticTlsExhausted},
    {},
};

} // namespace guest
