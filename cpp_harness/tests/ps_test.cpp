// The parameter server through the C ABI. The Go tests have the wire, the update rules and the files.
#include "ps_fixture.h"

using namespace ps_test;

TEST(a_ps_client_knows_shapes_and_owners_without_a_server) {
    Job job(0);
    const auto shapeOf = [&](uint32_t table) {
        auto shape = Blank<rankcall_ps_shape>();
        CHECK_OK(rankcall_ps_client_shape(job.client, table, &shape, error));
        return Keys{shape.size, shape.pull_width, shape.push_width};
    };
    CHECK_EQ(shapeOf(kDense), Keys{5, 0, 0});
    CHECK_EQ(shapeOf(kSparse), Keys{0, 2, 5});
    CHECK_EQ(shapeOf(kCtr), Keys{0, 4, 5});
    CHECK_EQ(shapeOf(kGeo), Keys{0, 1, 1});
    const uint64_t keys[] = {4, UINT64_MAX, 7};
    Ranks owners(3, -1);
    CHECK_OK(rankcall_ps_client_servers_of(job.client, kSparse, keys, 3, owners.data(), error));
    CHECK_EQ(owners, Ranks{0, 1, 1});
    CHECK_OK(rankcall_ps_client_servers_of(job.client, kGeo, nullptr, 0, nullptr, error));
    CHECK_EQ(job.client.Pull(kSparse, {}, 2), Floats{});
}

TEST(dense_regions_need_not_end_where_the_servers_shares_do) {
    Job job;
    float head[] = {1, 2}, tail[] = {3, 4, 5};
    const rankcall_ps_region regions[] = {{head, 2}, {nullptr, 0}, {tail, 3}};
    CHECK_OK(job.client.Do(error, rankcall_ps_client_push_dense_param, kDense, regions, 3));
    job.client.PushDense(kDense, {1, 1, 1, 1, -1});
    Future pulled;
    job.client.Start(pulled, rankcall_ps_client_pull_dense, kDense, regions, 3);
    CHECK_OK(pulled.Wait(error));
    CHECK(pulled.outcome.data == nullptr && pulled.outcome.size == 0 && pulled.Peers().empty());
    CHECK_EQ(Floats(head, head + 2), Floats{0, 1});
    CHECK_EQ(Floats(tail, tail + 3), Floats{2, 3, 6});
}

TEST(sparse_rows_are_pushed_counted_and_shrunk) {
    Job job;
    job.client.Push(kCtr, {1, 2, 1}, {0, 1, 0, 2, 0, /**/ 0, 1, 0, 5, 0, /**/ 0, 1, 0, 1, 0});
    CHECK_EQ(job.client.Pull(kCtr, {2, 1, 9, 2}, 4),
             Floats{1, 0, -5, 0, /**/ 2, 0, -3, 0, /**/ 0, 0, 0, 0, /**/ 1, 0, -5, 0});
    const Keys odd = {3};
    const Floats clicked = {0, 1, 1, 4, 0};
    const auto rows = Rows(odd, clicked);
    CHECK_REFUSED(ARGUMENT, "belongs to server 1",
                  job.client.Do(error, rankcall_ps_client_push_sparse_partial, kCtr, 0, &rows));
    CHECK_OK(job.client.Do(error, rankcall_ps_client_push_sparse_partial, kCtr, 1, &rows));
    CHECK_EQ(job.client.Stat(kCtr), Counts{3, 1, 0});
    CHECK_OK(job.client.Do(error, rankcall_ps_client_shrink, kCtr));
    CHECK_EQ(job.client.Stat(kCtr), Counts{1, 1, 0});
    CHECK_EQ(job.client.Pull(kCtr, odd, 4)[2], -4);

    for (const int64_t steps : {int64_t{1} << 40, int64_t{2}}) {
        CHECK_OK(job.client.Do(error, rankcall_ps_client_push_global_step, kStep, steps));
    }
    CHECK_EQ(job.client.Stat(kStep), Counts{0, 0, (int64_t{1} << 40) + 2});
}

