// The RPC server through the C ABI. The Go tests have the wire and its faults.
#include "transport_fixture.h"

using namespace transport_test;

namespace {

constexpr uint64_t kService = 1; // The first to be added.

rankcall_rpc_config Config(const Table &table, int32_t rank, const rankcall_transport *transport = nullptr) {
    auto config = Blank<rankcall_rpc_config>();
    config.table = table.entries.data();
    config.rank_count = table.entries.size();
    config.rank = rank;
    config.transport = transport;
    return config;
}

// To rank 1.
struct Request : rankcall_rpc_request {
    explicit Request(std::string payload = "")
        : rankcall_rpc_request{sizeof(rankcall_rpc_request), kService, 0, &part, 1, 1, 0}, text(payload) {}
    Request(const Request &) = delete;

    std::string text;
    rankcall_rpc_part part = {text.data(), text.size()};
};

struct Rank {
    explicit Rank(const rankcall_rpc_config &config) {
        CHECK_OK(rankcall_rpc_create(&config, &handle, error));
    }
    Rank(const Rank &) = delete;
    ~Rank() { rankcall_rpc_destroy(handle, nullptr); }
    operator rankcall_rpc *() const { return handle; }

    rankcall_code Send(const rankcall_rpc_request &request, rankcall_error *error,
                       int64_t timeoutMs = -1) const {
        return rankcall_rpc_send_request(handle, &request, timeoutMs, error);
    }
    void Call(const rankcall_rpc_request &request, Future &reply, int64_t timeoutMs = -1) const {
        CHECK_OK(rankcall_rpc_call(handle, &request, timeoutMs, &reply.handle, error));
    }
    rankcall_code Look(int64_t timeoutMs, rankcall_error *error) const {
        auto message = Blank<rankcall_rpc_message>();
        return rankcall_rpc_next(handle, timeoutMs, &message, error);
    }
    rankcall_rpc_message Next() const {
        auto message = Blank<rankcall_rpc_message>();
        CHECK_OK(rankcall_rpc_next(handle, kWaitLimitMs, &message, error));
        return message;
    }
    rankcall_code Answer(uint64_t id, const std::string &text, rankcall_error *error) const {
        const rankcall_rpc_part part = {text.data(), text.size()};
        return rankcall_rpc_reply(handle, id, &part, 1, error);
    }
    int64_t Outstanding() const {
        int64_t count = -1;
        CHECK_OK(rankcall_rpc_outstanding(handle, kService, &count, error));
        return count;
    }

    rankcall_rpc *handle = nullptr;
};

// Two ranks that have a service.
struct Job {
    explicit Job(const rankcall_transport *transport = nullptr)
        : client(Config(table, 0, transport)), server(Config(table, 1, transport)) {
        Together(rankcall_rpc_initialize);
        Add(kService);
    }

    // The client makes the call with a future, and the server without.
    template <typename Function, typename... Arguments>
    void Together(Function function, Arguments... arguments) {
        Future ended;
        CHECK_OK(function(client, arguments..., kWaitLimitMs, &ended.handle, error));
        CHECK_OK(function(server, arguments..., kWaitLimitMs, nullptr, error));
        CHECK_OK(ended.Wait(error));
    }
    void Add(uint64_t expected) {
        uint64_t service = 0;
        Together(rankcall_rpc_add_service, &service);
        CHECK_EQ(service, expected);
    }

    Table table{2};
    Rank client, server;
};

} // namespace

