// RpcServer and BinaryArchive, used as Paddle's graph client uses them.
#include "rankcall/cpp/rpc.hpp"

#include "cpp_paddle_fixture.h"

using namespace rankcall::paddle;

namespace {

// A job of one rank, which calls its own services.
struct Alone {
    explicit Alone(const Transport &transport = {}) : server(new RpcServer(0, {port.address()}, transport)) {
        server->set_thread_num(1);
        server->initialize();
    }
    Future<void> Call(void *service, RpcCallback callback = nullptr) {
        return server->send_request(0, service, 0, nullptr, std::move(callback));
    }

    LoopbackPort port;
    std::unique_ptr<RpcServer> server;
};

} // namespace

TEST(archive_has_the_encoding_of_paddle) {
    BinaryArchive archive;
    archive << std::pair<int16_t, bool>(258, true) << std::string("ab");
    CHECK_EQ(std::string(archive.Buffer(), archive.Length()), std::string("\2\1\1\2\0\0\0\0\0\0\0ab", 13));
    char last = 0;
    archive.ReadBack(&last, 1);
    CHECK_EQ(last, 'b');
    CHECK(archive.Get<int16_t>() == 258 && archive.Get<bool>());
    CHECK_THROWN("has 1 left", archive.Get<std::string>());

    archive.Clear();
    const std::map<int, std::vector<bool>> flags = {{1, {true, false}}, {2, {}}};
    const std::array<float, 2> pair = {1, 2};
    archive << flags << pair << UINT64_MAX;
    CHECK(archive.Get<std::remove_const_t<decltype(flags)>>() == flags);
    CHECK((archive.Get<std::array<float, 2>>() == pair));
    CHECK_THROWN("has 0 left", archive.Get<std::vector<float>>());
}

TEST(rpc_ranks_call_one_another) {
    const LoopbackPort ports[2];
    setenv("PADDLE_TRAINER_ENDPOINTS", (ports[0].address() + "," + ports[1].address()).c_str(), 1);
    setenv("PADDLE_TRAINER_ID", "1x", 1);
    CHECK_THROWN("whole number", global_rpc_server());
    setenv("PADDLE_TRAINER_ID", "1", 1);
    const auto run = [](RpcServer &server, int rank) {
        server.initialize();
        void *service = server.add_service([&](const RpcMessageHead &head, BinaryArchive &request) {
            CHECK(head.server_id == rank && head.client_id == 1 - rank && head.consumer_id == 7);
            BinaryArchive response;
            response << request.Get<int>() * request.Get<int>();
            server.send_response(head, response);
        });
        std::atomic<int> sum{0};
        for (int i = 1; i <= 100; i++) {
            BinaryArchive parts[2];
            parts[0] << i;
            parts[1] << 2;
            server.send_request_ex(1 - rank, 7, service, 2, parts, [&](auto &head, BinaryArchive &response) {
                CHECK(head.message_type == RpcMessageHead::RESPONSE);
                sum += response.Get<int>();
            });
        }
        server.remove_service(service);
        CHECK_EQ(sum.load(), 10100);
        server.finalize();
    };
    auto other = InBackground([&] { run(global_rpc_server(), 1); });
    RpcServer server(0, {ports[0].address(), ports[1].address()});
    run(server, 0);
    Await(other);
}

TEST(rpc_failures_reach_the_future_or_else_finalize) {
    Alone job;
    void *throwing = job.server->add_service([](auto &, auto &) { throw std::runtime_error("no such key"); });
    void *silent = job.server->add_service([](auto &, auto &) {}, false);
    void *echo = job.server->add_service([&](auto &head, auto &in) { job.server->send_response(head, in); });
    CHECK_THROWN("no such key", job.Call(throwing, [](auto &, auto &) { CHECK(false); }).get());
    CHECK_THROWN("has 0 left", job.Call(echo, [](auto &, BinaryArchive &in) { in.Get<int>(); }).get());
    CHECK_THROWN("would wait", job.Call(echo, [&](auto &, auto &) { job.server->finalize(); }).get());
    job.Call(silent);
    CHECK_THROWN("without a response", job.server->finalize());
}

TEST(rpc_misuse_throws) {
    const LoopbackPort port;
    RpcServer server(0, {port.address()});
    CHECK_THROWN("initialize has not", server.add_service([](auto &, auto &) {}));
    server.set_connection_type("piped");
    CHECK_THROWN("piped", server.initialize());
    server.set_connection_type("single");
    server.initialize();
    CHECK_THROWN("before initialize", server.set_thread_num(2));
    CHECK_THROWN("not from this server", server.send_request(0, &server, 0, nullptr, nullptr));
    void *service = server.add_service([](auto &, auto &) {});
    CHECK_THROWN("argument", server.send_request(1, service, 0, nullptr, nullptr));
    CHECK_THROWN("state", server.send_response({}, 0, nullptr));
    server.finalize();
}

TEST(rpc_the_only_handler_may_wait_for_a_response) {
    Alone job;
    RpcMessageHead held;
    Gate holding;
    void *later = job.server->add_service([&](auto &head, auto &) {
        held = head;
        holding.Open();
    });
    Future<void> first = job.Call(later);
    holding.Wait();
    void *answering = job.server->add_service([&](auto &head, auto &in) {
        job.server->send_response(held, in);
        first.get();
        job.server->send_response(head, in);
    });
    job.Call(answering).get();
    job.server->finalize();
}

TEST(rpc_may_be_destroyed_by_a_callback_without_finalize) {
    paddle_test::Unread log;
    Alone job(log);
    void *mute = job.server->add_service([](auto &, auto &) {});
    void *echo = job.server->add_service(
        [server = job.server.get()](auto &head, auto &in) { server->send_response(head, in); });
    Gate sent;
    Future<void> unanswered = job.Call(mute), last = job.Call(echo, [&](auto &, auto &) {
        sent.Wait();
        job.server.reset();
    });
    sent.Open();
    last.get();
    CHECK_CONTAINS(log.lines, "before the response came");
    CHECK_THROWN("cancelled", unanswered.get());
}

TEST(rpc_a_removed_service_frees_its_callback) {
    Alone job;
    const auto held = std::make_shared<int>();
    void *service =
        job.server->add_service([&, held](auto &head, auto &in) { job.server->send_response(head, in); });
    job.Call(service).get();
    job.server->remove_service(service);
    WaitUntil([&] { return held.use_count() == 1; });
    CHECK_THROWN("has been removed", job.Call(service));
    job.server->finalize();
}

TEST(rpc_a_consumer_may_fail_later_and_hold_its_service) {
    Alone job;
    std::promise<RpcMessageHead> came;
    auto head = came.get_future();
    auto *service =
        static_cast<RpcService *>(job.server->add_service([&](auto &head, auto &) { came.set_value(head); }));
    BinaryArchive request;
    auto call = job.server->send_request_consumer(0, 5, service->remote_pointer(0), request, nullptr);
    const RpcMessageHead held = Await(head);
    CHECK(held.consumer_id == 5 && held.service == service);
    job.server->send_failure(held, "no such shard");
    CHECK_THROWN("no such shard", call.get());

    service->increase_request();
    auto removal = InBackground([&] { job.server->remove_service(service); });
    CHECK(StillBlocked(removal));
    service->decrease_request();
    Await(removal);
    job.server->finalize();
}
