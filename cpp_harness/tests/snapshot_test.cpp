// Keepers, ranks, generations and clients at work. docs/examples/snapshot.c has ranks that are processes.
#include <sys/wait.h>
#include <unistd.h>

#include "snapshot_fixture.h"

using namespace snapshot_test;
using Texts = std::vector<std::string>;

TEST(a_restarted_rank_reads_what_it_saved) {
    const Keeper keeper;
    CHECK_EQ(keeper.Address(), "");
    Generation newest;
    {
        const Rank first;
        CHECK_REFUSED(NO_SNAPSHOT, "no snapshot",
                      rankcall_snapshot_rank_newest(first, kLongMs, &newest.handle, error));
        CHECK_OK(first.Save(1, "short", error));
        CHECK_OK(first.Save(2, "somewhat longer", error));
        first.AwaitCommitted();
    }
    const Rank second;
    CHECK_OK(rankcall_snapshot_rank_newest(second, kLongMs, &newest.handle, error));
    CHECK_OK(rankcall_snapshot_rank_destroy(second, error));
    int32_t world = 0;
    CHECK_OK(rankcall_snapshot_generation_world_size(newest, &world, error));
    CHECK_EQ(world, 1);
    CHECK_EQ(newest.Step(), 2);
    CHECK_EQ(newest.Pieces(0), Texts{"state:15"});
    CHECK_EQ(newest.Read(0, "state", 15), "somewhat longer");
}

TEST(ranks_share_the_copying_of_a_piece_that_they_all_hold) {
    const Keeper keeper;
    const Rank ranks[] = {Rank(RankConfig(0, 2)), Rank(RankConfig(1, 2))};
    std::string model(1 << 20, 0);
    std::iota(model.begin(), model.end(), 1);
    const int32_t both[] = {0, 1};
    std::vector<rankcall_snapshot_piece> pieces = {Piece("all", model.size()), Piece("both", 1000),
                                                   Piece("empty", 0)};
    pieces[0].everyone = 1;
    pieces[1].holders = both;
    pieces[1].holder_count = 2;

    const auto write = [&](const Rank &rank) {
        rank.Begin(1);
        size_t copied = 0;
        for (const rankcall_snapshot_span &span : rank.Reserve(pieces)) {
            CHECK(span.bytes != nullptr && reinterpret_cast<uintptr_t>(span.bytes) % 64 == 0);
            memcpy(span.bytes, model.data() + span.offset, span.size);
            copied += span.size;
        }
        CHECK_OK(rankcall_snapshot_rank_commit(rank, error));
        return copied;
    };
    auto other = InBackground([&] { return write(ranks[1]); });
    const size_t copied = write(ranks[0]);
    CHECK_EQ(copied + Await(other), model.size() + 1000);

    Generation held;
    ranks[0].Hold(held);
    CHECK_EQ(held.Pieces(1), Texts{"all:1048576", "both:1000", "empty:0"});
    CHECK(held.Read(1, "all", model.size()) == model);
    CHECK(held.Read(0, "both", 1000) == model.substr(0, 1000));
    CHECK_OK(rankcall_snapshot_generation_read(held, 0, "empty", nullptr, 0, kLongMs, error));
}

// The library reuses the last step's pieces, so it must notice each kind of change, also one made in place.
TEST(every_change_of_the_pieces_is_noticed) {
    const Keeper keeper;
    const Rank rank;
    int64_t step = 0;
    const auto stored = [&](const std::vector<rankcall_snapshot_piece> &pieces) {
        rank.Begin(++step);
        rank.Reserve(pieces);
        CHECK_OK(rankcall_snapshot_rank_commit(rank, error));
        Generation held;
        rank.Hold(held);
        return held.Pieces(0);
    };
    char name[] = "abc";
    CHECK_EQ(stored({Piece(name, 1), Piece("z", 2)}), Texts{"abc:1", "z:2"});
    name[2] = 0;
    CHECK_EQ(stored({Piece(name, 1), Piece("z", 2)}), Texts{"ab:1", "z:2"});
    name[2] = 'd';
    CHECK_EQ(stored({Piece(name, 1), Piece("z", 2)}), Texts{"abd:1", "z:2"});
    CHECK_EQ(stored({Piece(name, 1), Piece("z", 3)}), Texts{"abd:1", "z:3"});
    CHECK_EQ(stored({}), Texts{});
    int32_t holder = 0;
    rankcall_snapshot_piece piece = Piece(name, 1);
    piece.holders = &holder;
    piece.holder_count = 1;
    CHECK_EQ(stored({piece}), Texts{"abd:1"});

    holder = 7;
    rankcall_snapshot_span span;
    rank.Begin(++step);
    CHECK_REFUSED(ARGUMENT, "abd", rankcall_snapshot_rank_reserve(rank, &piece, 1, kLongMs, &span, error));
}