TEST(a_request_and_its_response_carry_their_heads) {
    Job job;
    job.Add(2);
    const rankcall_rpc_part parts[] = {{"ab", 2}, {nullptr, 0}, {"cde", 3}};
    CHECK_OK(job.client.Send({sizeof(rankcall_rpc_request), 2, UINT64_MAX, parts, 3, 1, -9}, error));
    const auto request = job.server.Next();
    CHECK_EQ(Text(request.data, request.size), "abcde");
    CHECK(request.type == RANKCALL_RPC_REQUEST && request.tag == 0);

    const rankcall_rpc_part swapped[] = {{static_cast<const char *>(request.data) + 2, 3}, {request.data, 2}};
    auto answered =
        InBackground([&] { return rankcall_rpc_reply(job.server, request.id, swapped, 2, nullptr); });
    CHECK_EQ(Await(answered), RANKCALL_OK);
    const auto response = job.client.Next();
    CHECK_EQ(Text(response.data, response.size), "cdeab");
    CHECK(response.type == RANKCALL_RPC_RESPONSE && response.tag == UINT64_MAX);
    for (const rankcall_rpc_message &m : {request, response}) {
        CHECK(m.service == 2 && m.request == 1 && m.client_id == 0 && m.server_id == 1);
        CHECK(m.consumer_id == -9 && m.code == RANKCALL_OK && m.failure == nullptr && m.brpc_code == 0);
    }

    CHECK_OK(job.server.Send({sizeof(rankcall_rpc_request), kService, 0, nullptr, 0, 1, 0}, error));
    const auto own = job.server.Next();
    CHECK(own.data == nullptr && own.size == 0 && own.client_id == 1);
    CHECK_OK(rankcall_rpc_reply(job.server, own.id, nullptr, 0, error));
    const auto empty = job.server.Next();
    CHECK(empty.type == RANKCALL_RPC_RESPONSE && empty.data == nullptr && empty.size == 0);
}

