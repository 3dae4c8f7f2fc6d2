// BrpcPsClient, used as Paddle's communicator uses it.
#include "rankcall/cpp/ps.hpp"

#include "cpp_paddle_fixture.h"

using namespace rankcall::paddle;

namespace {

using Floats = std::vector<float>;

enum : uint32_t { kDense, kSparse, kGeo, kBarrier };

// Every rule is SGD at the rate 1.
PsTables Tables() {
    PsTables tables;
    tables.declared = {PsTable(kDense, RANKCALL_PS_DENSE, 3, 1), PsTable(kSparse, RANKCALL_PS_SPARSE, 1, 1),
                       PsTable(kGeo, RANKCALL_PS_GEO, 2), PsTable(kBarrier, RANKCALL_PS_BARRIER)};
    tables.declared[kGeo].trainers = 1;
    tables.declared[kBarrier].trainers = 2;
    return tables;
}

struct Job {
    Floats Pull() {
        Floats values(3, -9);
        Region regions[] = {{values.data(), 1}, {values.data() + 1, 2}};
        CHECK_EQ(client.pull_dense(regions, 2, kDense).get(), 0);
        return values;
    }

    PsServer server{Tables(), "127.0.0.1:0"};
    BrpcPsClient client{Tables(), {server.address()}};
};

// A client whose server never starts.
BrpcPsClient Stranded(const LoopbackPort &port, Transport transport = {}) {
    transport.connect_timeout_ms = 30;
    return BrpcPsClient(Tables(), {port.address()}, 0, transport);
}

float ones[4] = {1, 1, 1, 1};

} // namespace

TEST(ps_dense_sgd_with_a_closure) {
    Job job;
    float start[3] = {1, 2, 3};
    const Region region(start, 3);
    std::future<int32_t> status = job.client.push_dense_param(&region, 1, kDense);
    CHECK_EQ(Await(status), 0);
    int response = 1;
    auto *closure = new DownpourBrpcClosure(1, [&](void *done) {
        response = static_cast<DownpourBrpcClosure *>(done)->check_response(0, PS_PUSH_DENSE_TABLE);
    });
    CHECK_EQ(job.client.push_dense_raw_gradient(kDense, ones, 4, closure).get(), 0);
    CHECK_EQ(response, 0);
    CHECK_EQ(job.Pull(), Floats{0, 1, 2});
    CHECK_EQ(job.client.clear().get(), 0);
    CHECK_EQ(job.Pull(), Floats{0, 0, 0});
    CHECK(!job.server.wait(0));
    CHECK_EQ(job.client.stop_server().get(), 0);
    CHECK(job.server.wait());
    job.client.finalize_worker();
    CHECK_THROWN("state", job.client.push_dense_raw_gradient(kDense, ones, 3).get());
}

TEST(ps_sparse_and_geo_rows) {
    Job job;
    const uint64_t keys[] = {5, 8};
    const float rows[2][5] = {{0, 1, 0, 2, 0}, {0, 1, 0, 3, 0}}, *pushed[] = {rows[0], rows[1]};
    job.client.push_sparse_raw_gradient(kSparse, keys, pushed, 2);
    job.client.push_sparse_raw_gradient_partial(kSparse, keys, pushed, 1, nullptr, 0);
    float first[2], second[2], *pulled[] = {first, second};
    job.client.pull_sparse(pulled, kSparse, keys, 2); // Dropping this future waits for the rows.
    CHECK_EQ((Floats{first[0], second[0]}), Floats{-4, -3});
    rankcall_ps_stat stat{};
    CHECK_EQ(job.client.print_table_stat(kSparse, &stat).get(), 0);
    CHECK_EQ(stat.rows, 2);

    job.client.push_sparse_param(kGeo, keys, pushed, 1);
    job.client.push_sparse_raw_gradient(kGeo, keys, pushed, 1);
    Floats values;
    std::vector<uint64_t> changed;
    CHECK_EQ(job.client.pull_geo_param(kGeo, &values, &changed, 0).get(), 0);
    CHECK_EQ(changed, std::vector<uint64_t>{5});
    CHECK_EQ(values, Floats{0, 2});
    job.client.finalize_worker();
}

TEST(ps_saves_and_loads_across_a_restart) {
    char directory[] = "cpp-ps-test-XXXXXX";
    PsServerOptions options;
    options.data_dir = mkdtemp(directory);
    const LoopbackPort port;
    BrpcPsClient client(Tables(), {port.address()});
    {
        PsServer server(Tables(), port.address(), options);
        client.push_dense_raw_gradient(kDense, ones, 3);
        CHECK_EQ(client.save(kDense, "day", "0").get(), 0);
    }
    PsServer server(Tables(), port.address(), options);
    Floats values(3);
    Region region(values.data(), 3);
    CHECK_EQ(client.pull_dense(&region, 1, kDense).get(), -1);
    client.load(kDense, "day", "0");
    CHECK_EQ(client.pull_dense(&region, 1, kDense).get(), 0);
    CHECK_EQ(values, Floats{-1, -1, -1});
    client.finalize_worker();
    CHECK_EQ(std::system((std::string("rm -r ") + directory).c_str()), 0);
}

