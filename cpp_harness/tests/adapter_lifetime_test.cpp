// The replacement class outlasts the host's exceptions, and the host outlasts the class.
#include <memory>
#include <stdexcept>

#include "adapter_fixture.h"

using namespace adapter_test;

TEST(an_exception_from_the_send_function_is_a_refusal) {
    Host host;
    CHECK_EQ(host.Initialize(2), TTP_OK);
    int calls = 0;
    host.send = [&, healthy = host.send](Ranks &ranks, const Contexts &contexts) {
        if (calls++ == 0) {
            throw std::runtime_error("the queue is on fire");
        }
        return healthy(ranks, contexts);
    };
    CHECK_EQ(host.Process({{0, 1}}), TTP_OK);
    CHECK_EQ(calls, 3); // Each rank of a refused list is offered again alone.
    CHECK_CONTAINS(Host::TakeErrors(), "the queue is on fire");
}

TEST(exceptions_from_hooks_are_logged_and_go_no_further) {
    Host host;
    CHECK_EQ(host.Initialize(2), TTP_OK);
    host.engine->ReplyRegister(kReply, [](const auto &) -> TResult { throw std::runtime_error("bad hook"); });
    host.engine->RankStatusRegister([](const auto &) -> TResult { throw 42; });
    CHECK_EQ(host.Process({{0, 1}}), TTP_OK);
    CHECK_CONTAINS(Host::TakeErrors(), "bad hook");

    CHECK(rankcall::mindio::DeclareLost(host.engine.Get(), 1));
    CHECK_EQ(host.Process({{0, 1}}), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "status hook threw");
    CHECK_EQ(host.Process({{0}}), TTP_OK);

    host.engine->ReplyParseRegister(kReply, [](const auto &, TTPReplyMsg &reply) -> TResult {
        reply = {TTP_OK, kSn, 0};
        throw std::runtime_error("bad parser");
    });
    CHECK_EQ(host.Reply(0), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "bad parser");
}

TEST(handlers_are_harmless_once_the_class_is_destroyed) {
    Host host;
    CHECK_EQ(host.Initialize(1), TTP_OK);
    const auto hookCalls = std::make_shared<int>(0);
    host.engine->ReplyRegister(kReply, [hookCalls](const auto &) {
        ++*hookCalls;
        return TTP_OK;
    });
    AccDataBufferPtr kept;
    host.send = [&](Ranks &, const Contexts &contexts) {
        kept = contexts[0];
        host.Answer(kept);
        return TTP_OK;
    };
    CHECK_EQ(host.Process({{0}}), TTP_OK);

    host.engine = nullptr;
    CHECK_EQ(host.Callback(kept), TTP_ERROR);
    CHECK_EQ(host.Reply(0), TTP_ERROR);
    CHECK_EQ(*hookCalls, 1);
    CHECK_EQ(hookCalls.use_count(), 1); // The server keeps its handlers, but not the host's hooks.
}

TEST(destroying_the_class_ends_its_action_while_events_race) {
    for (int round = 0; round < 20; round++) {
        Host host;
        CHECK_EQ(host.Initialize(2), TTP_OK);
        Gate sent;
        AccDataBufferPtr kept;
        host.send = [&](Ranks &, const Contexts &contexts) {
            kept = contexts[0];
            sent.Open();
            return TTP_OK;
        };
        auto running = InBackground([&] { return host.Process({{0, 1}}); });
        sent.Wait();

        Gate destroyed;
        const Racers racers(3, [&](int) {
            const bool late = destroyed.IsOpen();
            for (const int32_t result : {host.Callback(kept), host.Reply(0)}) {
                CHECK(result == TTP_ERROR || (result == TTP_OK && !late));
            }
        });
        host.engine = nullptr;
        destroyed.Open();
        racers.AwaitWholeLap();
        CHECK_EQ(Await(running), TTP_ERROR);
    }
}

TEST(a_hook_that_destroys_the_class_ends_its_action) {
    Host host;
    CHECK_EQ(host.Initialize(2), TTP_OK);
    host.engine->ReplyRegister(kReply, [&](const auto &) {
        host.engine = nullptr;
        return TTP_OK;
    });
    host.send = [&](Ranks &, const Contexts &contexts) {
        host.Answer(contexts[0]);
        return TTP_OK;
    };
    auto running = InBackground([&] { return host.Process({{0, 1}}); });
    CHECK_EQ(Await(running), TTP_ERROR);
    CHECK_CONTAINS(Host::TakeErrors(), "destructor");
}
