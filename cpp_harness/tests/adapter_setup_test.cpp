// How the replacement class finds the library and its policy, and what it tells the host's log.
#include <dlfcn.h>

#include "adapter_fixture.h"
#include "rankcall.h"

using namespace adapter_test;
namespace mindio = rankcall::mindio;

namespace {

bool LibraryIsLoaded() {
    return dlopen(RANKCALL_SONAME, RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

void CheckInitializeFails(Host &host, const std::vector<std::string> &causes) {
    CHECK_EQ(host.Initialize(4), TTP_ERROR);
    const std::string errors = Host::TakeErrors();
    for (const std::string &cause : causes) {
        CHECK_CONTAINS(errors, cause);
    }
    CHECK(!host.server->onSent[kRequest] && !host.server->onRequest[kReply]);
    CHECK_EQ(host.Process({{0}}), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "not initialised");
}

} // namespace

TEST(the_library_is_not_loaded_before_initialize) {
    Host host;
    host.engine->ReplyRegister(kReply, [](const AccTcpRequestContext &) { return TTP_OK; });
    host.engine->RankStatusRegister([](const Ranks &) { return TTP_OK; });
    CHECK_EQ(host.Process({{0}}), TTP_ERROR);
    CHECK(!LibraryIsLoaded());
    CHECK_EQ(host.Initialize(1), TTP_OK);
    CHECK(LibraryIsLoaded());
}

TEST(without_the_variable_the_library_is_found_by_its_soname) {
    if (check::kSanitized) {
        check::Skip("the sanitizer's dlopen ignores the program's rpath");
    }
    unsetenv("RANKCALL_LIBRARY");
    Host host;
    CHECK_EQ(host.Initialize(1), TTP_OK);
    CHECK_EQ(host.Process({{0}}), TTP_OK);
}

TEST(a_missing_or_wrong_library_fails_initialize) {
    const char *variable = getenv("RANKCALL_LIBRARY");
    const std::string real = variable != nullptr ? variable : "";
    Host host;
    setenv("RANKCALL_LIBRARY", "/nonexistent/librankcall.so", 1);
    CheckInitializeFails(host, {"RANKCALL_LIBRARY", "/nonexistent/librankcall.so"});
    setenv("RANKCALL_LIBRARY", "libm.so.6", 1);
    CheckInitializeFails(host, {"RANKCALL_LIBRARY", "undefined symbol: rankcall_"});

    setenv("RANKCALL_LIBRARY", real.c_str(), 1);
    CHECK_EQ(host.Initialize(4), TTP_OK);
    CHECK_EQ(host.Process({{0}}), TTP_OK);
}

TEST(a_bad_policy_fails_initialize) {
    Host host;
    setenv("RANKCALL_POLICY", "reckless", 1);
    CheckInitializeFails(host, {"RANKCALL_POLICY", "reckless", "fail_fast"});

    setenv("RANKCALL_POLICY", "fail_fast", 1);
    CHECK_EQ(host.Initialize(4), TTP_OK);
    host.send = [&](Ranks &, const Contexts &contexts) {
        host.Answer(contexts[0], 3);
        return TTP_OK;
    };
    CHECK_EQ(host.Process({{0, 1}}), TTP_ERROR);
    CHECK_EQ(host.Report(), "failed 0 (status 3), pending 1");
}

TEST(a_bad_link_grace_fails_initialize) {
    Host host;
    setenv("RANKCALL_LINK_GRACE", "1,5", 1);
    CheckInitializeFails(host, {"RANKCALL_LINK_GRACE", "1,5", "500ms"});
}

TEST(other_refusals_are_logged_with_their_cause) {
    Host host;
    const auto send = [](auto &&...) { return TTP_OK; };
    CHECK_EQ(host.engine->Initialize(nullptr, send, 4), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "server");
    CHECK_EQ(host.Initialize(RANKCALL_MAX_WORLD + 1), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "1048576");
    CHECK_EQ(host.Initialize(4), TTP_OK);
    CHECK_EQ(host.Process({{0, 9}}), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "rank 9");
}

TEST(a_failed_action_logs_its_ranks_and_their_states) {
    Host host;
    CHECK_EQ(host.Initialize(8), TTP_OK);
    CHECK_EQ(host.Process({{0, 1}}), TTP_OK);
    CHECK_EQ(Host::TakeErrors(), "");

    host.send = [&](Ranks &, const Contexts &contexts) {
        for (int32_t rank = 0; rank < 7; rank++) {
            host.Answer(contexts[rank], rank == 6 ? 3 : 0);
        }
        CHECK(mindio::DeclareLost(host.engine.Get(), 7));
        return TTP_OK;
    };
    CHECK_EQ(host.Process({{0, 1, 2, 3, 4, 5, 6, 7}}), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "ok 0-5, failed 6 (status 3), lost 7");
}

TEST(the_additions_refuse_an_unknown_engine_or_rank) {
    Host ready, unready;
    CHECK_EQ(ready.Initialize(4), TTP_OK);
    for (ActionEngine *engine : {static_cast<ActionEngine *>(nullptr), unready.engine.Get()}) {
        CHECK(!mindio::LinkGone(engine, 0) && !mindio::DeclareLost(engine, 0) &&
              !mindio::DeclareBack(engine, 0));
        CHECK(!mindio::Cancel(engine));
        CHECK_EQ(mindio::Report(engine), "");
    }
    ActionEngine *engine = ready.engine.Get();
    for (const int32_t rank : {-1, 4}) {
        CHECK(!mindio::LinkGone(engine, rank) && !mindio::DeclareLost(engine, rank) &&
              !mindio::DeclareBack(engine, rank));
    }
    CHECK(!mindio::Cancel(engine));
    CHECK_EQ(ready.Report(), "");
}