TEST(ps_finalize_throws_only_the_failures_that_nobody_read) {
    Job job; // Its server has no data directory.
    CHECK_THROWN("must be a digit", job.client.save("day", "base"));
    CHECK_THROWN("argument", job.client.push_dense_raw_gradient(kDense, ones, 2));
    CHECK_EQ(job.client.load("day", "0").get(), -1);
    CHECK_EQ(job.client.last_error()->code(), RANKCALL_ERR_REFUSED);
    job.client.finalize_worker();

    Job careless;
    careless.client.save("day", "0").wait();
    CHECK_THROWN("refused", careless.client.finalize_worker());
}

TEST(ps_a_dropped_push_fails_flush_or_finalize_or_is_logged) {
    const LoopbackPort port;
    BrpcPsClient flushed = Stranded(port), finalized = Stranded(port);
    flushed.push_dense_raw_gradient(kDense, ones, 3);
    CHECK_EQ(flushed.flush().get(), -1);
    flushed.finalize_worker();

    // A closure cannot turn a failure into a success.
    const auto hide = [](void *done) { static_cast<DownpourBrpcClosure *>(done)->set_promise_value(0); };
    CHECK_EQ(finalized.push_dense_raw_gradient(kDense, ones, 3, new DownpourBrpcClosure(1, hide)).get(), -1);
    finalized.push_dense_raw_gradient(kDense, ones, 3);
    CHECK_THROWN("network", finalized.finalize_worker());

    paddle_test::Unread log;
    Stranded(port, log).push_dense_raw_gradient(kDense, ones, 3);
    CHECK_CONTAINS(log.lines, port.address());
}

TEST(ps_a_closure_may_throw_or_destroy_the_client_under_its_futures) {
    Job job;
    const auto fail = [](void *) { throw std::runtime_error("in the closure"); };
    CHECK_THROWN("in the closure",
                 job.client.push_dense_raw_gradient(kDense, ones, 3, new DownpourBrpcClosure(1, fail)).get());

    paddle_test::Unread log;
    Gate started;
    auto *client = new BrpcPsClient(Tables(), {job.server.address()}, 0, log);
    auto push = client->push_dense_raw_gradient(kDense, ones, 3, new DownpourBrpcClosure(1, [&](void *) {
                                                    started.Wait();
                                                    delete client;
                                                }));
    auto barrier = client->barrier(kBarrier, RANKCALL_PS_SEND_BARRIER); // The other trainer never comes.
    Floats values(3, -9);
    Region region(values.data(), 3);
    auto pull = client->pull_dense(&region, 1, kDense);
    started.Open();
    CHECK_EQ(push.get(), 0);
    CHECK_EQ(barrier.get(), -1);
    CHECK_EQ(pull.get(), -1);
    CHECK_EQ(values, Floats{-9, -9, -9});
}

TEST(ps_clients_send_one_another_messages) {
    const LoopbackPort server;
    BrpcPsClient sender(Tables(), {server.address()}, 0, {}, "127.0.0.1:0");
    BrpcPsClient receiver(Tables(), {server.address()}, 1, {}, "127.0.0.1:0");
    receiver.registe_client2client_msg_handler(101, [](int, int from, const std::string &text) {
        return text == "throw" ? throw std::runtime_error("bad shard") : text == "hello" && from == 0 ? 0 : 5;
    });
    sender.create_client2client_connection(60000, 60000, 3, {sender.address(), receiver.address()});
    CHECK_EQ(sender.send_client2client_msg(101, 1, "hello").get(), 0);
    const auto cause = [&](int type, const char *text) {
        CHECK_EQ(sender.send_client2client_msg(type, 1, text).get(), -1);
        return std::string(sender.last_error()->what());
    };
    CHECK_CONTAINS(cause(101, ""), "returned 5");
    CHECK_CONTAINS(cause(101, "throw"), "bad shard");
    CHECK_CONTAINS(cause(102, ""), "no handler");
}

TEST(ps_flush_fails_for_a_push_that_found_the_queue_full) {
    const LoopbackPort port;
    Transport transport;
    transport.max_body_size = transport.queue_size = 1024;
    transport.connect_timeout_ms = -1;
    BrpcPsClient client(Tables(), {port.address()}, 0, transport);
    std::vector<BrpcPsClient::Status> pushes;
    // The first push is taken, and not all of the others fit behind it.
    for (int i = 0; i < 300; i++) {
        pushes.push_back(client.push_dense_raw_gradient(kDense, ones, 3));
    }
    PsServer server(Tables(), port.address());
    for (auto &push : pushes) {
        push.wait();
    }
    CHECK_EQ(pushes[0].get(), 0);
    CHECK_EQ(client.last_error()->code(), RANKCALL_ERR_BUSY);
    CHECK_EQ(client.flush().get(), -1);
    CHECK_EQ(client.flush().get(), 0);
    client.finalize_worker();
}