TEST(an_aborted_step_leaves_the_generation_before) {
    const Keeper keeper;
    const Rank rank;
    CHECK_OK(rank.Save(1, "good", error));
    rank.Begin(2);
    memcpy(rank.Reserve({Piece("state", 4)})[0].bytes, "evil", 4);
    CHECK_OK(rankcall_snapshot_rank_abort(rank, error));
    Generation newest;
    CHECK_OK(rankcall_snapshot_client_newest(Client(), kLongMs, &newest.handle, error));
    CHECK_EQ(newest.Read(0, "state", 4), "good");
}

TEST(going_back_needs_a_discard) {
    const Keeper keeper;
    {
        const Rank first;
        CHECK_OK(first.Save(5, "five", error));
        first.AwaitCommitted();
    }
    const Rank second;
    CHECK(second.Save(1, "one", nullptr) != RANKCALL_OK);
    CHECK_OK(rankcall_snapshot_rank_discard(second, error));
    CHECK_OK(second.Save(1, "one", error));
}

TEST(spans_stay_valid_after_leaving_and_reach_no_snapshot) {
    const Keeper keeper;
    const Rank rank;
    rank.Begin(1);
    char *bytes = static_cast<char *>(rank.Reserve({Piece("state", 4)})[0].bytes);
    memcpy(bytes, "good", 4);
    CHECK_OK(rankcall_snapshot_rank_commit(rank, error));
    Generation held;
    rank.Hold(held);
    CHECK_OK(rankcall_snapshot_rank_leave(rank, error));
    memcpy(bytes, "evil", 4);
    CHECK_EQ(held.Read(0, "state", 4), "good");
    CHECK_REFUSED(STATE, "closed", rank.Save(2, "late", error));
}

TEST(a_child_that_is_forked_during_a_step_is_refused_and_the_step_goes_on) {
    if (check::kEmulated) {
        check::Skip("the emulator cannot fork a process with threads");
    }
    const Keeper keeper;
    const Rank rank;
    rank.Begin(1);
    void *bytes = rank.Reserve({Piece("state", 4)})[0].bytes;
    const pid_t child = fork();
    if (child == 0) {
        _exit(rankcall_snapshot_rank_commit(rank, nullptr) != RANKCALL_ERR_FORKED ||
              rankcall_snapshot_rank_destroy(rank, nullptr) != RANKCALL_ERR_FORKED ||
              rankcall_snapshot_keeper_destroy(keeper, nullptr) != RANKCALL_ERR_FORKED);
    }
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
    memcpy(bytes, "mine", 4);
    CHECK_OK(rankcall_snapshot_rank_commit(rank, error));
    Generation held;
    rank.Hold(held);
    CHECK_EQ(held.Read(0, "state", 4), "mine");
}