TEST(geo_rows_come_aligned_and_outlive_their_client) {
    Job job;
    const Keys keys = {1, 2, 3, 5};
    const Floats start = {10, 20, 30, 50};
    const auto rows = Rows(keys, start);
    CHECK_OK(job.client.Do(error, rankcall_ps_client_push_sparse_param, kGeo, &rows));
    job.client.Push(kGeo, keys, {1, 2, 3, 5});
    Future first, second;
    job.client.Start(first, rankcall_ps_client_pull_geo_param, kGeo, 1);
    job.client.Start(second, rankcall_ps_client_pull_geo_param, kGeo, 1);
    CHECK_OK(second.Wait(error));
    CHECK(second.outcome.data == nullptr && second.outcome.size == 0);
    CHECK_OK(first.Wait(error));
    CHECK_OK(rankcall_ps_client_destroy(job.client, error));
    CHECK(first.outcome.size == 3 * (8 + 4) && reinterpret_cast<uintptr_t>(first.outcome.data) % 8 == 0);
    const auto *pulledKeys = static_cast<const uint64_t *>(first.outcome.data);
    const auto *pulled = reinterpret_cast<const float *>(pulledKeys + 3);
    CHECK_EQ(Keys(pulledKeys, pulledKeys + 3), Keys{1, 3, 5});
    CHECK_EQ(Floats(pulled, pulled + 3), Floats{11, 33, 55});
}

TEST(a_pull_that_is_given_up_never_writes_again) {
    Job job(0);
    const Keys keys = {0, 1};
    Floats dense(5, 7), sparse(2, 7);
    const rankcall_ps_region region = {dense.data(), dense.size()};
    const auto rows = Rows(keys, sparse);
    {
        Future first, second;
        job.client.Start(first, rankcall_ps_client_pull_dense, kDense, &region, 1);
        job.client.Start(second, rankcall_ps_client_pull_sparse, kGeo, &rows);
        CHECK(first.Pending() && second.Pending());
    }
    CHECK_FAILS(TIMEOUT, "server 0",
                rankcall_ps_client_pull_sparse(job.client, kGeo, &rows, 1, nullptr, error));
    Future late, cancelled;
    CHECK_OK(rankcall_ps_client_pull_dense(job.client, kDense, &region, 1, 1, &late.handle, error));
    CHECK_REFUSED(TIMEOUT, "server 0", late.Wait(error));
    job.client.Start(cancelled, rankcall_ps_client_pull_dense, kDense, &region, 1);
    CHECK_OK(rankcall_future_cancel(cancelled.handle, error));
    CHECK_EQ(cancelled.Wait(nullptr), RANKCALL_ERR_CANCELLED);
    job.Start(0);
    job.Start(1);
    CHECK_EQ(job.client.PullDense(), Floats(5, 0)); // It is answered after all those.
    CHECK_EQ(dense, Floats(5, 7));
    CHECK_EQ(sparse, Floats(2, 7));
}

TEST(a_pull_may_be_freed_while_its_reply_is_coming) {
    Job job;
    Keys keys(20000);
    std::iota(keys.begin(), keys.end(), 0);
    for (size_t round = 0; round < 100; round++) {
        Floats values(keys.size());
        const auto rows = Rows(keys, values);
        {
            Future pulled;
            job.client.Start(pulled, rankcall_ps_client_pull_sparse, kGeo, &rows);
            std::this_thread::sleep_for(std::chrono::microseconds(10 * round)); // Varies the moment.
        }
        const size_t kept = check::kSanitized ? 0 : keys.size(); // The sanitizer watches freed memory.
        values.assign(kept, 7);
        values.shrink_to_fit();
        job.client.PullDense();
        CHECK(values == Floats(kept, 7));
    }
}

TEST(a_push_is_copied_and_goes_on_without_its_future) {
    Job job(0);
    {
        Keys keys = {0, 1};
        Floats values = {3, 4}, gradient(5, 1);
        const auto rows = Rows(keys, values);
        const rankcall_ps_region region = {gradient.data(), gradient.size()};
        Future sparse, dense;
        job.client.Start(sparse, rankcall_ps_client_push_sparse, kGeo, &rows);
        job.client.Start(dense, rankcall_ps_client_push_dense, kDense, &region, 1);
        keys[0] = 2;
        values[1] = gradient[0] = 9;
    }
    Future flushed;
    job.client.Start(flushed, rankcall_ps_client_flush);
    job.Start(0);
    CHECK(flushed.Pending());
    job.Start(1);
    CHECK_OK(flushed.Wait(error));
    Client other(job.table, 1);
    CHECK_EQ(other.Pull(kGeo, {0, 1}, 1), Floats{3, 4});
    CHECK_EQ(other.PullDense(), Floats(5, -1));
}