TEST(a_message_is_finished_once_and_by_the_call_for_its_kind) {
    Job job;
    CHECK_OK(job.client.Send(Request(), error));
    const uint64_t request = job.server.Next().id;
    CHECK_REFUSED(STATE, "no response", rankcall_rpc_release_response(job.server, request, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_rpc_reply(job.server, request, nullptr, 1, error));
    CHECK_REFUSED(ARGUMENT, "text is NULL", rankcall_rpc_fail(job.server, request, nullptr, error));
    CHECK_OK(job.server.Answer(request, "first", error));
    CHECK_REFUSED(STATE, "no request", job.server.Answer(request, "second", error));
    CHECK_REFUSED(STATE, "no request", rankcall_rpc_fail(job.server, request, "late", error));
    const auto response = job.client.Next();
    CHECK_REFUSED(STATE, "no request", job.client.Answer(response.id, "", error));
    CHECK_EQ(Text(response.data, response.size), "first");
    CHECK_OK(rankcall_rpc_release_response(job.client, response.id, error));
    CHECK_REFUSED(STATE, "no response", rankcall_rpc_release_response(job.client, response.id, error));
    CHECK_REFUSED(TIMEOUT, "timed out", job.client.Look(10, error));
}

TEST(a_failed_request_has_one_response_that_says_why) {
    const auto transport = SmallQueues();
    Job job(&transport);
    Request request;
    const auto failed = [&](rankcall_code code, int32_t brpcCode, const char *cause) {
        const auto response = job.client.Next();
        CHECK_EQ((Ranks{response.code, response.brpc_code, response.server_id}), Ranks{code, brpcCode, 1});
        CHECK(response.type == RANKCALL_RPC_RESPONSE && response.data == nullptr);
        CHECK_EQ(response.tag, request.tag++);
        CHECK_CONTAINS(response.failure, "rank 1 at ");
        CHECK_CONTAINS(response.failure, cause);
        CHECK_OK(rankcall_rpc_release_response(job.client, response.id, error));
    };
    CHECK_OK(job.client.Send(request, error));
    CHECK_OK(rankcall_rpc_fail(job.server, job.server.Next().id, "no such key", error));
    failed(RANKCALL_ERR_FAILED, 2001, "no such key");

    CHECK_OK(job.client.Send(request, error));
    CHECK_FAILS(ARGUMENT, "limit", job.server.Answer(job.server.Next().id, std::string(1024, 'x'), error));
    failed(RANKCALL_ERR_FAILED, 2001, "past the limit");

    CHECK_OK(job.client.Send(request, error, 10));
    failed(RANKCALL_ERR_TIMEOUT, 1008, "timed out");

    request.consumer_id = 5;
    CHECK_OK(job.client.Send(request, error));
    for (auto taken = job.server.Next(); taken.consumer_id != 5; taken = job.server.Next()) {
        CHECK_OK(job.server.Answer(taken.id, "too late", error));
    }
    CHECK_OK(rankcall_rpc_destroy(job.server, error));
    failed(RANKCALL_ERR_PEER, 2003, "has closed");
    CHECK_REFUSED(TIMEOUT, "timed out", job.client.Look(0, error));
    CHECK_EQ(job.client.Outstanding(), 0);
}

TEST(the_result_of_a_call_outlives_its_server) {
    Job job;
    Future kept;
    const std::string large(1 << 20, 'k');
    job.client.Call(Request("key"), kept);
    const auto request = job.server.Next();
    CHECK_EQ(Text(request.data, request.size), "key");
    CHECK_REFUSED(PENDING, "not ended", kept.Wait(error, 10));
    CHECK_EQ(job.client.Outstanding(), 1);
    CHECK_OK(job.server.Answer(request.id, large, error));
    CHECK_OK(kept.Wait(error));
    CHECK_EQ(job.client.Outstanding(), 0);
    const void *data = kept.outcome.data;

    for (int i = 0; i < 20; i++) { // These would take its memory, if that had been given back.
        Future other;
        job.client.Call(Request(), other);
        CHECK_OK(job.server.Answer(job.server.Next().id, std::string(large.size(), 'o'), error));
        CHECK_OK(other.Wait(error));
    }
    Future orphan;
    job.client.Call(Request(), orphan);
    CHECK_REFUSED(TIMEOUT, "timed out", job.client.Look(0, error));
    CHECK_OK(rankcall_rpc_destroy(job.client, error));
    CHECK_REFUSED(STATE, "closed", orphan.Wait(error));
    CHECK_OK(kept.Wait(error, 0));
    CHECK(kept.outcome.data == data && Text(data, kept.outcome.size) == large);
}

TEST(a_call_can_fail_time_out_or_be_cancelled_or_freed) {
    Job job;
    Future failed, cancelled, freed, late;
    job.client.Call(Request(), failed);
    CHECK_OK(rankcall_rpc_fail(job.server, job.server.Next().id, "broken", error));
    CHECK_REFUSED(FAILED, "broken", failed.Wait(error));
    CHECK(failed.Peers() == Ranks{1} && failed.outcome.brpc_code == 2001 && failed.outcome.data == nullptr);

    job.client.Call(Request(), cancelled);
    const uint64_t unwanted = job.server.Next().id;
    CHECK_OK(rankcall_future_cancel(cancelled.handle, error));
    CHECK_REFUSED(CANCELLED, "rank 1", cancelled.Wait(error));
    CHECK_OK(job.server.Answer(unwanted, "unwanted", error));

    job.client.Call(Request(), freed);
    CHECK_OK(rankcall_future_free(freed.handle, error));
    CHECK_EQ(job.client.Outstanding(), 1);
    CHECK_OK(job.server.Answer(job.server.Next().id, "unread", error));
    WaitUntil([&] { return job.client.Outstanding() == 0; });

    job.client.Call(Request(), late, 10);
    CHECK_REFUSED(TIMEOUT, "rank 1", late.Wait(error));
    CHECK_EQ(job.client.Outstanding(), 0);
}

TEST(next_skips_a_request_that_has_been_withdrawn) {
    Job job;
    Future taken, queued, last;
    job.client.Call(Request("taken"), taken);
    const uint64_t id = job.server.Next().id;
    const auto withdrawn = [&] {
        int32_t flag = -1;
        CHECK_OK(rankcall_rpc_is_withdrawn(job.server, id, &flag, error));
        return flag == 1;
    };
    CHECK(!withdrawn());
    job.client.Call(Request("queued"), queued, 10);
    CHECK_REFUSED(TIMEOUT, "rank 1", queued.Wait(error));
    CHECK_OK(rankcall_future_cancel(taken.handle, error));
    WaitUntil(withdrawn); // Withdrawals keep their order, so that of the queued request has come too.
    job.client.Call(Request("last"), last);
    const auto next = job.server.Next();
    CHECK_EQ(Text(next.data, next.size), "last");

    int32_t flag;
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_rpc_is_withdrawn(job.server, id, nullptr, error));
    CHECK_OK(job.server.Answer(id, "late", error));
    CHECK_REFUSED(STATE, "no request", rankcall_rpc_is_withdrawn(job.server, id, &flag, error));
}

