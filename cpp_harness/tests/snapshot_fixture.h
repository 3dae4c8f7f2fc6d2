// Thin C++ wrappers of rankcall/snapshot.h. Each object is destroyed with its scope.
#ifndef RANKCALL_HARNESS_TESTS_SNAPSHOT_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_SNAPSHOT_FIXTURE_H

#include <random>

#include "abi_fixture.h"

namespace snapshot_test {

using abi_test::Blank;

constexpr int64_t kLongMs = 60000;

// Each case has a process, and so a job, to itself.
inline const char *Job() {
    static const std::string name = [] {
        std::random_device random;
        return "c-test-" + std::to_string(random()) + "-" + std::to_string(random());
    }();
    return name.c_str();
}

template <typename Object, rankcall_code (*destroy)(Object *, rankcall_error *)>
struct Owner {
    Owner() = default;
    Owner(const Owner &) = delete;
    ~Owner() { destroy(handle, nullptr); }
    operator Object *() const { return handle; }

    Object *handle = nullptr;
};

inline rankcall_snapshot_keeper_config KeeperConfig(const char *machine = nullptr) {
    auto config = Blank<rankcall_snapshot_keeper_config>();
    config.job = Job();
    config.machine = machine;
    config.listen = machine == nullptr ? nullptr : "127.0.0.1:0";
    return config;
}

struct Keeper : Owner<rankcall_snapshot_keeper, rankcall_snapshot_keeper_destroy> {
    explicit Keeper(const rankcall_snapshot_keeper_config &config = KeeperConfig()) {
        CHECK_OK(rankcall_snapshot_keeper_create(&config, &handle, error));
    }

    std::string Address() const {
        char text[128];
        CHECK_OK(rankcall_snapshot_keeper_address(handle, text, sizeof text, nullptr, error));
        return text;
    }

    std::string Status() const {
        char text[4096];
        CHECK_OK(rankcall_snapshot_keeper_status_json(handle, text, sizeof text, nullptr, error));
        return text;
    }

    void AwaitStatus(const std::string &part) const {
        WaitUntil([&] { return Status().find(part) != std::string::npos; });
    }
};

inline rankcall_snapshot_piece Piece(const char *name, size_t size) {
    auto piece = Blank<rankcall_snapshot_piece>();
    piece.name = name;
    piece.size = size;
    return piece;
}

struct Generation : Owner<rankcall_snapshot_generation, rankcall_snapshot_generation_destroy> {
    int64_t Step() const {
        int64_t step = -1;
        CHECK_OK(rankcall_snapshot_generation_step(handle, &step, error));
        return step;
    }

    // Each piece as NAME:SIZE.
    std::vector<std::string> Pieces(int32_t rank) const {
        const rankcall_snapshot_piece_info *pieces = nullptr;
        size_t count = 0;
        CHECK_OK(rankcall_snapshot_generation_pieces(handle, rank, kLongMs, &pieces, &count, error));
        std::vector<std::string> listed;
        for (size_t i = 0; i < count; i++) {
            listed.push_back(pieces[i].name + (":" + std::to_string(pieces[i].size)));
        }
        return listed;
    }

    std::string Read(int32_t rank, const char *name, size_t size) const {
        std::string bytes(size, '?');
        CHECK_OK(rankcall_snapshot_generation_read(handle, rank, name, &bytes[0], size, kLongMs, error));
        return bytes;
    }
};

inline rankcall_snapshot_rank_config RankConfig(int32_t rank = 0, int32_t world = 1) {
    auto config = Blank<rankcall_snapshot_rank_config>();
    config.job = Job();
    config.rank = rank;
    config.world_size = world;
    return config;
}

struct Rank : Owner<rankcall_snapshot_rank, rankcall_snapshot_rank_destroy> {
    explicit Rank(const rankcall_snapshot_rank_config &config = RankConfig()) {
        CHECK_OK(rankcall_snapshot_rank_create(&config, &handle, error));
    }

    void Begin(int64_t step) const {
        int32_t recorded = 0;
        CHECK_OK(rankcall_snapshot_rank_begin(handle, step, 1, kLongMs, &recorded, error));
        CHECK_EQ(recorded, 1);
    }

    std::vector<rankcall_snapshot_span> Reserve(const std::vector<rankcall_snapshot_piece> &pieces) const {
        std::vector<rankcall_snapshot_span> spans(pieces.size());
        CHECK_OK(rankcall_snapshot_rank_reserve(handle, pieces.data(), pieces.size(), kLongMs, spans.data(),
                                                error));
        return spans;
    }

    // Saves one piece, named "state".
    rankcall_code Save(int64_t step, const std::string &bytes, rankcall_error *error,
                       int64_t timeout_ms = kLongMs) const {
        const rankcall_snapshot_piece piece = Piece("state", bytes.size());
        const void *data = bytes.data();
        return rankcall_snapshot_rank_save(handle, step, 1, &piece, &data, 1, timeout_ms, nullptr, error);
    }

    // Holds the generation of the last commit, once that is committed.
    void Hold(Generation &held) const {
        CHECK_OK(rankcall_snapshot_rank_hold(handle, kLongMs, &held.handle, error));
        CHECK_OK(rankcall_snapshot_generation_wait(held, kLongMs, error));
    }

    void AwaitCommitted() const {
        Generation held;
        Hold(held);
    }
};

struct Client : Owner<rankcall_snapshot_client, rankcall_snapshot_client_destroy> {
    Client() { CHECK_OK(rankcall_snapshot_client_create(Job(), nullptr, &handle, error)); }
};

} // namespace snapshot_test

#endif
