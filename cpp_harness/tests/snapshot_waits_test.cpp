// Timeouts, cancels and destruction during the waits of rankcall/snapshot.h.
#include "snapshot_fixture.h"

using namespace snapshot_test;

namespace {

using Wait = std::function<rankcall_code(int64_t timeout_ms, rankcall_error *)>;

void CheckTimesOutAndIsCancelled(const Wait &wait, const std::function<void()> &cancel) {
    CHECK_REFUSED(TIMEOUT, "timed out", wait(0, error));
    CHECK_REFUSED(TIMEOUT, "timed out", wait(2, error));
    auto waiting = InBackground([&] { return wait(-1, nullptr); });
    WaitUntil([&] { // A cancel ends only the waits that have begun.
        cancel();
        return waiting.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    CHECK_EQ(waiting.get(), RANKCALL_ERR_CANCELLED);
}

} // namespace

TEST(a_rank_that_waits_for_another_can_stop_and_go_on) {
    const Keeper keeper;
    const Rank rank(RankConfig(0, 2));
    Generation newest;
    const Wait waits[] = {[&](int64_t ms, rankcall_error *error) {
                              return rankcall_snapshot_rank_wait_joined(rank, ms, error);
                          },
                          [&](int64_t ms, rankcall_error *error) {
                              return rankcall_snapshot_rank_newest(rank, ms, &newest.handle, error);
                          },
                          [&](int64_t ms, rankcall_error *error) {
                              int32_t recorded;
                              return rankcall_snapshot_rank_begin(rank, 1, 1, ms, &recorded, error);
                          },
                          [&](int64_t ms, rankcall_error *error) { return rank.Save(1, "zero", error, ms); }};
    for (const Wait &wait : waits) {
        CheckTimesOutAndIsCancelled(wait, [&] { CHECK_OK(rankcall_snapshot_rank_cancel(rank, error)); });
    }
    const Rank other(RankConfig(1, 2));
    auto saved = InBackground([&] { return other.Save(1, "one", nullptr); });
    WaitUntil([&] { return rank.Save(1, "zero", nullptr, 0) == RANKCALL_OK; });
    CHECK_EQ(Await(saved), RANKCALL_OK);
    rank.Hold(newest);
    CHECK_EQ(newest.Read(0, "state", 4) + newest.Read(1, "state", 3), "zeroone");

    CheckTimesOutAndIsCancelled(
        [&](int64_t ms, rankcall_error *error) { return rankcall_snapshot_rank_finish(rank, ms, error); },
        [&] { CHECK_OK(rankcall_snapshot_rank_cancel(rank, error)); });
    CheckTimesOutAndIsCancelled(
        [&](int64_t ms, rankcall_error *error) { return rankcall_snapshot_keeper_wait(keeper, ms, error); },
        [&] { CHECK_OK(rankcall_snapshot_keeper_cancel(keeper, error)); });
    CHECK_OK(rankcall_snapshot_rank_finish(other, kLongMs, error));
    CHECK_OK(rankcall_snapshot_rank_finish(rank, kLongMs, error));
}

TEST(a_generation_waits_for_the_last_commit) {
    const Keeper keeper;
    const Rank rank(RankConfig(0, 2)), late(RankConfig(1, 2));
    auto reserved = InBackground([&] {
        late.Begin(1);
        late.Reserve({});
    });
    CHECK_OK(rank.Save(1, "zero", error));
    Await(reserved);
    Generation held;
    CHECK_OK(rankcall_snapshot_rank_hold(rank, kLongMs, &held.handle, error));
    const Wait waits[] = {
        [&](int64_t ms, rankcall_error *error) { return rankcall_snapshot_generation_wait(held, ms, error); },
        [&](int64_t ms, rankcall_error *error) {
            const rankcall_snapshot_piece_info *pieces;
            size_t count;
            return rankcall_snapshot_generation_pieces(held, 0, ms, &pieces, &count, error);
        },
        [&](int64_t ms, rankcall_error *error) {
            char bytes[4];
            return rankcall_snapshot_generation_read(held, 0, "state", bytes, sizeof bytes, ms, error);
        }};
    for (const Wait &wait : waits) {
        CheckTimesOutAndIsCancelled(wait,
                                    [&] { CHECK_OK(rankcall_snapshot_generation_cancel(held, error)); });
    }
    CHECK_OK(rankcall_snapshot_rank_commit(late, error));
    CHECK_EQ(held.Read(0, "state", 4), "zero");
}

TEST(a_second_thread_is_refused_and_destroying_ends_the_wait) {
    const Rank rank; // It has no keeper.
    auto waiting = InBackground([&] {
        rankcall_code code;
        while ((code = rank.Save(1, "state", nullptr, -1)) == RANKCALL_ERR_BUSY) {
        }
        return code;
    });
    WaitUntil([&] { return rankcall_snapshot_rank_commit(rank, nullptr) == RANKCALL_ERR_BUSY; });
    CHECK_OK(rankcall_snapshot_rank_destroy(rank, error));
    CHECK_EQ(Await(waiting), RANKCALL_ERR_CANCELLED);
}

// The sanitizer, or else the unmapping of so large a buffer, catches a copy that outlasts its call.
TEST(a_copy_that_times_out_has_let_go_of_the_buffer) {
    constexpr size_t kSize = 48 << 20;
    const Keeper keeper;
    const Rank rank;
    for (int64_t timeout_ms = 1;
         rank.Save(1, std::string(kSize, 'x'), nullptr, timeout_ms) == RANKCALL_ERR_TIMEOUT;) {
        timeout_ms *= 4;
    }
    Generation held;
    rank.Hold(held);
    for (const int64_t timeout_ms : {0, 1, 4}) {
        const std::unique_ptr<char[]> buffer(new char[kSize]);
        const rankcall_code code =
            rankcall_snapshot_generation_read(held, 0, "state", buffer.get(), kSize, timeout_ms, nullptr);
        CHECK(code == RANKCALL_ERR_TIMEOUT || code == RANKCALL_OK);
    }
    CHECK(held.Read(0, "state", kSize) == std::string(kSize, 'x'));
}