TEST(a_service_is_removed_once_nothing_is_outstanding) {
    Job job;
    uint64_t remote = 0;
    CHECK_OK(rankcall_rpc_remote_handle(job.client, kService, 1, &remote, error));
    CHECK_EQ(remote, kService);
    CHECK_OK(job.client.Send(Request(), error));
    CHECK_REFUSED(STATE, "not been increased", rankcall_rpc_decrease_request(job.client, kService, error));
    CHECK_OK(rankcall_rpc_increase_request(job.client, kService, error));
    CHECK_OK(job.server.Answer(job.server.Next().id, "", error));
    const uint64_t response = job.client.Next().id;
    CHECK_EQ(job.client.Outstanding(), 2);
    CHECK_EQ(job.server.Outstanding(), 0);
    CHECK_REFUSED(TIMEOUT, "2 outstanding",
                  rankcall_rpc_remove_service(job.client, kService, 10, nullptr, error));

    Future removed[2];
    CHECK_OK(rankcall_rpc_remove_service(job.client, kService, -1, &removed[0].handle, error));
    CHECK_OK(rankcall_rpc_remove_service(job.server, kService, -1, &removed[1].handle, error));
    CHECK_OK(rankcall_rpc_release_response(job.client, response, error));
    CHECK(removed[0].Pending() && removed[1].Pending());
    CHECK_OK(rankcall_rpc_decrease_request(job.client, kService, error));
    CHECK_OK(removed[0].Wait(error));
    CHECK_OK(removed[1].Wait(error));

    int64_t count = 0;
    CHECK_REFUSED(ARGUMENT, "handle 1", job.client.Send(Request(), error));
    CHECK_REFUSED(ARGUMENT, "handle 1", rankcall_rpc_outstanding(job.client, kService, &count, error));
    CHECK_REFUSED(ARGUMENT, "handle 1", rankcall_rpc_remote_handle(job.client, kService, 1, &remote, error));
    CHECK_REFUSED(ARGUMENT, "handle 1", rankcall_rpc_increase_request(job.client, kService, error));
    CHECK_REFUSED(ARGUMENT, "handle 1", rankcall_rpc_decrease_request(job.client, kService, error));
    CHECK_REFUSED(ARGUMENT, "removed", rankcall_rpc_remove_service(job.client, kService, -1, nullptr, error));
    job.Add(2);
}

TEST(a_collective_call_that_timed_out_is_taken_up_again) {
    Table table(2);
    Rank first(Config(table, 0)), second(Config(table, 1));
    uint64_t service = 0;
    CHECK_REFUSED(STATE, "not been initialised", rankcall_rpc_finalize(first, -1, nullptr, error));
    Future late;
    CHECK_OK(rankcall_rpc_initialize(first, 10, &late.handle, error));
    CHECK_REFUSED(TIMEOUT, "lacks rank 1", late.Wait(error));
    CHECK_EQ(late.Peers(), Ranks{1});
    CHECK_REFUSED(NETWORK, "in use", rankcall_rpc_initialize(Rank(Config(table, 0)), -1, nullptr, error));
    CHECK_OK(rankcall_rpc_initialize(second, kWaitLimitMs, nullptr, error));
    CHECK_OK(rankcall_rpc_initialize(first, kWaitLimitMs, nullptr, error));

    CHECK_REFUSED(TIMEOUT, "lacks rank 1", rankcall_rpc_add_service(first, &service, 10, nullptr, error));
    CHECK_EQ(service, kService);
    CHECK_REFUSED(STATE, "call it again", rankcall_rpc_remove_service(first, service, -1, nullptr, error));
    CHECK_OK(rankcall_rpc_add_service(second, &service, kWaitLimitMs, nullptr, error));
    Request early;
    early.rank = 0;
    CHECK_OK(second.Send(early, error));
    CHECK_EQ(first.Next().service, kService);
    CHECK_OK(rankcall_rpc_add_service(first, &service, kWaitLimitMs, nullptr, error));
    CHECK_EQ(service, kService);
}