TEST(a_lost_machine_is_rebuilt_and_two_are_reported) {
    const char *const machines[] = {"a", "b", "c"};
    std::unique_ptr<Keeper> keepers[3];
    // Starts the keepers that are missing, and runs the body on a rank of each machine.
    const auto run = [&](const std::function<void(const Rank &, int32_t)> &body) {
        std::string addresses[3];
        const char *table[3];
        for (int i = 0; i < 3; i++) {
            if (!keepers[i]) {
                keepers[i] = std::make_unique<Keeper>(KeeperConfig(machines[i]));
            }
            table[i] = (addresses[i] = keepers[i]->Address()).c_str();
        }
        std::vector<std::unique_ptr<Rank>> ranks;
        std::vector<std::future<void>> bodies;
        for (int32_t i = 0; i < 3; i++) {
            auto config = RankConfig(i, 3);
            config.machine = machines[i];
            config.keepers = table;
            config.keeper_count = 3;
            ranks.push_back(std::make_unique<Rank>(config));
            bodies.push_back(InBackground([&body, rank = ranks.back().get(), i] { body(*rank, i); }));
        }
        for (auto &each : bodies) {
            Await(each);
        }
    };
    const auto state = [](int32_t rank) { return std::string(300000 + 1000 * rank, 'a' + rank); };
    run([&](const Rank &rank, int32_t number) {
        CHECK_OK(rank.Save(1, state(number), error));
        rank.AwaitCommitted();
    });
    keepers[1].reset();
    run([&](const Rank &rank, int32_t) {
        Generation newest;
        CHECK_OK(rankcall_snapshot_rank_newest(rank, kLongMs, &newest.handle, error));
        CHECK(newest.Read(1, "state", state(1).size()) == state(1));
    });
    keepers[0].reset();
    keepers[2].reset();
    run([&](const Rank &rank, int32_t) {
        Generation newest;
        CHECK_REFUSED(SNAPSHOT_LOST, "lost",
                      rankcall_snapshot_rank_newest(rank, kLongMs, &newest.handle, error));
    });
}

TEST(the_normal_end_ends_the_keeper) {
    auto config = KeeperConfig();
    std::atomic<int> lines{0};
    config.log_user = &lines;
    config.log_sink = [](void *user, int32_t, const char *) { ++*static_cast<std::atomic<int> *>(user); };
    const Keeper keeper(config);
    const Rank rank;
    CHECK_OK(rank.Save(1, "state", error));
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_snapshot_keeper_wait(keeper, 0, error));
    CHECK_OK(rankcall_snapshot_rank_finish(rank, kLongMs, error));
    CHECK_OK(rankcall_snapshot_keeper_wait(keeper, kLongMs, error));
    CHECK_CONTAINS(keeper.Status(), "\"state\":\"ended\"");
    CHECK(lines > 0);
}

TEST(a_client_asks_and_stops_a_keeper_by_name) {
    const Client client;
    char status[4096];
    size_t needed = 0;
    CHECK_REFUSED(
        NO_KEEPER, "no keeper",
        rankcall_snapshot_client_status_json(client, kLongMs, status, sizeof status, nullptr, error));
    const Keeper keeper;
    CHECK_REFUSED(BUFFER, "needed",
                  rankcall_snapshot_client_status_json(client, kLongMs, nullptr, 0, &needed, error));
    CHECK_OK(rankcall_snapshot_client_status_json(client, kLongMs, status, needed, nullptr, error));
    CHECK_EQ(std::string(status), keeper.Status());
    {
        const Rank rank;
        CHECK_OK(rankcall_snapshot_rank_wait_joined(rank, kLongMs, error));
        CHECK_OK(rankcall_snapshot_rank_status_json(rank, kLongMs, status, sizeof status, nullptr, error));
        CHECK_CONTAINS(status, "\"ranks\":[0]");
        CHECK(rankcall_snapshot_client_stop(client, kLongMs, nullptr) != RANKCALL_OK);
    }
    keeper.AwaitStatus("\"ranks\":[]");
    CHECK_OK(rankcall_snapshot_client_stop(client, kLongMs, error));
    CHECK_REFUSED(KEEPER_STOPPED, "stopped", rankcall_snapshot_keeper_wait(keeper, kLongMs, error));
}

TEST(each_kind_of_trouble_has_its_code) {
    auto config = KeeperConfig();
    config.memory_limit = 8 << 20;
    const Keeper keeper(config);
    rankcall_snapshot_keeper *second;
    CHECK_REFUSED(KEEPER_RUNNING, "already", rankcall_snapshot_keeper_create(&config, &second, error));
    rankcall_error why;
    CHECK_EQ(Rank().Save(1, std::string(16 << 20, 'x'), &why), RANKCALL_ERR_RESOURCE);
    CHECK_CONTAINS(why.message, "memory");

    const Rank survivor(RankConfig(0, 2));
    CHECK_OK(rankcall_snapshot_rank_wait_joined(Rank(RankConfig(1, 2)), kLongMs, error));
    CHECK_REFUSED(RUN_ENDED, "rank 1", rankcall_snapshot_rank_finish(survivor, kLongMs, error));
}
