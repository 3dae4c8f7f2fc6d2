// Running actions through the ABI: offers, cancelling, limits, lost ranks, policies and many engines.
#include <signal.h>

#include <cstdlib>
#include <cstring>

#include "abi_fixture.h"

using namespace abi_test;

TEST(an_offer_carries_its_group) {
    Engine engine(4);
    Action action({3, 1});
    int tag = 0;
    action.group.body = "body";
    action.group.body_size = 4;
    action.group.tag = &tag;
    action.no_reply = 1;
    engine.send = [&](const rankcall_offer &offer) {
        CHECK_EQ(offer.struct_size, sizeof offer);
        CHECK(offer.op == kOp && offer.sn == kSn && offer.type == kRequest && offer.refusals == 0);
        CHECK(offer.tag == &tag);
        CHECK_EQ(std::string(static_cast<const char *>(offer.body), offer.body_size), "body");
        CHECK_EQ(Ranks(offer.ranks, offer.ranks + offer.count), Ranks{3, 1});
        for (size_t i = 0; i < offer.count; i++) {
            CHECK(offer.contexts[i].rank == offer.ranks[i] && offer.contexts[i].sn == kSn);
            alignas(8) char shifted[1 + sizeof(rankcall_context)];
            std::memcpy(shifted + 1, &offer.contexts[i], sizeof(rankcall_context));
            CHECK_OK(rankcall_engine_handle_callback(engine, RANKCALL_SENT, shifted + 1, 8, error));
            offer.ranks[i] = RANKCALL_TAKEN;
        }
        return 0;
    };
    CHECK_EQ(engine.Process(action).report.Text(), "ok 1,3");
    CHECK_EQ(action.ranks, Ranks{3, 1});
}

TEST(host_code_runs_on_the_callers_thread_with_its_signal_mask) {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR1);
    CHECK_EQ(pthread_sigmask(SIG_SETMASK, &mask, nullptr), 0);

    int checks = 0;
    const auto checkThread = [&, caller = std::this_thread::get_id()] {
        sigset_t now;
        pthread_sigmask(SIG_SETMASK, nullptr, &now);
        CHECK(std::this_thread::get_id() == caller);
        CHECK(sigismember(&now, SIGUSR1) && !sigismember(&now, SIGUSR2) && !sigismember(&now, SIGTERM));
        checks++;
    };
    Engine engine(1);
    engine.send = [&](const rankcall_offer &) {
        checkThread();
        engine.Callback(0);
        return engine.Reply(0, 1);
    };
    engine.OnReply([&](const rankcall_message &) { checkThread(); });
    engine.onStatus = checkThread;
    engine.Process(Action({0}));
    checkThread();
    CHECK_EQ(checks, 4);
}

TEST(cancel_ends_the_running_action_and_no_later_one) {
    for (const int32_t policy : kPolicies) {
        Engine engine(4);
        Action action({0, 1});
        action.policy = policy;
        auto running = engine.StartUnanswered(action);
        CHECK_OK(engine.Reply(0, 0, kSn, error));
        CHECK_OK(rankcall_engine_cancel(engine, error));

        const Outcome outcome = Await(running);
        CHECK_EQ(outcome.code, RANKCALL_ERR_CANCELLED);
        CHECK_CONTAINS(outcome.message, "cancelled");
        CHECK_EQ(outcome.report.Summary().result, RANKCALL_RESULT_CANCELLED);
        CHECK_EQ(outcome.report.Text(), "ok 0, pending 1");
        CHECK_EQ(engine.blamed.size(), 1u);
        CHECK_EQ(engine.blamed[0], Ranks{});

        CHECK_REFUSED(STATE, "no action", rankcall_engine_cancel(engine, error));
        engine.AnswerWith({0, 0});
        CHECK_EQ(engine.Process(action).code, RANKCALL_OK);
    }
}

TEST(cancel_from_the_send_function_stops_later_groups) {
    Engine engine(4);
    Action action({0});
    const Action later({1, 2});
    const rankcall_group groups[] = {action.group, later.group};
    action.groups = groups;
    action.group_count = 2;
    engine.send = [&](const rankcall_offer &) { return rankcall_engine_cancel(engine, nullptr); };
    const Outcome outcome = engine.Process(action);
    CHECK_EQ(outcome.code, RANKCALL_ERR_CANCELLED);
    CHECK_EQ(outcome.report.Text(), "not_sent 1-2, pending 0");
}

TEST(a_cancelled_action_waits_for_its_reply_hooks) {
    Engine engine(2);
    Gate entered, released;
    engine.OnReply([&](const rankcall_message &) {
        entered.Open();
        released.Wait();
    });
    const Action action({0, 1});
    auto running = engine.StartUnanswered(action);
    auto replying = InBackground([&] { return engine.Reply(0); });
    entered.Wait();
    CHECK_OK(rankcall_engine_cancel(engine, error));
    CHECK(StillBlocked(running));
    released.Open();
    CHECK_EQ(Await(running).report.Text(), "ok 0, pending 1");
}

