// Bad input to the calls of rankcall/snapshot.h.
#include "snapshot_fixture.h"

using namespace snapshot_test;

TEST(a_bad_keeper_config_is_refused) {
    using Config = rankcall_snapshot_keeper_config;
    const auto create = [](const std::function<void(Config &)> &spoil, rankcall_error *error) {
        Config config = KeeperConfig();
        spoil(config);
        auto *keeper = reinterpret_cast<rankcall_snapshot_keeper *>(&config);
        const rankcall_code code = rankcall_snapshot_keeper_create(&config, &keeper, error);
        CHECK(keeper == nullptr);
        return code;
    };
    const std::string long_name(RANKCALL_SNAPSHOT_MAX_NAME + 1, 'x');
    CHECK_REFUSED(
        ARGUMENT, "struct_size",
        create([](Config &c) { c.struct_size = TOO_SHORT(rankcall_snapshot_keeper_config); }, error));
    CHECK_REFUSED(ARGUMENT, "job", create([](Config &c) { c.job = nullptr; }, error));
    CHECK_REFUSED(ARGUMENT, "job", create([](Config &c) { c.job = "\xff"; }, error));
    CHECK_REFUSED(ARGUMENT, "machine", create([&](Config &c) { c.machine = long_name.c_str(); }, error));
    CHECK_REFUSED(ARGUMENT, "no port", create([](Config &c) { c.listen = "no port"; }, error));
    CHECK_REFUSED(ARGUMENT, "limit", create([](Config &c) { c.memory_limit = -1; }, error));
    CHECK_REFUSED(ARGUMENT, "port", create([](Config &c) { c.control_port = 65536; }, error));
    CHECK_REFUSED(ARGUMENT, "log_level", create([](Config &c) { c.log_level = 9; }, error));
    const Config config = KeeperConfig();
    rankcall_snapshot_keeper *keeper;
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_snapshot_keeper_create(nullptr, &keeper, error));
    CHECK_REFUSED(ARGUMENT, "keeper is NULL", rankcall_snapshot_keeper_create(&config, nullptr, error));
}

TEST(a_bad_rank_config_is_refused) {
    using Config = rankcall_snapshot_rank_config;
    const auto create = [](const std::function<void(Config &)> &spoil, rankcall_error *error) {
        Config config = RankConfig();
        spoil(config);
        rankcall_snapshot_rank *rank;
        return rankcall_snapshot_rank_create(&config, &rank, error);
    };
    const char *const no_address = nullptr;
    CHECK_REFUSED(ARGUMENT, "struct_size", create([](Config &c) { c.struct_size = 0; }, error));
    CHECK_REFUSED(ARGUMENT, "job", create([](Config &c) { c.job = ""; }, error));
    CHECK_REFUSED(ARGUMENT, "rank", create([](Config &c) { c.rank = 1; }, error));
    CHECK_REFUSED(ARGUMENT, "world",
                  create([](Config &c) { c.world_size = RANKCALL_SNAPSHOT_MAX_WORLD + 1; }, error));
    CHECK_REFUSED(ARGUMENT, "keepers is NULL", create([](Config &c) { c.keeper_count = 2; }, error));
    CHECK_REFUSED(ARGUMENT, "one of the keepers",
                  create([&](Config &c) { c.keepers = &no_address, c.keeper_count = 1; }, error));
    rankcall_snapshot_client *client;
    CHECK_REFUSED(ARGUMENT, "job is NULL", rankcall_snapshot_client_create(nullptr, nullptr, &client, error));
}

