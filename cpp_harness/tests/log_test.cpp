// The log reaches the caller's sink, from the level that it asked for, and goes nowhere else.
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "abi_fixture.h"

using namespace abi_test;

namespace {

struct Log {
    explicit Log(int32_t least) {
        config.log_level = least;
        config.log_user = this;
        config.log_sink = [](void *user, int32_t level, const char *line) {
            Log &log = *static_cast<Log *>(user);
            CHECK(std::this_thread::get_id() == log.owner);
            CHECK(std::string(line).find('\n') == std::string::npos);
            log.lines[level] += line;
        };
    }

    rankcall_engine_config config = Blank<rankcall_engine_config>();
    std::thread::id owner = std::this_thread::get_id();
    std::map<int32_t, std::string> lines; // By level.
};

void SucceedFailAndCancel(Engine &engine) {
    CHECK_EQ(engine.Process(Action({0, 1})).code, RANKCALL_OK);
    engine.AnswerWith({0, 3});
    CHECK_EQ(engine.Process(Action({0, 1})).code, RANKCALL_ERR_FAILED);
    engine.send = [&](const rankcall_offer &) { return rankcall_engine_cancel(engine, nullptr); };
    CHECK_EQ(engine.Process(Action({0, 1})).code, RANKCALL_ERR_CANCELLED);
}

} // namespace

TEST(the_sink_gets_each_line_from_its_level_up) {
    const std::pair<int32_t, const char *> expected[] = {
        {RANKCALL_LOG_DEBUG, "succeeded"},
        {RANKCALL_LOG_WARN, "cancelled"},
        {RANKCALL_LOG_ERROR, "ok 0, failed 1 (status 3)"},
    };
    for (int32_t least = RANKCALL_LOG_DEBUG; least <= RANKCALL_LOG_ERROR; least++) {
        Log log(least);
        Engine engine(2, &log.config);
        SucceedFailAndCancel(engine);
        CHECK(log.lines.lower_bound(least) == log.lines.begin());
        for (const auto &line : expected) {
            if (line.first >= least) {
                CHECK_CONTAINS(log.lines[line.first], line.second);
            }
        }
    }
}

TEST(each_engine_has_its_own_sink) {
    Log noisy(RANKCALL_LOG_DEBUG), quiet(RANKCALL_LOG_DEBUG);
    Engine busy(2, &noisy.config);
    const Engine idle(2, &quiet.config);
    SucceedFailAndCancel(busy);
    CHECK(!noisy.lines.empty());
    CHECK(quiet.lines.empty());
}

TEST(a_sink_may_call_the_library) {
    static const Engine *logging = nullptr;
    std::string seen;
    auto config = Blank<rankcall_engine_config>();
    config.log_user = &seen;
    config.log_sink = [](void *user, int32_t, const char *) {
        *static_cast<std::string *>(user) = logging->Peek().Text();
        CHECK_REFUSED(STATE, "its own", rankcall_engine_destroy(*logging, error));
    };
    Engine engine(1, &config);
    logging = &engine;
    engine.AnswerWith({2});
    engine.Process(Action({0}));
    CHECK_EQ(seen, "failed 0 (status 2)");
}

TEST(without_a_sink_nothing_is_printed) {
    std::FILE *capture = std::tmpfile();
    CHECK(capture != nullptr);
    const int realStderr = dup(STDERR_FILENO);
    dup2(fileno(capture), STDOUT_FILENO);
    dup2(fileno(capture), STDERR_FILENO);

    auto config = Blank<rankcall_engine_config>();
    config.log_level = RANKCALL_LOG_DEBUG;
    Engine engine(2, &config);
    SucceedFailAndCancel(engine);
    engine.Reply(99);

    std::fflush(stdout);
    dup2(realStderr, STDERR_FILENO);
    struct stat printed;
    CHECK_EQ(fstat(fileno(capture), &printed), 0);
    CHECK_EQ(printed.st_size, 0);
    std::fclose(capture);
}
