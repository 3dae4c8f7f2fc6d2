// The lists and context buffers that the replacement class hands to the host's send function.
#include <numeric>

#include "adapter_fixture.h"
#include "allocation_counter.h"

using namespace adapter_test;

namespace {

Ranks RanksOf(const Contexts &contexts) {
    Ranks ranks;
    for (const AccDataBufferPtr &context : contexts) {
        ranks.push_back(Decode(context).rank);
    }
    return ranks;
}

} // namespace

TEST(a_context_that_the_transport_still_holds_is_not_overwritten) {
    Host host;
    CHECK_EQ(host.Initialize(1), TTP_OK);
    Contexts held;
    host.send = [&](Ranks &, const Contexts &contexts) {
        held.push_back(contexts[0]);
        host.Answer(contexts[0]);
        return TTP_OK;
    };
    for (uint16_t sn = 0; sn < 3; sn++) {
        CHECK_EQ(host.Process({{0}}, sn), TTP_OK);
    }
    for (uint16_t sn = 0; sn < 3; sn++) {
        CHECK_EQ(Decode(held[sn]).sn, sn);
    }
    CHECK_EQ(host.Callback(held[0]), TTP_ERROR);
}

TEST(later_actions_allocate_nothing_per_rank) {
    constexpr int32_t kWorld = 5000;
    Host host;
    CHECK_EQ(host.Initialize(kWorld), TTP_OK);
    host.engine->ReplyRegister(kReply, [](const auto &) { return TTP_OK; });
    const AccDataBufferPtr body = AccDataBuffer::Create(sizeof(TTPReplyMsg));
    const AccTcpRequestContext reply(AccMsgHeader(kReply, sizeof(TTPReplyMsg), 0), body, nullptr);
    host.send = [&](Ranks &ranks, const Contexts &contexts) {
        for (size_t i = 0; i < ranks.size(); i++) {
            *static_cast<TTPReplyMsg *>(body->DataPtrVoid()) = {TTP_OK, kSn, ranks[i]};
            CHECK(host.Callback(contexts[i]) == TTP_OK && host.server->onRequest[kReply](reply) == TTP_OK);
        }
        return TTP_OK;
    };
    Ranks everyone(kWorld);
    std::iota(everyone.begin(), everyone.end(), 0);
    const auto run = [&] { CHECK_EQ(host.Process({everyone}), TTP_OK); };
    CHECK(CountAllocations(run) >= kWorld); // The first makes the context buffers.
    CHECK(CountAllocations(run) < kWorld / 100);
}

TEST(a_resized_list_comes_back_as_it_was_left) {
    setenv("RANKCALL_POLICY", "mindio", 1);
    Host host;
    CHECK_EQ(host.Initialize(4), TTP_OK);
    std::vector<Ranks> lists;
    host.send = [&](Ranks &ranks, const Contexts &contexts) {
        lists.push_back(ranks);
        CHECK_EQ(RanksOf(contexts), Ranks{3, 1, 2});
        if (lists.size() == 1) {
            host.Answer(contexts[0]);
            ranks.erase(ranks.begin());
            return TTP_ERROR;
        }
        host.Answer(contexts[1]);
        host.Answer(contexts[2]);
        ranks.assign(100, 0);
        return TTP_OK;
    };
    CHECK_EQ(host.Process({{3, 1, 2}}), TTP_OK);
    CHECK_EQ(lists.size(), 2u);
    CHECK_EQ(lists[0], Ranks{3, 1, 2});
    CHECK_EQ(lists[1], Ranks{1, 2});
}

// Under this policy other groups are offered between a refusal and its retry.
TEST(a_refused_group_does_not_get_the_list_that_another_resized) {
    setenv("RANKCALL_POLICY", "isolate", 1);
    Host host;
    CHECK_EQ(host.Initialize(4), TTP_OK);
    int calls = 0;
    host.send = [&, healthy = host.send](Ranks &ranks, const Contexts &contexts) {
        CHECK_EQ(ranks, RanksOf(contexts));
        if (calls++ == 0) {
            return TTP_ERROR;
        }
        ranks.clear();
        return healthy(ranks, contexts);
    };
    CHECK_EQ(host.Process({{0}, {1}}), TTP_OK);
    CHECK_EQ(calls, 3);
}