TEST(a_failure_names_its_server_and_the_next_flush_has_it) {
    Job job(1);
    job.Start(1, [](rankcall_ps_server_config &config) { config.servers = 3; });
    Floats gradient(5, 1);
    const rankcall_ps_region region = {gradient.data(), gradient.size()};
    Future pushed;
    job.client.Start(pushed, rankcall_ps_client_push_dense, kDense, &region, 1);
    CHECK_REFUSED(REFUSED, job.table.entries[1], pushed.Wait(error));
    CHECK_EQ(pushed.Peers(), Ranks{1});
    CHECK_FAILS(REFUSED, "it is server 1 of 3", job.client.Do(error, rankcall_ps_client_flush));
    CHECK_OK(job.client.Do(error, rankcall_ps_client_flush));

    auto hasty = Blank<rankcall_transport>();
    hasty.connect_timeout_ms = 1;
    Client lonely(Table(2), 0, nullptr, &hasty);
    Future unreached;
    lonely.Start(unreached, rankcall_ps_client_table_stat, kSparse);
    CHECK_REFUSED(NETWORK, "server 0", unreached.Wait(error));
    CHECK_EQ(unreached.Peers(), Ranks{0, 1});
    CHECK(unreached.outcome.size == 0 && unreached.outcome.brpc_code != 0);
}

TEST(a_push_that_finds_no_room_sends_nothing) {
    Job job(0);
    const auto transport = SmallQueues();
    Client client(job.table, 1, nullptr, &transport);
    Keys keys(41, 1);
    keys[0] = 0; // Server 0 has room throughout.
    const Floats ones(keys.size(), 1);
    const auto rows = Rows(keys, ones);
    float accepted = 0;
    for (rankcall_code code = RANKCALL_OK; code == RANKCALL_OK; accepted += code == RANKCALL_OK) {
        Future pushed;
        code = rankcall_ps_client_push_sparse(client, kGeo, &rows, -1, &pushed.handle, nullptr);
        CHECK(code == RANKCALL_OK ? accepted < 3 : code == RANKCALL_ERR_BUSY && pushed.handle == nullptr);
    }
    job.Start(0);
    job.Start(1);
    CHECK_OK(client.Do(error, rankcall_ps_client_flush));
    CHECK(accepted > 0);
    CHECK_EQ(client.Pull(kGeo, {0, 1}, 1), Floats{accepted, 40 * accepted});
}

TEST(a_ps_barrier_applies_the_mean_and_lets_a_trainer_leave) {
    Job job;
    Client other(job.table, 1);
    job.client.PushDense(kSync, Floats(5, 1));
    other.PushDense(kSync, Floats(5, 3));
    Future first;
    job.client.Start(first, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_SEND_BARRIER);
    CHECK(first.Pending());
    CHECK_EQ(other.PullDense(kSync), Floats(5, 0));
    CHECK_OK(other.Do(error, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_RECV_BARRIER));
    CHECK_OK(first.Wait(error));
    CHECK_EQ(other.PullDense(kSync), Floats(5, -2));
    CHECK_OK(other.Do(error, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_LEAVE));
    CHECK_OK(job.client.Do(error, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_SEND_BARRIER));
}

TEST(a_ps_barrier_names_the_trainer_that_is_late_or_dead) {
    Job hasty(0), patient;
    for (const int32_t index : {0, 1}) {
        hasty.Start(index, [](rankcall_ps_server_config &config) { config.barrier_timeout_ms = 1; });
    }
    Future late, dead;
    hasty.client.Start(late, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_SEND_BARRIER);
    CHECK_REFUSED(TIMEOUT, "trainers 1", late.Wait(error));
    CHECK_EQ(late.Peers(), Ranks{1});

    Client(patient.table, 1).PushDense(kDense, Floats(5, 1));
    patient.client.Start(dead, rankcall_ps_client_barrier, kBarrier, RANKCALL_PS_SEND_BARRIER);
    CHECK_REFUSED(PEER, "trainers 1", dead.Wait(error));
    CHECK_EQ(dead.Peers(), Ranks{1});
}