TEST(bad_pieces_are_refused_and_the_step_goes_on) {
    const Keeper keeper;
    const Rank rank;
    rankcall_snapshot_span spans[2];
    const auto reserve = [&](const std::function<void(rankcall_snapshot_piece &)> &spoil,
                             rankcall_error *error) {
        rankcall_snapshot_piece pieces[] = {Piece("first", 1), Piece("second", 1)};
        spoil(pieces[1]);
        return rankcall_snapshot_rank_reserve(rank, pieces, 2, kLongMs, spans, error);
    };
    CHECK_OK(rankcall_snapshot_rank_wait_joined(rank, kLongMs, error));
    CHECK_REFUSED(STATE, "", reserve([](auto &) {}, error));
    CHECK_REFUSED(STATE, "", rankcall_snapshot_rank_commit(rank, error));
    CHECK_REFUSED(ARGUMENT, "recorded is NULL", rankcall_snapshot_rank_begin(rank, 1, 0, 0, nullptr, error));
    rank.Begin(1);
    CHECK_REFUSED(ARGUMENT, "struct_size", reserve([](auto &piece) { piece.struct_size = 0; }, error));
    CHECK_REFUSED(ARGUMENT, "name of piece 1", reserve([](auto &piece) { piece.name = nullptr; }, error));
    CHECK_REFUSED(ARGUMENT, "first", reserve([](auto &piece) { piece.name = "first"; }, error));
    CHECK_REFUSED(ARGUMENT, "bytes", reserve([](auto &piece) { piece.size = SIZE_MAX; }, error));
    CHECK_REFUSED(ARGUMENT, "holders", reserve([](auto &piece) { piece.holder_count = 1; }, error));
    const rankcall_snapshot_piece piece = Piece("state", 1);
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_snapshot_rank_reserve(rank, nullptr, 1, 0, spans, error));
    CHECK_REFUSED(ARGUMENT, "spans is NULL",
                  rankcall_snapshot_rank_reserve(rank, &piece, 1, 0, nullptr, error));
    CHECK_REFUSED(
        ARGUMENT, "limit",
        rankcall_snapshot_rank_reserve(rank, &piece, RANKCALL_SNAPSHOT_MAX_PIECES + 1, 0, spans, error));
    CHECK_OK(reserve([](auto &) {}, error));
    CHECK_OK(rankcall_snapshot_rank_commit(rank, error));

    const void *const no_data = nullptr;
    CHECK_REFUSED(ARGUMENT, "data is NULL",
                  rankcall_snapshot_rank_save(rank, 2, 0, &piece, nullptr, 1, kLongMs, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "data is NULL",
                  rankcall_snapshot_rank_save(rank, 2, 0, &piece, &no_data, 1, kLongMs, nullptr, error));
    CHECK_OK(rank.Save(2, "state", error));
}

TEST(a_newer_program_may_have_longer_pieces) {
    struct Longer {
        rankcall_snapshot_piece piece;
        int64_t later;
    } pieces[] = {{Piece("a", 1), 0}, {Piece("b", 2), 1}};
    pieces[0].piece.struct_size = pieces[1].piece.struct_size = sizeof(Longer);
    const Keeper keeper;
    const Rank rank;
    rankcall_snapshot_span spans[2];
    rank.Begin(1);
    CHECK_REFUSED(ARGUMENT, "does not know",
                  rankcall_snapshot_rank_reserve(rank, &pieces->piece, 2, kLongMs, spans, error));
    pieces[1].later = 0;
    CHECK_OK(rankcall_snapshot_rank_reserve(rank, &pieces->piece, 2, kLongMs, spans, error));
    CHECK_EQ(spans[1].size, 2u);
}

TEST(a_bad_read_is_refused) {
    const Keeper keeper;
    const Rank rank;
    CHECK_OK(rank.Save(1, "four", error));
    CHECK_REFUSED(ARGUMENT, "generation is NULL", rankcall_snapshot_rank_hold(rank, kLongMs, nullptr, error));
    Generation held;
    rank.Hold(held);
    char bytes[8];
    const auto read = [&](int32_t holder, const char *name, void *buffer, size_t size,
                          rankcall_error *error) {
        return rankcall_snapshot_generation_read(held, holder, name, buffer, size, kLongMs, error);
    };
    CHECK_REFUSED(ARGUMENT, "name is NULL", read(0, nullptr, bytes, 4, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL", read(0, "state", nullptr, 4, error));
    CHECK_REFUSED(ARGUMENT, "other", read(0, "other", bytes, 4, error));
    CHECK_REFUSED(ARGUMENT, "state", read(0, "state", bytes, 3, error));
    CHECK_REFUSED(ARGUMENT, "state", read(0, "state", bytes, 8, error));
    CHECK_REFUSED(ARGUMENT, "rank", read(1, "state", bytes, 4, error));
    CHECK_REFUSED(ARGUMENT, "rank", read(-1, "state", bytes, 4, error));
    size_t count;
    CHECK_REFUSED(ARGUMENT, "pieces is NULL",
                  rankcall_snapshot_generation_pieces(held, 0, 0, nullptr, &count, error));
    CHECK_REFUSED(ARGUMENT, "step is NULL", rankcall_snapshot_generation_step(held, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL",
                  rankcall_snapshot_rank_status_json(rank, 0, nullptr, 8, nullptr, error));
}

TEST(a_handle_of_another_kind_or_a_destroyed_one_is_refused) {
    const Keeper keeper;
    const Rank rank;
    const Client client;
    Generation held;
    CHECK_REFUSED(HANDLE, "rank handle",
                  rankcall_snapshot_rank_hold(reinterpret_cast<rankcall_snapshot_rank *>(client.handle), 0,
                                              &held.handle, error));
    CHECK_REFUSED(HANDLE, "generation handle is NULL", rankcall_snapshot_generation_wait(held, 0, error));
    CHECK_OK(rankcall_snapshot_rank_destroy(rank, error));
    CHECK_REFUSED(HANDLE, "rank handle", rankcall_snapshot_rank_commit(rank, error));
    CHECK_OK(rankcall_snapshot_keeper_destroy(keeper, error));
    CHECK_REFUSED(HANDLE, "keeper handle", rankcall_snapshot_keeper_wait(keeper, 0, error));
}
