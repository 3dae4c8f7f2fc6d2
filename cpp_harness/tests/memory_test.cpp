// What the engine costs in memory: nothing per event, and little per rank.
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "abi_fixture.h"
#include "allocation_counter.h"

using namespace abi_test;

namespace {

constexpr double kMaxBytesPerRank = 128;

long ResidentBytes() {
    long virtualPages = 0, residentPages = 0;
    std::ifstream("/proc/self/statm") >> virtualPages >> residentPages;
    CHECK(residentPages > 0);
    return residentPages * sysconf(_SC_PAGESIZE);
}

// Growth of the resident set takes in both heaps, and garbage that Go has yet to collect.
void CheckBytesPerRank(int32_t policy) {
    if (check::kSanitized || check::kEmulated) {
        check::Skip("the resident set is mostly the sanitizer's or the emulator's");
    }
    CHECK_EQ(Engine(1).Process(Action({0})).code, RANKCALL_OK); // The runtime's own start is not per rank.
    Action action(FirstRanks(RANKCALL_MAX_WORLD));
    action.policy = policy;

    const long before = ResidentBytes();
    const Engine engine(RANKCALL_MAX_WORLD);
    for (int repeat = 0; repeat < 3; repeat++) {
        CHECK_OK(rankcall_engine_process(engine, &action, nullptr, error));
    }
    const double bytesPerRank = static_cast<double>(ResidentBytes() - before) / RANKCALL_MAX_WORLD;
    std::printf("%.1f bytes per rank\n", bytesPerRank);
    CHECK(bytesPerRank >= 1); // Less would mean that the measurement is broken.
    CHECK(bytesPerRank <= kMaxBytesPerRank);
}

} // namespace

TEST(events_do_not_allocate) {
    constexpr int32_t kWorld = 1000;
    Engine engine(kWorld);
    int hookCalls = 0;
    engine.OnReply([&](const rankcall_message &) { hookCalls++; });
    engine.send = [&](const rankcall_offer &) {
        const long allocations = CountAllocations([&] {
            rankcall_error error;
            for (int32_t rank = 0; rank < kWorld; rank++) {
                for (int repeat = 0; repeat < 2; repeat++) {
                    CHECK(engine.Callback(rank, kSn, &error) == RANKCALL_OK);
                    CHECK(engine.Reply(rank, rank % 2, kSn, &error) == RANKCALL_OK);
                }
                CHECK(engine.Reply(rank, 0, kSn + 1, &error) == RANKCALL_ERR_STALE);
                CHECK(engine.Callback(-1, kSn, &error) == RANKCALL_ERR_ARGUMENT);
                CHECK(rankcall_engine_declare_lost(engine, rank, &error) == RANKCALL_OK);
                CHECK(rankcall_engine_declare_back(engine, rank, &error) == RANKCALL_OK);
            }
        });
        CHECK_EQ(allocations, 0);
        return 0;
    };
    engine.Process(Action(FirstRanks(kWorld)));
    CHECK_EQ(hookCalls, kWorld);
}

// This also shows that the counter sees into the library, without which the case above would prove nothing.
TEST(an_attachment_takes_one_allocation) {
    Engine engine(1);
    const rankcall_parser attach = [](void *, const rankcall_message *, rankcall_reply *reply) {
        *reply = {sizeof *reply, 0, 0, kSn, {}, "data", 4, "text", 4};
    };
    CHECK_OK(rankcall_engine_register_parser(engine, kReply, attach, nullptr, error));
    const Action action({0});
    auto running = engine.StartUnanswered(action);
    CHECK_EQ(CountAllocations([&] { engine.Reply(0); }), 1);
    CHECK_EQ(Await(running).code, RANKCALL_OK);
}

TEST(the_largest_world_takes_at_most_128_bytes_per_rank) {
    CheckBytesPerRank(RANKCALL_POLICY_MINDIO);
}

TEST(the_largest_world_takes_no_more_when_isolating) {
    CheckBytesPerRank(RANKCALL_POLICY_ISOLATE);
}
