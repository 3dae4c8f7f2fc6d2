// Destroying an engine ends its action, and nothing that races with that or comes later does harm.
#include <algorithm>

#include "abi_fixture.h"

using namespace abi_test;

TEST(destroy_ends_the_running_action) {
    for (const int32_t policy : kPolicies) {
        Engine engine(4);
        Action action({0, 1, 2});
        action.policy = policy;
        auto running = engine.StartUnanswered(action);
        CHECK_OK(engine.Reply(1, 0, kSn, error));
        CHECK_OK(rankcall_engine_destroy(engine, error));

        const Outcome outcome = Await(running);
        CHECK_EQ(outcome.code, RANKCALL_ERR_CANCELLED);
        CHECK_EQ(outcome.report.Text(), "ok 1, pending 0,2");
        CHECK(engine.blamed.empty());
        CHECK_REFUSED(HANDLE, "destroyed", engine.Callback(0, kSn, error));
        CHECK_REFUSED(HANDLE, "destroyed", engine.Reply(0, 0, kSn, error));
    }
}

TEST(events_may_race_with_destroy) {
    constexpr int32_t kWorld = 64;
    for (int round = 0; round < 30; round++) {
        Engine engine(kWorld);
        Gate destroyed;
        engine.OnReply([&](const rankcall_message &) { CHECK(!destroyed.IsOpen()); });
        Action action(FirstRanks(kWorld));
        action.policy = kPolicies[round % 3];
        auto running = engine.StartUnanswered(action);

        // Nobody answers for the last rank, so only destruction can end the action.
        std::atomic<int32_t> turn{0};
        const Racers racers(4, [&](int) {
            const bool late = destroyed.IsOpen();
            const int32_t rank = turn++ % (kWorld - 1);
            rankcall_report *report = nullptr;
            for (const rankcall_code code : {engine.Callback(rank), engine.Reply(rank),
                                             rankcall_engine_declare_back(engine, rank, nullptr),
                                             rankcall_engine_report(engine, &report, nullptr)}) {
                CHECK(code == RANKCALL_ERR_HANDLE || (code == RANKCALL_OK && !late));
            }
            rankcall_report_destroy(report, nullptr);
        });
        CHECK_OK(rankcall_engine_destroy(engine, error));
        destroyed.Open();
        racers.AwaitWholeLap();
        CHECK_EQ(Await(running).code, RANKCALL_ERR_CANCELLED);
    }
}

TEST(destroy_may_race_with_the_start_of_an_action) {
    for (int round = 0; round < 200; round++) {
        Engine engine(1);
        engine.send = [](const rankcall_offer &) { return 0; };
        const Action action({0});
        Gate starting;
        auto running = InBackground([&] {
            starting.Open();
            return rankcall_engine_process(engine, &action, nullptr, nullptr);
        });
        while (!starting.IsOpen()) {
            std::this_thread::yield();
        }
        CHECK_OK(rankcall_engine_destroy(engine, error));
        const rankcall_code code = Await(running);
        CHECK(code == RANKCALL_ERR_CANCELLED || code == RANKCALL_ERR_HANDLE);
    }
}

TEST(of_two_racing_destroys_one_wins) {
    for (int round = 0; round < 100; round++) {
        const Engine engine(1);
        const auto destroy = [&] { return rankcall_engine_destroy(engine, nullptr); };
        auto first = InBackground(destroy), second = InBackground(destroy);
        const auto codes = std::minmax({Await(first), Await(second)});
        CHECK_EQ(codes.first, RANKCALL_OK);
        CHECK_EQ(codes.second, RANKCALL_ERR_HANDLE);
    }
}

TEST(destroy_waits_for_a_running_hook) {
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

    auto destroying = InBackground([&] { return rankcall_engine_destroy(engine, nullptr); });
    WaitUntil([&] { return engine.Callback(1) == RANKCALL_ERR_HANDLE; });
    CHECK(StillBlocked(destroying));
    released.Open();
    CHECK_EQ(Await(destroying), RANKCALL_OK);
    CHECK_EQ(Await(replying), RANKCALL_OK);
    CHECK_EQ(Await(running).code, RANKCALL_ERR_CANCELLED);
}

TEST(an_engine_cannot_be_destroyed_from_its_own_hooks) {
    Engine engine(1);
    int refusals = 0;
    const auto tryToDestroy = [&] {
        CHECK_REFUSED(STATE, "its own", rankcall_engine_destroy(engine, error));
        refusals++;
    };
    engine.send = [&](const rankcall_offer &) {
        tryToDestroy();
        engine.Callback(0);
        return InBackground([&] { return engine.Reply(0, 1); }).get();
    };
    engine.OnReply([&](const rankcall_message &) { tryToDestroy(); });
    engine.onStatus = tryToDestroy;
    CHECK_EQ(engine.Process(Action({0})).code, RANKCALL_ERR_FAILED);
    CHECK_EQ(refusals, 3);
    CHECK_OK(rankcall_engine_destroy(engine, error));
}

TEST(a_hook_may_destroy_another_engine) {
    Engine engine(1);
    const Engine other(1);
    engine.OnReply([&](const rankcall_message &) { CHECK_OK(rankcall_engine_destroy(other, error)); });
    CHECK_EQ(engine.Process(Action({0})).code, RANKCALL_OK);
    CHECK_REFUSED(HANDLE, "destroyed", other.Reply(0, 0, kSn, error));
}