TEST(ranks_that_make_different_calls_are_out_of_step) {
    Job job;
    Future added;
    uint64_t service = 0;
    CHECK_OK(rankcall_rpc_add_service(job.client, &service, -1, &added.handle, error));
    CHECK_EQ(service, 2U);
    CHECK_REFUSED(STATE, "out of step",
                  rankcall_rpc_remove_service(job.server, kService, kWaitLimitMs, nullptr, error));
    CHECK_REFUSED(STATE, "out of step", added.Wait(error));
    CHECK_EQ(added.Peers(), Ranks{1});
}

TEST(the_last_finalize_waits_for_replies_and_ends_next) {
    Job job;
    CHECK_OK(rankcall_rpc_initialize(job.server, kWaitLimitMs, nullptr, error));
    CHECK_OK(rankcall_rpc_finalize(job.server, kWaitLimitMs, nullptr, error));
    Future reply, closed;
    job.client.Call(Request(), reply);
    const uint64_t owed = job.server.Next().id;
    CHECK_OK(rankcall_future_cancel(reply.handle, error));
    auto pulling = InBackground([&] { return job.server.Look(-1, nullptr); });
    CHECK_OK(rankcall_rpc_finalize(job.server, -1, &closed.handle, error));
    CHECK_OK(rankcall_rpc_finalize(job.client, kWaitLimitMs, nullptr, error));
    CHECK(closed.Pending() && StillBlocked(pulling));
    CHECK_OK(job.server.Answer(owed, "", error));
    CHECK_OK(closed.Wait(error));
    CHECK_EQ(Await(pulling), RANKCALL_ERR_STATE);

    int fd = -1;
    CHECK_OK(rankcall_rpc_fd(job.client, &fd, error));
    CHECK_REFUSED(STATE, "closed", job.client.Send(Request(), error));
    CHECK_REFUSED(STATE, "closed", job.client.Look(-1, error));
    CHECK_REFUSED(STATE, "closed", rankcall_rpc_initialize(job.client, -1, nullptr, error));
    CHECK(Readable(fd));
}

TEST(a_finalize_that_times_out_still_closes) {
    Job job;
    Request back("taken");
    back.rank = 0;
    CHECK_OK(job.server.Send(back, error));
    const auto taken = job.client.Next();
    int fd = -1;
    CHECK_OK(rankcall_rpc_fd(job.client, &fd, error));
    CHECK_OK(job.server.Send(back, error));
    CHECK(Readable(fd, kWaitLimitMs));
    CHECK_OK(job.client.Send(Request(), error));
    CHECK_FAILS(TIMEOUT, "2 replies are owed", rankcall_rpc_finalize(job.client, 10, nullptr, error));

    const auto response = job.client.Next(); // The queued request has been failed, and does not come.
    CHECK(response.type == RANKCALL_RPC_RESPONSE && response.code == RANKCALL_ERR_STATE);
    CHECK_REFUSED(STATE, "closed", job.client.Look(-1, error));
    CHECK_OK(rankcall_rpc_release_response(job.client, response.id, error));
    CHECK_EQ(Text(taken.data, taken.size), "taken");
    CHECK_FAILS(STATE, "closed", job.client.Answer(taken.id, "", error));
}

TEST(every_response_comes_before_next_says_that_the_server_has_closed) {
    for (int round = 0; round < 20; round++) {
        Job job;
        constexpr int kCalls = 500;
        for (int i = 0; i < kCalls; i++) {
            CHECK_OK(job.client.Send(Request(), error, i % 3));
        }
        CHECK_FAILS(TIMEOUT, "outstanding", rankcall_rpc_finalize(job.client, 0, nullptr, error));
        int responses = 0;
        while (job.client.Look(kWaitLimitMs, nullptr) == RANKCALL_OK) {
            responses++;
        }
        CHECK_EQ(responses, kCalls);
    }
}