TEST(tables_are_saved_cleared_loaded_and_exported) {
    const Directory directory;
    Job job(0);
    job.directory = directory.path.c_str();
    job.Start(0);
    job.Start(1);
    const Client &client = job.client;
    client.PushDense(kDense, {1, 2, 3, 4, 5});
    client.Push(kSparse, {0, 1}, {0, 1, 0, 1, 0, /**/ 0, 2, 2, 1, 0});
    client.Push(kGeo, {0, 1}, {3, 4});
    CHECK_OK(
        client.Do(error, rankcall_ps_client_save, RANKCALL_PS_ALL_TABLES, "all", RANKCALL_PS_CHECKPOINT));
    CHECK_OK(client.Do(error, rankcall_ps_client_save, kSparse, "base", RANKCALL_PS_BASE));
    CHECK_OK(client.Do(error, rankcall_ps_client_clear, kDense));
    CHECK_EQ(client.PullDense(), Floats(5, 0));
    CHECK_EQ(client.Stat(kSparse), Counts{2, 1, 0});
    CHECK_OK(client.Do(error, rankcall_ps_client_clear, RANKCALL_PS_ALL_TABLES));
    CHECK_OK(client.Do(error, rankcall_ps_client_load, kSparse, "base"));
    CHECK_EQ(client.Stat(kSparse), Counts{1, 1, 0});
    CHECK_EQ(client.Stat(kGeo), Counts{0, 0, 0});
    CHECK_OK(client.Do(error, rankcall_ps_client_load, RANKCALL_PS_ALL_TABLES, "all"));
    CHECK_EQ(client.PullDense(), Floats{-1, -2, -3, -4, -5});
    CHECK_REFUSED(REFUSED, "absent", client.Do(error, rankcall_ps_client_load, kDense, "absent"));

    CHECK_OK(client.Do(error, rankcall_ps_client_recv_and_save_table, kGeo, job.directory));
    const float rows[] = {3, 4, 0};
    const std::string tensor = directory.Read("rows");
    CHECK(tensor.size() > sizeof rows);
    CHECK_EQ(tensor.substr(tensor.size() - sizeof rows), Text(rows, sizeof rows));
    const std::string file = directory.path + "/rows";
    CHECK_REFUSED(FILE, "not a directory",
                  client.Do(error, rankcall_ps_client_recv_and_save_table, kGeo, file.c_str()));
}

TEST(the_profile_is_json_with_each_server) {
    Job job;
    const auto profile = [&](bool withPulls) {
        CHECK_OK(job.client.Do(error, rankcall_ps_client_start_profiler));
        for (int i = 0; withPulls && i < 3; i++) {
            job.client.PullDense();
        }
        Future stopped;
        job.client.Start(stopped, rankcall_ps_client_stop_profiler);
        CHECK_OK(stopped.Wait(error));
        return Text(stopped.outcome.data, stopped.outcome.size);
    };
    const std::string json = profile(true);
    CHECK_CONTAINS(json, R"([{"server":0,"command":"pull_dense","table":0,"calls":3,"bytes":)");
    CHECK_CONTAINS(json, R"({"server":1,"command":"pull_dense","table":0,"calls":3,"bytes":)");
    CHECK_EQ(json.back(), ']');
    CHECK_EQ(profile(false), "[]");
    CHECK_REFUSED(REFUSED, "not been started", job.client.Do(error, rankcall_ps_client_stop_profiler));
}

TEST(a_ps_server_is_waited_for_until_a_client_stops_it) {
    Job job;
    char address[64];
    size_t needed = 0;
    CHECK_OK(rankcall_ps_server_address(job.servers[1], address, sizeof address, &needed, error));
    CHECK_EQ(std::string(address), job.table.entries[1]);
    CHECK_EQ(needed, std::strlen(address) + 1);
    const auto wait = [&] { return rankcall_ps_server_wait(job.servers[0], -1, nullptr); };
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_ps_server_wait(job.servers[0], 0, error));
    CHECK_EQ(Cancelled(wait, [&] { return rankcall_ps_server_cancel(job.servers[0], nullptr); }),
             RANKCALL_ERR_CANCELLED);
    CHECK(EndedBy(wait, [&] { return rankcall_ps_server_destroy(job.servers[0], nullptr); }));
    job.Start(0);
    auto waiting = InBackground(wait);
    CHECK(StillBlocked(waiting));
    CHECK_OK(job.client.Do(error, rankcall_ps_client_stop_server));
    CHECK_EQ(Await(waiting), RANKCALL_OK);
    CHECK_OK(rankcall_ps_server_wait(job.servers[1], kWaitLimitMs, error));
}

