// Calls that do not fit an engine's state, and what initialising again does to that state.
#include "abi_fixture.h"

using namespace abi_test;

namespace {

void CheckBusy(const Engine &engine) {
    const Action action({3});
    rankcall_report *report = nullptr;
    CHECK_REFUSED(BUSY, "running", rankcall_engine_process(engine, &action, &report, error));
    CHECK(report == nullptr);
    CHECK_REFUSED(BUSY, "running", rankcall_engine_initialize(engine, NeverSend, nullptr, 4, error));
}

} // namespace

TEST(an_engine_that_is_not_initialised_takes_only_hooks) {
    Engine engine(Engine::kNotInitialised);
    const Action action({0});
    rankcall_report *report = nullptr;
    CHECK_REFUSED(STATE, "not initialised", rankcall_engine_process(engine, &action, &report, error));
    CHECK_REFUSED(STATE, "not initialised", engine.Callback(0, kSn, error));
    CHECK_REFUSED(STATE, "not initialised", engine.Reply(0, 0, kSn, error));
    CHECK_REFUSED(STATE, "not initialised", rankcall_engine_declare_lost(engine, 0, error));
    CHECK_REFUSED(STATE, "not initialised", rankcall_engine_declare_back(engine, 0, error));
    CHECK_REFUSED(STATE, "not initialised", rankcall_engine_link_down(engine, 0, 0, error));
    CHECK_REFUSED(STATE, "not initialised", rankcall_engine_link_up(engine, 0, error));
    CHECK_REFUSED(STATE, "no action", rankcall_engine_cancel(engine, error));
    CHECK_REFUSED(STATE, "no action", rankcall_engine_report(engine, &report, error));

    int hookCalls = 0;
    engine.OnReply([&](const rankcall_message &) { hookCalls++; });
    CHECK_OK(engine.Initialize(1, error));
    CHECK_EQ(engine.Process(action).code, RANKCALL_OK);
    CHECK_EQ(hookCalls, 1);
}

TEST(a_type_keeps_its_first_hook_and_parser) {
    Engine engine(1);
    int hookCalls = 0;
    engine.OnReply([&](const rankcall_message &) { hookCalls++; });
    const rankcall_parser alwaysNine = [](void *, const rankcall_message *, rankcall_reply *reply) {
        reply->rank = 0;
        reply->sn = kSn;
        reply->status = 9;
    };
    CHECK_OK(rankcall_engine_register_parser(engine, kReply, alwaysNine, nullptr, error));

    CHECK_REFUSED(STATE, "already has a reply hook",
                  rankcall_engine_register_reply_hook(engine, kReply, NeverHook, nullptr, error));
    CHECK_REFUSED(STATE, "already has a parser",
                  rankcall_engine_register_parser(engine, kReply, NeverParse, nullptr, error));
    CHECK_EQ(engine.Process(Action({0})).report.Text(), "failed 0 (status 9)");
    CHECK_EQ(hookCalls, 1);
}

TEST(the_last_status_hook_wins) {
    Engine engine(1);
    int calls = 0;
    const rankcall_status_hook count = [](void *user, const int32_t *, size_t) {
        ++*static_cast<int *>(user);
    };
    CHECK_OK(rankcall_engine_register_status_hook(engine, count, &calls, error));
    engine.AnswerWith({1});
    CHECK_EQ(engine.Process(Action({0})).code, RANKCALL_ERR_FAILED);
    CHECK_EQ(calls, 1);
    CHECK(engine.blamed.empty());
}

TEST(an_engine_is_busy_to_other_threads_during_an_action) {
    Engine engine(4);
    const Action action({0});
    auto running = engine.StartUnanswered(action);
    CheckBusy(engine);
    CHECK_OK(engine.Reply(0, 0, kSn, error));
    CHECK_EQ(Await(running).report.Text(), "ok 0");
}

TEST(an_engine_is_busy_to_its_send_function_and_hooks) {
    Engine engine(4);
    int checks = 0;
    const auto checkBusy = [&] {
        CheckBusy(engine);
        checks++;
    };
    engine.send = [&](const rankcall_offer &) {
        checkBusy();
        engine.Callback(0);
        return engine.Reply(0, 1);
    };
    engine.OnReply([&](const rankcall_message &) { checkBusy(); });
    engine.onStatus = checkBusy;
    CHECK_EQ(engine.Process(Action({0})).report.Text(), "failed 0 (status 1)");
    CHECK_EQ(checks, 3);
}

TEST(initialising_again_forgets_actions_and_lost_ranks) {
    Engine engine(2);
    CHECK_EQ(engine.Process(Action({0})).code, RANKCALL_OK);
    CHECK_OK(rankcall_engine_declare_lost(engine, 1, error));

    CHECK_OK(engine.Initialize(3, error));
    rankcall_report *report = nullptr;
    CHECK_REFUSED(STATE, "no action", rankcall_engine_report(engine, &report, error));
    CHECK_REFUSED(STALE, "expects", engine.Reply(0, 0, kSn, error));
    CHECK_EQ(engine.Process(Action({0, 1, 2})).report.Text(), "ok 0-2");
}

// The world shrinks and grows under the events, so one that used a freed or smaller table would fault.
TEST(initialising_again_is_safe_while_events_race) {
    constexpr int32_t kLargeWorld = 20000;
    Engine engine(kLargeWorld);
    const Racers racers(4, [&](int index) {
        const int32_t rank = index % 2 == 0 ? 0 : kLargeWorld - 1;
        for (int burst = 0; burst < 50; burst++) {
            for (const rankcall_code code : {engine.Callback(rank), engine.Reply(rank),
                                             rankcall_engine_declare_back(engine, rank, nullptr)}) {
                CHECK(code == RANKCALL_OK || code == RANKCALL_ERR_STALE || code == RANKCALL_ERR_ARGUMENT);
            }
        }
        rankcall_report *report = nullptr;
        const rankcall_code code = rankcall_engine_report(engine, &report, nullptr);
        CHECK(code == RANKCALL_ERR_STATE || Report(report).Summary().rank_count == 2);
    });
    for (int round = 0; round < 100; round++) {
        CHECK_OK(engine.Initialize(round % 2 == 0 ? 2 : kLargeWorld, error));
        CHECK_EQ(engine.Process(Action({0, 1})).report.Text(), "ok 0-1");
    }
}

TEST(initialising_again_is_safe_under_a_running_hook) {
    Engine engine(2);
    Action action({0});
    action.no_reply = 1;
    engine.AnswerWith({});
    CHECK_EQ(engine.Process(action).code, RANKCALL_OK);

    Gate entered, released;
    engine.OnReply([&](const rankcall_message &) {
        entered.Open();
        released.Wait();
    });
    auto late = InBackground([&] { return engine.Reply(0); });
    entered.Wait();
    CHECK_OK(engine.Initialize(2, error));
    const Action next({0});
    auto running = engine.StartUnanswered(next);
    released.Open();
    CHECK_EQ(Await(late), RANKCALL_OK);

    // The same rank and sn, but the reply was to an action that is forgotten.
    CHECK(StillBlocked(running));
    CHECK_OK(engine.Reply(0, 3, kSn, error));
    CHECK_EQ(Await(running).report.Text(), "failed 0 (status 3)");
}