TEST(cancel_and_destroy_end_the_waits_of_a_server) {
    Job job;
    Future reply;
    job.client.Call(Request(), reply);
    uint64_t service = 0;
    const auto add = [&] { return rankcall_rpc_add_service(job.client, &service, -1, nullptr, nullptr); };
    const auto cancel = [&] { return rankcall_rpc_cancel(job.client, nullptr); };
    CHECK_EQ(Cancelled([&] { return job.client.Look(-1, nullptr); }, cancel), RANKCALL_ERR_CANCELLED);
    CHECK_EQ(Cancelled(add, cancel), RANKCALL_ERR_CANCELLED);
    CHECK_OK(job.server.Answer(job.server.Next().id, "", error));
    CHECK_OK(reply.Wait(error));
    job.Add(2);
    CHECK(EndedBy(add, [&] { return rankcall_rpc_destroy(job.client, nullptr); }));
    CHECK(EndedBy([&] { return job.server.Look(-1, nullptr); },
                  [&] { return rankcall_rpc_destroy(job.server, nullptr); }));
}

TEST(the_descriptor_of_a_server_is_readable_while_next_has_something) {
    Job job;
    int fd = -1;
    CHECK_OK(rankcall_rpc_fd(job.server, &fd, error));
    CHECK(!Readable(fd));
    CHECK_OK(job.server.Send(Request(), error));
    CHECK(Readable(fd, kWaitLimitMs));
    const uint64_t request = job.server.Next().id;
    CHECK(!Readable(fd));
    CHECK_OK(job.server.Answer(request, "", error));
    CHECK(Readable(fd, kWaitLimitMs));
    CHECK_OK(job.server.Look(0, error));
    CHECK(!Readable(fd));
}

TEST(the_log_of_a_server_names_a_dead_rank) {
    Logged log;
    Job job(&log);
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_rpc_wait_log(job.client, 0, error));
    CHECK_OK(rankcall_rpc_destroy(job.server, error));
    CHECK_OK(job.client.Send(Request(), error));
    CHECK_EQ(job.client.Next().code, RANKCALL_ERR_PEER);
    while (log.lines.find("1 calls failed") == std::string::npos) {
        CHECK_OK(rankcall_rpc_wait_log(job.client, kWaitLimitMs, error));
    }
    CHECK_CONTAINS(log.lines, job.table.entries[1]);
}