TEST(the_waits_of_a_ps_client_end_with_a_cancel_and_its_work_with_the_client) {
    Job job;
    const auto barrier = [&] { return job.client.Do(nullptr, rankcall_ps_client_barrier, kBarrier, 0); };
    Future future;
    job.client.Start(future, rankcall_ps_client_barrier, kBarrier, 0);
    CHECK_EQ(Cancelled(barrier, [&] { return rankcall_ps_client_cancel(job.client, nullptr); }),
             RANKCALL_ERR_CANCELLED);
    CHECK(future.Pending());
    auto listening = InBackground([&] { return job.client.Next(nullptr); });
    CHECK(EndedBy(barrier, [&] { return rankcall_ps_client_destroy(job.client, nullptr); }));
    const rankcall_code code = Await(listening);
    CHECK(code == RANKCALL_ERR_CANCELLED || code == RANKCALL_ERR_HANDLE);
    CHECK_REFUSED(STATE, "closed", future.Wait(error));
}

TEST(finalize_waits_for_the_pushes_and_closes_the_client) {
    Job job(1);
    int fd = -1;
    CHECK_OK(rankcall_ps_client_fd(job.client, &fd, error));
    Future pushed, finalized;
    job.client.Start(pushed, rankcall_ps_client_push_global_step, kStep, 4);
    job.client.Start(finalized, rankcall_ps_client_finalize);
    CHECK(finalized.Pending() && !Readable(fd));
    job.Start(1);
    CHECK_OK(finalized.Wait(error));
    CHECK_OK(pushed.Wait(error));
    CHECK(Readable(fd));
    CHECK_REFUSED(STATE, "closed", job.client.Next(error));
    CHECK_REFUSED(STATE, "closed", job.client.Do(error, rankcall_ps_client_shrink, kSparse));
    CHECK_EQ(Client(job.table).Stat(kStep), Counts{0, 0, 4});

    Client lonely(Table(2));
    Future lost;
    lonely.Start(lost, rankcall_ps_client_push_global_step, kStep, 4);
    CHECK_FAILS(TIMEOUT, "unanswered", rankcall_ps_client_finalize(lonely, 1, nullptr, error));
    CHECK_REFUSED(STATE, "closed", lost.Wait(error));
}

TEST(a_message_between_clients_ends_with_its_answer) {
    Pair pair;
    Client &receiver = pair.receiver;
    char address[64];
    CHECK_OK(rankcall_ps_client_address(receiver, address, sizeof address, nullptr, error));
    CHECK_EQ(std::string(address), pair.clients.entries[0]);
    CHECK_OK(rankcall_ps_client_address(Client(pair.servers), address, sizeof address, nullptr, error));
    CHECK_EQ(std::string(address), "");
    int fd = -1;
    CHECK_OK(rankcall_ps_client_fd(receiver, &fd, error));
    CHECK(!Readable(fd));

    Future first, second;
    pair.Send(first, UINT32_MAX, "hello");
    pair.Send(second, 0, "");
    CHECK(Readable(fd, kWaitLimitMs));
    CHECK_OK(receiver.Next(error, 0));
    const rankcall_ps_message got = receiver.got;
    CHECK(got.type == UINT32_MAX && got.from == 1 && first.Pending() && !Readable(fd));
    CHECK_REFUSED(TIMEOUT, "timed out", receiver.Next(error, 0));
    CHECK_EQ(Text(got.data, got.size), "hello");
    CHECK_OK(rankcall_ps_client_answer(receiver, got.id, nullptr, error));
    CHECK_OK(first.Wait(error));
    CHECK_REFUSED(STATE, "no message is open", rankcall_ps_client_answer(receiver, got.id, nullptr, error));

    CHECK_OK(receiver.Next(error));
    CHECK(receiver.got.data == nullptr && receiver.got.size == 0);
    CHECK_OK(rankcall_ps_client_answer(receiver, receiver.got.id, "not today", error));
    CHECK_REFUSED(REFUSED, "not today", second.Wait(error));
    CHECK_EQ(second.Peers(), Ranks{0});
}

