// What the tests of the parameter server share.
#ifndef RANKCALL_HARNESS_TESTS_PS_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_PS_FIXTURE_H

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "transport_fixture.h"

namespace ps_test {

using namespace transport_test;

using Floats = std::vector<float>;
using Keys = std::vector<uint64_t>;

enum : uint32_t { kDense, kSparse, kCtr, kGeo, kBarrier, kStep, kSync, kAbsent };

// Every rule is SGD at the rate 1. Server 0 has the even keys, and the first three elements of a dense table.
inline const rankcall_ps_tables *Tables() {
    const auto table = [](uint32_t id, int32_t kind, int64_t size) {
        auto made = Blank<rankcall_ps_table>();
        made.id = id;
        made.kind = kind;
        made.size = size;
        made.learning_rate = 1;
        made.name = "rows";
        made.rows = 3;
        made.embedx_threshold = 1;
        made.shards = made.trainers = 2;
        made.sync = id == kSync;
        return made;
    };
    static const rankcall_ps_table declared[] = {
        table(kDense, RANKCALL_PS_DENSE, 5),     table(kSparse, RANKCALL_PS_SPARSE, 1),
        table(kCtr, RANKCALL_PS_CTR, 1),         table(kGeo, RANKCALL_PS_GEO, 1),
        table(kBarrier, RANKCALL_PS_BARRIER, 0), table(kSync, RANKCALL_PS_DENSE, 5)};
    static const rankcall_ps_tables tables = {sizeof tables,
                                              "server_param { downpour_server_param { downpour_table_param {"
                                              "  table_id: 5 table_class: 'GlobalStepTable' } } }",
                                              declared, std::size(declared)};
    return &tables;
}

inline rankcall_ps_server_config ServerConfig(int32_t index = 0, const char *listen = "127.0.0.1:0") {
    auto config = Blank<rankcall_ps_server_config>();
    config.tables = Tables();
    config.listen = listen;
    config.index = index;
    config.servers = 2;
    return config;
}

inline rankcall_ps_client_config ClientConfig(const Table &servers) {
    auto config = Blank<rankcall_ps_client_config>();
    config.tables = Tables();
    config.servers = servers.entries.data();
    config.server_count = servers.entries.size();
    return config;
}

inline rankcall_ps_rows Rows(const Keys &keys, const Floats &values) {
    return {keys.data(), keys.size(), const_cast<float *>(values.data()), values.size()};
}

template <typename T>
T Result(const Future &future) {
    T value;
    CHECK_EQ(future.outcome.size, sizeof value);
    std::memcpy(&value, future.outcome.data, sizeof value);
    return value;
}

struct Client {
    explicit Client(const Table &servers, int32_t id = 0, const char *listen = nullptr,
                    const rankcall_transport *transport = nullptr) {
        auto config = ClientConfig(servers);
        config.id = id;
        config.listen = listen;
        config.transport = transport;
        CHECK_OK(rankcall_ps_client_create(&config, &handle, error));
    }
    Client(const Client &) = delete;
    ~Client() { rankcall_ps_client_destroy(handle, nullptr); }
    operator rankcall_ps_client *() const { return handle; }

    // The two forms of a function that does work.
    template <typename Function, typename... Arguments>
    rankcall_code Do(rankcall_error *error, Function function, Arguments... arguments) const {
        return function(handle, arguments..., kWaitLimitMs, nullptr, error);
    }
    template <typename Function, typename... Arguments>
    void Start(Future &future, Function function, Arguments... arguments) const {
        CHECK_OK(function(handle, arguments..., -1, &future.handle, error));
    }

    void PushDense(uint32_t table, Floats gradient) const {
        const rankcall_ps_region region = {gradient.data(), gradient.size()};
        CHECK_OK(Do(error, rankcall_ps_client_push_dense, table, &region, 1));
    }
    Floats PullDense(uint32_t table = kDense) const {
        Floats values(5, NAN);
        const rankcall_ps_region region = {values.data(), values.size()};
        CHECK_OK(Do(error, rankcall_ps_client_pull_dense, table, &region, 1));
        return values;
    }
    void Push(uint32_t table, const Keys &keys, const Floats &values) const {
        const auto rows = Rows(keys, values);
        CHECK_OK(Do(error, rankcall_ps_client_push_sparse, table, &rows));
    }
    Floats Pull(uint32_t table, const Keys &keys, size_t width) const {
        Floats values(keys.size() * width, NAN);
        const auto rows = Rows(keys, values);
        CHECK_OK(Do(error, rankcall_ps_client_pull_sparse, table, &rows));
        return values;
    }
    std::vector<int64_t> Stat(uint32_t table) const {
        Future future;
        Start(future, rankcall_ps_client_table_stat, table);
        CHECK_OK(future.Wait(error));
        const auto stat = Result<rankcall_ps_stat>(future);
        return {stat.rows, stat.extended, stat.steps};
    }
    rankcall_code Next(rankcall_error *error, int64_t timeoutMs = kWaitLimitMs) {
        return rankcall_ps_client_next_message(handle, timeoutMs, &got, error);
    }

    rankcall_ps_client *handle = nullptr;
    rankcall_ps_message got = Blank<rankcall_ps_message>();
};

// Two servers and the client of trainer 0. Until a server is started, the calls to it wait.
struct Job {
    explicit Job(int32_t started = 2) {
        for (int32_t index = 0; index < started; index++) {
            Start(index);
        }
    }
    ~Job() {
        for (rankcall_ps_server *server : servers) {
            rankcall_ps_server_destroy(server, nullptr);
        }
    }

    void Start(int32_t index, void (*adjust)(rankcall_ps_server_config &) = nullptr) {
        auto config = ServerConfig(index, table.entries[index]);
        config.data_dir = directory;
        config.transport = transport;
        if (adjust != nullptr) {
            adjust(config);
        }
        CHECK_OK(rankcall_ps_server_create(&config, &servers[index], error));
    }

    const char *directory = nullptr;
    const rankcall_transport *transport = nullptr;
    Table table{2};
    rankcall_ps_server *servers[2] = {};
    Client client{table};
};

// Two clients that know each other. They need no server.
struct Pair {
    Pair() {
        for (Client *client : {&sender, &receiver}) {
            CHECK_OK(rankcall_ps_client_connect_clients(*client, clients.entries.data(), 2, 0, 0, -1, error));
        }
    }
    void Send(Future &sent, uint32_t type, const char *text) const {
        sender.Start(sent, rankcall_ps_client_send_to_client, 0, type, text, std::strlen(text));
    }

    Table servers{2}, clients{2};
    Client receiver{servers, 0, clients.entries[0]}, sender{servers, 1, clients.entries[1]};
};

struct Directory {
    Directory() { CHECK(mkdtemp(path.data()) != nullptr); }
    ~Directory() { CHECK_EQ(std::system(("rm -r " + path).c_str()), 0); }

    std::string Read(const std::string &name) const {
        FILE *file = std::fopen((path + "/" + name).c_str(), "rb");
        CHECK(file != nullptr);
        std::string content(4096, '\0');
        content.resize(std::fread(content.data(), 1, content.size(), file));
        std::fclose(file);
        return content;
    }

    std::string path = "ps-test-XXXXXX";
};

using Counts = std::vector<int64_t>;

} // namespace ps_test

#endif