TEST(bad_arguments_of_a_server_are_named) {
    const auto transport = SmallQueues();
    Job job(&transport);
    const auto badConfig = [&](const char *cause, void (*spoil)(rankcall_rpc_config &)) {
        auto config = Config(job.table, 0);
        spoil(config);
        auto *rpc = reinterpret_cast<rankcall_rpc *>(1);
        CHECK_REFUSED(ARGUMENT, cause, rankcall_rpc_create(&config, &rpc, error));
        CHECK(rpc == nullptr);
    };
    static const rankcall_transport unsized = {};
    badConfig("struct_size", [](rankcall_rpc_config &c) { c.struct_size = TOO_SHORT(rankcall_rpc_config); });
    badConfig("rankcall_transport", [](rankcall_rpc_config &c) { c.transport = &unsized; });
    badConfig("NULL but not empty", [](rankcall_rpc_config &c) { c.table = nullptr; });
    badConfig("table is empty", [](rankcall_rpc_config &c) { c.rank_count = 0; });
    badConfig("rank 2", [](rankcall_rpc_config &c) { c.rank = 2; });
    badConfig("not 65", [](rankcall_rpc_config &c) { c.connections = RANKCALL_RPC_MAX_CONNECTIONS + 1; });
    badConfig("\"long\"", [](rankcall_rpc_config &c) { c.connection_type = "long"; });

    const auto badRequest = [&](const char *cause, void (*spoil)(Request &)) {
        Request request(std::string(1024, 'x'));
        request.part.size = 1;
        spoil(request);
        auto *future = reinterpret_cast<rankcall_future *>(1);
        CHECK_REFUSED(ARGUMENT, cause, job.client.Send(request, error));
        CHECK_REFUSED(ARGUMENT, cause, rankcall_rpc_call(job.client, &request, -1, &future, error));
        CHECK(future == nullptr);
    };
    badRequest("struct_size", [](Request &r) { r.struct_size = TOO_SHORT(rankcall_rpc_request); });
    badRequest("handle 0", [](Request &r) { r.service = 0; });
    badRequest("rank -1", [](Request &r) { r.rank = -1; });
    badRequest("parts is NULL", [](Request &r) { r.parts = nullptr; });
    badRequest("limit is 65536", [](Request &r) { r.part_count = RANKCALL_RPC_MAX_PARTS + 1; });
    badRequest("a part is NULL", [](Request &r) { r.part.data = nullptr; });
    badRequest("limit", [](Request &r) { r.part.size = SIZE_MAX; });
    badRequest("past the limit of 1024", [](Request &r) { r.part.size = 1024; });
    CHECK_EQ(job.client.Outstanding(), 0);

    rankcall_rpc *rpc = job.client, *made = nullptr;
    const Request request(std::string(600, 'x'));
    rankcall_rpc_message message = {};
    uint64_t remote = 0;
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_rpc_create(nullptr, &made, error));
    CHECK_REFUSED(ARGUMENT, "rpc is NULL", rankcall_rpc_create(nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "service is NULL", rankcall_rpc_add_service(rpc, nullptr, -1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "handle is NULL", rankcall_rpc_remote_handle(rpc, kService, 1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "rank 2", rankcall_rpc_remote_handle(rpc, kService, 2, &remote, error));
    CHECK_REFUSED(ARGUMENT, "count is NULL", rankcall_rpc_outstanding(rpc, kService, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_rpc_send_request(rpc, nullptr, -1, error));
    CHECK_REFUSED(ARGUMENT, "future is NULL", rankcall_rpc_call(rpc, &request, -1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_rpc_next(rpc, 0, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_rpc_next(rpc, 0, &message, error));
    CHECK_REFUSED(ARGUMENT, "fd is NULL", rankcall_rpc_fd(rpc, nullptr, error));
    CHECK_OK(job.client.Send(request, error));
    CHECK_REFUSED(BUSY, "queue full", job.client.Send(request, error));
    CHECK_EQ(job.client.Outstanding(), 1);
    CHECK_REFUSED(TIMEOUT, "timed out", job.client.Look(0, error));
}

TEST(every_call_refuses_what_is_not_an_open_server) {
    Table table(1);
    Rank closed(Config(table, 0));
    CHECK_OK(rankcall_rpc_destroy(closed, error));
    rankcall_bus *bus = nullptr;
    CHECK_OK(rankcall_bus_create(nullptr, &bus, error));
    const Request request;
    auto message = Blank<rankcall_rpc_message>();
    rankcall_future *future = nullptr;
    uint64_t service = 0;
    int64_t count = 0;
    int fd = -1;
    for (void *bad : std::initializer_list<void *>{nullptr, &fd, closed.handle, bus}) {
        auto *rpc = static_cast<rankcall_rpc *>(bad);
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_destroy(rpc, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_cancel(rpc, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_wait_log(rpc, -1, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_initialize(rpc, -1, &future, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_add_service(rpc, &service, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_remove_service(rpc, kService, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_finalize(rpc, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_remote_handle(rpc, kService, 0, &service, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_outstanding(rpc, kService, &count, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_increase_request(rpc, kService, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_decrease_request(rpc, kService, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_send_request(rpc, &request, -1, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_call(rpc, &request, -1, &future, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_next(rpc, -1, &message, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_fd(rpc, &fd, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_reply(rpc, 1, nullptr, 0, error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_fail(rpc, 1, "", error));
        CHECK_REFUSED(HANDLE, "RPC", rankcall_rpc_release_response(rpc, 1, error));
    }
}