TEST(a_message_that_was_taken_outlasts_finalize) {
    Pair pair;
    Future sent;
    pair.Send(sent, 1, "hello");
    CHECK_OK(pair.receiver.Next(error));
    CHECK_OK(pair.receiver.Do(error, rankcall_ps_client_finalize));
    const rankcall_code code = sent.Wait(nullptr); // The refusal may not leave before the connection closes.
    CHECK(code == RANKCALL_ERR_REFUSED || code == RANKCALL_ERR_PEER);
    CHECK_EQ(Text(pair.receiver.got.data, pair.receiver.got.size), "hello");
    CHECK_OK(rankcall_ps_client_destroy(pair.receiver, error));
}

TEST(both_ends_of_a_parameter_server_log) {
    Logged serverLog, clientLog;
    Job job(0);
    job.transport = &serverLog;
    job.Start(0);
    job.Start(1);
    CHECK_FAILS(REFUSED, "data directory", job.client.Do(error, rankcall_ps_client_save, kDense, "x", 0));
    while (serverLog.lines.find("refused a request") == std::string::npos) {
        CHECK_OK(rankcall_ps_server_wait_log(job.servers[0], kWaitLimitMs, error));
    }

    const Table listener(1);
    Client client(job.table, 1, listener.entries[0], &clientLog);
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_ps_client_wait_log(client, 0, error));
    const auto port = static_cast<uint16_t>(std::atoi(std::strchr(listener.entries[0], ':') + 1));
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(connect(fd, reinterpret_cast<const sockaddr *>(&address), sizeof address) == 0);
    CHECK_EQ(write(fd, "this is not a frame", 19), 19);
    CHECK_OK(rankcall_ps_client_wait_log(client, kWaitLimitMs, error));
    CHECK_CONTAINS(clientLog.lines, "127.0.0.1");
    close(fd);
}