TEST(a_call_may_set_its_own_limit) {
    for (const int32_t policy : kPolicies) {
        Engine engine(3);
        engine.AnswerWith({0, Engine::kNoAnswer, 0});
        Action action({0, 1, 2});
        action.policy = policy;
        action.limit_ms = 40;
        action.retries = 2;
        const Outcome outcome = engine.Process(action);
        CHECK_EQ(outcome.code, RANKCALL_ERR_FAILED);
        CHECK_CONTAINS(outcome.message, "silent 1");
        CHECK_EQ(engine.blamed.at(0), Ranks{1});
        CHECK_EQ(outcome.report.Rank(0).sends, 1u);
        CHECK_EQ(outcome.report.Rank(1).sends, 3u);

        const rankcall_summary summary = outcome.report.Summary();
        const std::chrono::nanoseconds elapsed(summary.elapsed_ns);
        CHECK_EQ(summary.limit_ms, 40);
        CHECK(elapsed >= std::chrono::milliseconds(3 * 40) && elapsed < kWaitLimit);
        CHECK_EQ(engine.Process(Action({0})).report.Summary().limit_ms, 180000);
    }
}

TEST(the_time_limit_variable_is_read_on_initialising) {
    Engine engine(1);
    setenv("TTP_NORMAL_ACTION_TIME_LIMIT", "45", 1);
    CHECK_EQ(engine.Process(Action({0})).report.Summary().limit_ms, 180000);
    CHECK_OK(engine.Initialize(1, error));
    CHECK_EQ(engine.Process(Action({0})).report.Summary().limit_ms, 45000);
}

TEST(a_lost_rank_is_left_out_until_it_is_back) {
    for (const int32_t policy : kPolicies) {
        Engine engine(2);
        Action action({0, 1});
        action.policy = policy;
        auto running = engine.StartUnanswered(action);
        CHECK_OK(engine.Reply(0, 0, kSn, error));
        CHECK_OK(rankcall_engine_declare_lost(engine, 1, error));
        CHECK_EQ(Await(running).report.Text(), "ok 0, lost 1");
        CHECK_EQ(engine.blamed.at(0), Ranks{1});

        engine.AnswerWith({0, 0});
        const rankcall_rank_report leftOut = engine.Process(action).report.Rank(1);
        CHECK_EQ(leftOut.state, RANKCALL_RANK_LOST);
        CHECK_EQ(leftOut.sends, 0u);

        CHECK_OK(rankcall_engine_declare_back(engine, 1, error));
        CHECK_EQ(engine.Process(action).report.Text(), "ok 0-1");
    }
}

TEST(an_action_takes_the_engines_policy_unless_it_names_one) {
    auto config = Blank<rankcall_engine_config>();
    config.policy = RANKCALL_POLICY_FAIL_FAST;
    Engine engine(2, &config);
    engine.AnswerWith({3, Engine::kNoAnswer});
    Action action({0, 1});
    const Report fast = engine.Process(action).report;
    CHECK_EQ(fast.Summary().policy, RANKCALL_POLICY_FAIL_FAST);
    CHECK_EQ(fast.Text(), "failed 0 (status 3), pending 1");

    action.policy = RANKCALL_POLICY_ISOLATE;
    action.limit_ms = 10;
    const Report patient = engine.Process(action).report;
    CHECK_EQ(patient.Summary().policy, RANKCALL_POLICY_ISOLATE);
    CHECK_EQ(patient.Text(), "failed 0 (status 3), silent 1");
}

// All are in an action at once, with the same ranks and sn, and each must hear only its own replies.
TEST(many_engines_run_side_by_side) {
    constexpr int kEngines = 64;
    const Action action({0, 1});
    std::vector<std::unique_ptr<Engine>> engines;
    std::vector<std::future<Outcome>> running;
    for (int index = 0; index < kEngines; index++) {
        engines.push_back(std::make_unique<Engine>(2));
        running.push_back(engines.back()->StartUnanswered(action));
    }
    for (int index = 0; index < kEngines; index++) {
        CHECK_OK(engines[index]->Reply(0, 0, kSn, error));
        CHECK_OK(engines[index]->Reply(1, index + 100, kSn, error));
    }
    for (int index = 0; index < kEngines; index++) {
        CHECK_EQ(Await(running[index]).report.Text(),
                 "ok 0, failed 1 (status " + std::to_string(index + 100) + ")");
    }
}

TEST(engines_may_come_and_go_on_many_threads) {
    std::atomic<int> made{0};
    const Racers racers(8, [&](int index) {
        const Engine engine(index + 2);
        CHECK_EQ(engine.Process(Action(FirstRanks(index + 2))).report.Text(),
                 "ok 0-" + std::to_string(index + 1));
        made++;
    });
    WaitUntil([&] { return made >= 1000; });
}
