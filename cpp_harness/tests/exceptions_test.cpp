// An exception from the caller's code unwinds to the caller of the library, and the engine stays usable.
#include "abi_fixture.h"

using namespace abi_test;

namespace {

struct Thrown {};

template <typename Work>
bool Throws(Work work) {
    try {
        work();
    } catch (const Thrown &) {
        return true;
    }
    return false;
}

// Destroying would wait for ever, or be refused, if the call that threw still counted as running.
void CheckUsable(Engine &engine) {
    engine.AnswerWith({0, 0});
    CHECK_EQ(engine.Process(Action({0, 1}, kSn + 1)).report.Text(), "ok 0-1");
    CHECK_OK(engine.Initialize(2, error));
    CHECK_OK(rankcall_engine_destroy(engine, error));
}

} // namespace

TEST(the_send_function_may_throw) {
    for (const int32_t policy : kPolicies) {
        Engine engine(2);
        engine.send = [&](const rankcall_offer &) -> int32_t {
            engine.Callback(0);
            throw Thrown();
        };
        Action action({0, 1});
        action.policy = policy;
        CHECK(Throws([&] { engine.Process(action); }));
        CHECK_REFUSED(STATE, "no action", rankcall_engine_cancel(engine, error));
        CheckUsable(engine);
    }
}

TEST(an_action_that_threw_is_not_reported_as_running) {
    Engine engine(2);
    engine.send = [](const rankcall_offer &) -> int32_t { throw Thrown(); };
    CHECK(Throws([&] { engine.Process(Action({0, 1})); }));
    const int32_t result = engine.Peek().Summary().result;
    CHECK(result == RANKCALL_RESULT_FAILED || result == RANKCALL_RESULT_CANCELLED);
}

TEST(a_reply_counts_even_if_its_hook_throws) {
    Engine engine(2);
    bool throwing = true;
    engine.OnReply([&](const rankcall_message &) {
        if (throwing) {
            throw Thrown();
        }
    });
    const Action action({0});
    auto running = engine.StartUnanswered(action);
    CHECK(Throws([&] { engine.Reply(0); }));
    CHECK_EQ(Await(running).report.Text(), "ok 0");

    // From inside the send function it unwinds through the library twice.
    engine.AnswerWith({0, 0});
    CHECK(Throws([&] { engine.Process(Action({0, 1})); }));
    throwing = false;
    CheckUsable(engine);
}

TEST(a_reply_does_not_count_if_its_parser_throws) {
    Engine engine(2);
    const rankcall_parser parser = [](void *, const rankcall_message *, rankcall_reply *reply) {
        reply->rank = reply->status = 0;
        reply->sn = kSn;
        throw Thrown();
    };
    CHECK_OK(rankcall_engine_register_parser(engine, 0, parser, nullptr, error));
    const Action action({0});
    auto running = engine.StartUnanswered(action);
    CHECK(Throws([&] { rankcall_engine_handle_reply(engine, 0, nullptr, 0, nullptr, nullptr); }));
    CHECK_EQ(engine.Peek().Text(), "pending 0");
    CHECK_OK(engine.Reply(0, 0, kSn, error));
    CHECK_EQ(Await(running).code, RANKCALL_OK);
    CheckUsable(engine);
}

TEST(the_status_hook_may_throw) {
    Engine engine(2);
    engine.AnswerWith({1});
    engine.onStatus = [] { throw Thrown(); };
    CHECK(Throws([&] { engine.Process(Action({0})); }));
    CheckUsable(engine);
}

TEST(the_log_sink_may_throw) {
    auto config = Blank<rankcall_engine_config>();
    config.log_level = RANKCALL_LOG_ERROR;
    config.log_sink = [](void *, int32_t, const char *) { throw Thrown(); };
    Engine engine(2, &config);
    engine.AnswerWith({1});
    CHECK(Throws([&] { engine.Process(Action({0})); }));
    CheckUsable(engine);
}