TEST(bad_configurations_of_a_parameter_server_are_named) {
    const Table table(2);
    struct Configs {
        rankcall_ps_server_config server;
        rankcall_ps_client_config client;
        rankcall_ps_tables tables;
        rankcall_ps_table table;
    };
    enum { kServer = 1, kClient = 2, kBoth = 3 };
    const auto bad = [&](int ends, const char *cause, void (*spoil)(Configs &)) {
        Configs c = {ServerConfig(), ClientConfig(table), *Tables(), Tables()->declared[0]};
        c.server.tables = c.client.tables = &c.tables;
        c.tables.declared = &c.table;
        c.tables.declared_count = 1;
        spoil(c);
        auto *server = reinterpret_cast<rankcall_ps_server *>(1);
        auto *client = reinterpret_cast<rankcall_ps_client *>(1);
        if (ends & kServer) {
            CHECK_REFUSED(ARGUMENT, cause, rankcall_ps_server_create(&c.server, &server, error));
            CHECK(server == nullptr);
        }
        if (ends & kClient) {
            CHECK_REFUSED(ARGUMENT, cause, rankcall_ps_client_create(&c.client, &client, error));
            CHECK(client == nullptr);
        }
    };
    static const rankcall_transport unsized = {};
    bad(kBoth, "struct_size", [](Configs &c) {
        c.server.struct_size = TOO_SHORT(rankcall_ps_server_config),
        c.client.struct_size = TOO_SHORT(rankcall_ps_client_config);
    });
    bad(kBoth, "rankcall_transport", [](Configs &c) { c.server.transport = c.client.transport = &unsized; });
    bad(kBoth, "tables are missing", [](Configs &c) { c.server.tables = c.client.tables = nullptr; });
    bad(kBoth, "rankcall_ps_tables",
        [](Configs &c) { c.tables.struct_size = TOO_SHORT(rankcall_ps_tables); });
    bad(kBoth, "rankcall_ps_table", [](Configs &c) { c.table.struct_size = TOO_SHORT(rankcall_ps_table); });
    bad(kBoth, "NULL but not empty", [](Configs &c) { c.tables.declared = nullptr; });
    bad(kBoth, "the configuration", [](Configs &c) { c.tables.text = "server_param {"; });
    bad(kBoth, "two tables", [](Configs &c) { c.table.id = kStep; });
    bad(kBoth, "not a kind", [](Configs &c) { c.table.kind = 7; });
    bad(kBoth, "\"lamb\"", [](Configs &c) { c.table.rule = "lamb"; });
    bad(kBoth, "4294967301", [](Configs &c) { c.table.size += int64_t{1} << 32; });
    bad(kBoth, "NaN", [](Configs &c) { c.table.initial_range = NAN; });
    bad(kServer, "not 2", [](Configs &c) { c.server.index = 2; });
    bad(kServer, "address", [](Configs &c) { c.server.listen = nullptr; });
    bad(kServer, "peers", [](Configs &c) { c.server.peers = &c.server.listen, c.server.peer_count = 1; });
    bad(kServer, "NULL but not empty", [](Configs &c) { c.server.peer_count = 2; });
    bad(kServer, "data directory", [](Configs &c) { c.server.load = "s"; });
    bad(kServer, "NULL but not empty", [](Configs &c) { c.server.load_table_count = 1; });
    bad(kServer, "no save",
        [](Configs &c) { c.server.load_tables = &c.table.id, c.server.load_table_count = 1; });
    bad(kClient, "no servers", [](Configs &c) { c.client.server_count = 0; });
    bad(kClient, "NULL but not empty", [](Configs &c) { c.client.servers = nullptr; });
    bad(kClient, "not -1", [](Configs &c) { c.client.id = -1; });

    rankcall_ps_server *server;
    rankcall_ps_client *client;
    const auto serverConfig = ServerConfig();
    const auto clientConfig = ClientConfig(table);
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_server_create(nullptr, &server, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_create(nullptr, &client, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_server_create(&serverConfig, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_create(&clientConfig, nullptr, error));
}

TEST(bad_arguments_of_a_ps_client_are_named) {
    Job job;
    const Client &client = job.client;
    const auto bad = [&](const char *cause, auto function, auto... arguments) {
        auto *future = reinterpret_cast<rankcall_future *>(1);
        CHECK_REFUSED(ARGUMENT, cause, function(client, arguments..., -1, &future, error));
        CHECK(future == nullptr);
    };
    float values[5] = {1, 1, 1, 1, NAN};
    const uint64_t keys[] = {1};
    const rankcall_ps_region regions[] = {{values, 5}, {values, 4}, {nullptr, 5}, {values, SIZE_MAX}};
    bad("NaN", rankcall_ps_client_push_dense, kDense, regions, 1);
    bad("not 4", rankcall_ps_client_push_dense_param, kDense, regions + 1, 1);
    bad("NULL but not empty", rankcall_ps_client_pull_dense, kDense, regions + 2, 1);
    bad("limit", rankcall_ps_client_pull_dense, kDense, regions + 3, 1);
    bad("NULL but not empty", rankcall_ps_client_pull_dense, kDense, nullptr, 1);
    bad("no table 7", rankcall_ps_client_pull_dense, kAbsent, regions, 1);
    const rankcall_ps_rows rows[] = {
        {keys, 1, values, 5}, {nullptr, 1, values, 5}, {keys, 1, nullptr, 5}, {keys, SIZE_MAX, values, 5}};
    bad("NaN", rankcall_ps_client_push_sparse, kSparse, rows);
    bad("room for 5", rankcall_ps_client_pull_sparse, kSparse, rows);
    bad("geo", rankcall_ps_client_push_sparse_param, kSparse, rows);
    bad("keys is NULL", rankcall_ps_client_push_sparse, kSparse, rows + 1);
    bad("values is NULL", rankcall_ps_client_push_sparse, kSparse, rows + 2);
    bad("limit", rankcall_ps_client_push_sparse, kSparse, rows + 3);
    bad("rows is NULL", rankcall_ps_client_pull_sparse, kSparse, nullptr);
    bad("no server -1", rankcall_ps_client_push_sparse_partial, kSparse, -1, rows);
    bad("no server 2", rankcall_ps_client_pull_geo_param, kGeo, 2);
    bad("negative", rankcall_ps_client_push_global_step, kStep, -1);
    bad("not 3", rankcall_ps_client_barrier, kBarrier, 3);
    bad("not 4", rankcall_ps_client_save, kDense, "x", 4);
    bad("path is NULL", rankcall_ps_client_load, kDense, nullptr);
    bad("path is NULL", rankcall_ps_client_merge, kDense, nullptr);
    bad("no table 7", rankcall_ps_client_is_initial, kAbsent);
    bad("no client 0", rankcall_ps_client_send_to_client, 0, 1, "x", 1);
    bad("NULL but not empty", rankcall_ps_client_send_to_client, 0, 1, nullptr, 1);
    CHECK_REFUSED(ARGUMENT, "future", client.Do(error, rankcall_ps_client_table_stat, kSparse));
    CHECK_REFUSED(ARGUMENT, "future", client.Do(error, rankcall_ps_client_is_initial, kSparse));
    CHECK_REFUSED(ARGUMENT, "future", client.Do(error, rankcall_ps_client_pull_geo_param, kGeo, 0));
    CHECK_EQ(client.PullDense(), Floats(5, 0));
    CHECK_EQ(client.Stat(kSparse), Counts{0, 0, 0});

    auto shape = Blank<rankcall_ps_shape>();
    auto message = Blank<rankcall_ps_message>();
    CHECK_REFUSED(ARGUMENT, "no table 7", rankcall_ps_client_shape(client, kAbsent, &shape, error));
    shape.struct_size = TOO_SHORT(rankcall_ps_shape);
    message.struct_size = TOO_SHORT(rankcall_ps_message);
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_ps_client_shape(client, kDense, &shape, error));
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_ps_client_next_message(client, 0, &message, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_shape(client, kDense, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_next_message(client, 0, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_servers_of(client, kGeo, keys, 1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_connect_clients(client, nullptr, 1, 0, 0, 0, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_ps_client_fd(client, nullptr, error));
}

TEST(bad_handles_of_a_parameter_server_are_refused) {
    Job job;
    auto *serverAsClient = reinterpret_cast<rankcall_ps_client *>(job.servers[1]);
    const Client other(job.table);
    auto *clientAsServer = reinterpret_cast<rankcall_ps_server *>(other.handle);
    CHECK_OK(rankcall_ps_client_destroy(job.client, error));
    CHECK_OK(rankcall_ps_server_destroy(job.servers[0], error));
    char text[64];
    int fd;
    auto shape = Blank<rankcall_ps_shape>();
    for (rankcall_ps_client *client : {job.client.handle, serverAsClient, {}}) {
        auto *future = reinterpret_cast<rankcall_future *>(1);
        for (const rankcall_code code : {
                 rankcall_ps_client_flush(client, -1, &future, nullptr),
                 rankcall_ps_client_cancel(client, nullptr),
                 rankcall_ps_client_wait_log(client, 0, nullptr),
                 rankcall_ps_client_shape(client, kDense, &shape, nullptr),
                 rankcall_ps_client_servers_of(client, kGeo, nullptr, 0, nullptr, nullptr),
                 rankcall_ps_client_address(client, text, sizeof text, nullptr, nullptr),
                 rankcall_ps_client_connect_clients(client, nullptr, 0, 0, 0, 0, nullptr),
                 rankcall_ps_client_next_message(client, 0, &job.client.got, nullptr),
                 rankcall_ps_client_answer(client, 1, nullptr, nullptr),
                 rankcall_ps_client_fd(client, &fd, nullptr),
             }) {
            CHECK_EQ(code, RANKCALL_ERR_HANDLE);
        }
        CHECK(future == nullptr);
    }
    for (rankcall_ps_server *server : {job.servers[0], clientAsServer, {}}) {
        CHECK_EQ(rankcall_ps_server_cancel(server, nullptr), RANKCALL_ERR_HANDLE);
        CHECK_EQ(rankcall_ps_server_wait(server, 0, nullptr), RANKCALL_ERR_HANDLE);
        CHECK_EQ(rankcall_ps_server_wait_log(server, 0, nullptr), RANKCALL_ERR_HANDLE);
        CHECK_EQ(rankcall_ps_server_address(server, text, sizeof text, nullptr, nullptr),
                 RANKCALL_ERR_HANDLE);
    }
    CHECK_EQ(rankcall_ps_client_destroy(serverAsClient, nullptr), RANKCALL_ERR_HANDLE);
    CHECK_EQ(rankcall_ps_server_destroy(clientAsServer, nullptr), RANKCALL_ERR_HANDLE);
}