TEST(ps_many_failed_pushes_hide_no_other_failure) {
    using rankcall::detail::Ticket;
    for (const Ticket::Kind kind : {Ticket::kOther, Ticket::kPush}) {
        rankcall::detail::Failures failures;
        for (int i = 0; i < 2000; i++) {
            failures.Record(failures.NewTicket(Ticket::kPush),
                            std::make_exception_ptr(std::runtime_error("early")));
        }
        const Ticket flush = failures.NewTicket(Ticket::kFlush);
        failures.Record(failures.NewTicket(kind), std::make_exception_ptr(std::runtime_error("late")));
        failures.MarkRead(flush);
        CHECK_THROWN("late", failures.ThrowUnread());
    }
}

TEST(ps_every_closure_may_wait_for_a_call) {
    Job job;
    Gate pushed;
    const auto flush = [&](void *) {
        pushed.Wait();
        auto flushed = job.client.flush();
        CHECK_EQ(Await(flushed), 0);
    };
    std::vector<BrpcPsClient::Status> pushes;
    for (int i = 0; i < 40; i++) {
        pushes.push_back(
            job.client.push_dense_raw_gradient(kDense, ones, 3, new DownpourBrpcClosure(1, flush)));
    }
    pushed.Open();
    for (auto &push : pushes) {
        CHECK_EQ(Await(push), 0);
    }
}

TEST(ps_the_promise_of_a_closure_carries_what_it_throws) {
    Job job;
    const auto promise = std::make_shared<std::promise<int32_t>>();
    auto future = promise->get_future();
    auto *closure = new DownpourBrpcClosure(1, [](void *) { throw std::runtime_error("in the closure"); });
    closure->add_promise(promise);
    job.client.push_dense_raw_gradient(kDense, ones, 3, closure);
    CHECK_THROWN("in the closure", Await(future));
    CHECK_THROWN("in the closure", job.client.finalize_worker());
}

TEST(ps_runs_the_other_commands) {
    constexpr uint32_t kSteps = 4;
    PsTables tables = Tables();
    tables.declared.push_back(PsTable(kSteps, RANKCALL_PS_GLOBAL_STEP));
    tables.declared[kGeo].name = "rows";
    tables.declared[kGeo].rows = 2;
    char directory[] = "cpp-ps-test-XXXXXX";
    PsServerOptions options;
    options.data_dir = mkdtemp(directory);
    PsServer server(tables, "127.0.0.1:0", options);
    BrpcPsClient client(tables, {server.address()});
    const auto stat = [&](uint32_t table) {
        rankcall_ps_stat counts{};
        CHECK_EQ(client.print_table_stat(table, &counts).get(), 0);
        return counts;
    };

    CHECK_EQ(client.start_profiler().get(), 0);
    int64_t steps = 3;
    client.push_global_step(kSteps, &steps);
    client.push_global_step(kSteps, &steps);
    CHECK_EQ(stat(kSteps).steps, 6);
    std::string profile;
    CHECK_EQ(client.stop_profiler(&profile).get(), 0);
    CHECK_CONTAINS(profile, "calls");

    const uint64_t keys[] = {5, 8};
    const float row[5] = {0, 1, 0, 2, 0}, *pushed[] = {row};
    client.push_sparse_raw_gradient(kSparse, &keys[0], pushed, 1);
    CHECK_EQ(client.save("day", "0").get(), 0);
    client.push_sparse_raw_gradient(kSparse, &keys[1], pushed, 1);
    CHECK_EQ(client.merge(kSparse, "day").get(), 0);
    CHECK_EQ(stat(kSparse).rows, 2);
    CHECK_EQ(client.load("day", "0").get(), 0);
    CHECK_EQ(stat(kSparse).rows, 1);
    CHECK_EQ(client.shrink(kSparse).get(), 0);
    CHECK_EQ(stat(kSparse).rows, 0);

    CHECK_EQ(client.recv_and_save_table(kGeo, directory), 0);
    CHECK_EQ(access((std::string(directory) + "/rows").c_str(), R_OK), 0);
    client.finalize_worker();
    CHECK_EQ(std::system((std::string("rm -r ") + directory).c_str()), 0);
}

TEST(ps_survives_a_sink_that_throws) {
    paddle_test::ThrowingSink sink;
    {
        PsServerOptions options;
        options.transport = &sink;
        PsServer first(Tables(), "127.0.0.1:0", options), server = std::move(first);
        CHECK_THROWN("handle", first.address());
        BrpcPsClient client(Tables(), {server.address()}, 0, sink);
        CHECK_EQ(client.save("day", "0").get(), -1);
        CHECK_EQ(client.stop_server().get(), 0);
    }
    CHECK(sink.calls > 0);
}
