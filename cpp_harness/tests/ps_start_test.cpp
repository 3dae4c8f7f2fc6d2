// What a parameter server starts with, and how its tables are loaded later.
#include "ps_fixture.h"

using namespace ps_test;

namespace {

// A job that has trained a dense and a geo table, and has saved all tables to "s".
struct SavedJob : Job {
    SavedJob() : Job(0) {
        directory = files.path.c_str();
        Start(0);
        Start(1);
        client.PushDense(kDense, Floats(5, -1));
        client.Push(kGeo, {0, 1}, {3, 4});
        CHECK_OK(client.Do(error, rankcall_ps_client_save, RANKCALL_PS_ALL_TABLES, "s", 0));
    }
    void Restart(int32_t index, void (*adjust)(rankcall_ps_server_config &)) {
        CHECK_OK(rankcall_ps_server_destroy(servers[index], error));
        Start(index, adjust);
    }

    Directory files;
};

bool IsInitial(const Client &client, uint32_t table) {
    Future future;
    client.Start(future, rankcall_ps_client_is_initial, table);
    CHECK_OK(future.Wait(error));
    const auto flag = Result<uint8_t>(future);
    CHECK(flag <= 1);
    return flag == 1;
}

} // namespace

TEST(ps_servers_start_from_all_tables_of_a_save_or_from_some) {
    SavedJob job;
    for (const int32_t index : {0, 1}) {
        job.Restart(index, [](rankcall_ps_server_config &config) { config.load = "s"; });
    }
    CHECK_EQ(Client(job.table).PullDense(), Floats(5, 1));
    CHECK_EQ(Client(job.table).Pull(kGeo, {0, 1}, 1), Floats{3, 4});

    for (const int32_t index : {0, 1}) {
        job.Restart(index, [](rankcall_ps_server_config &config) {
            static const uint32_t tables[] = {kSparse, kGeo};
            config.load = "s";
            config.load_tables = tables;
            config.load_table_count = std::size(tables);
        });
    }
    CHECK_EQ(Client(job.table).PullDense(), Floats(5, 0));
    CHECK_EQ(Client(job.table).Pull(kGeo, {0, 1}, 1), Floats{3, 4});
}

TEST(a_restarted_ps_server_is_named_until_a_load) {
    SavedJob job;
    job.Restart(1, nullptr);
    const Client client(job.table);
    Future saved;
    client.Start(saved, rankcall_ps_client_save, RANKCALL_PS_ALL_TABLES, "s", 0);
    CHECK_REFUSED(REFUSED, "server 1 has lost", saved.Wait(error));
    CHECK_EQ(saved.Peers(), Ranks{1});
    CHECK_OK(client.Do(error, rankcall_ps_client_load, RANKCALL_PS_ALL_TABLES, "s"));
    CHECK_EQ(client.PullDense(), Floats(5, 1));
}

TEST(only_a_merge_keeps_the_rows_that_the_save_lacks) {
    SavedJob job;
    job.client.Push(kGeo, {1, 2}, {1, 7});
    CHECK_OK(job.client.Do(error, rankcall_ps_client_merge, kGeo, "s"));
    CHECK_EQ(job.client.Pull(kGeo, {0, 1, 2}, 1), Floats{3, 4, 7});
    CHECK_OK(job.client.Do(error, rankcall_ps_client_load, kGeo, "s"));
    CHECK_EQ(job.client.Pull(kGeo, {0, 1, 2}, 1), Floats{3, 4, 0});
}

TEST(a_ps_server_refuses_rows_past_its_memory_limit) {
    Job job(1);
    job.Start(1, [](rankcall_ps_server_config &config) { config.memory_limit = 1000; });
    Keys keys(10000);
    std::iota(keys.begin(), keys.end(), 0);
    const Floats ones(keys.size(), 1);
    const auto rows = Rows(keys, ones);
    Future pushed;
    job.client.Start(pushed, rankcall_ps_client_push_sparse, kGeo, &rows);
    CHECK_REFUSED(REFUSED, "memory limit is 1000 bytes", pushed.Wait(error));
    CHECK_EQ(pushed.Peers(), Ranks{1});
}

TEST(a_table_is_initial_until_a_push_and_after_a_clear) {
    Job job;
    CHECK(IsInitial(job.client, kGeo));
    job.client.Push(kGeo, {1}, {1});
    CHECK(!IsInitial(job.client, kGeo) && IsInitial(job.client, kDense));
    CHECK_OK(job.client.Do(error, rankcall_ps_client_clear, kGeo));
    CHECK(IsInitial(job.client, kGeo));
}

TEST(the_peers_of_a_ps_server_give_the_number_of_servers) {
    Job job(1);
    auto config = ServerConfig(1, job.table.entries[1]);
    config.servers = 0;
    config.peers = job.table.entries.data();
    config.peer_count = job.table.entries.size();
    CHECK_OK(rankcall_ps_server_create(&config, &job.servers[1], error));
    CHECK_EQ(job.client.PullDense(), Floats(5, 0));
}

TEST(a_ps_server_reads_no_field_that_an_older_program_lacks) {
    Job job(1);
    job.Start(1, [](rankcall_ps_server_config &config) {
        config.struct_size = offsetof(rankcall_ps_server_config, peers);
        std::memset(reinterpret_cast<char *>(&config) + config.struct_size, 1,
                    sizeof config - config.struct_size);
    });
    job.client.Push(kGeo, {0, 1}, {3, 4});
    CHECK_EQ(job.client.Pull(kGeo, {0, 1}, 1), Floats{3, 4});
}
