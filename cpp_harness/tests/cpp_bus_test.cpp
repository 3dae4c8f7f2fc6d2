// MessageBus, used as Paddle's executor uses it.
#include "rankcall/cpp/bus.hpp"

#include "cpp_paddle_fixture.h"

using namespace rankcall::paddle;

namespace {

struct Ranks {
    void Init(MessageBus &bus, int rank) const {
        bus.Init(rank, {{0, ports[0].address()}, {1, ports[1].address()}}, ports[rank].address());
    }

    LoopbackPort ports[2];
};

InterceptorMessage To(int64_t id, MessageType type = DATA_IS_READY) {
    InterceptorMessage message;
    message.set_dst_id(id);
    message.set_message_type(type);
    return message;
}

} // namespace

TEST(bus_interceptors_play_ping_pong) {
    Ranks ranks;
    Gate stopped;
    int received = 0;
    MessageBus first, second;
    first.AddInterceptor(
        0, [&](auto &) { CHECK(first.Send(1, To(1, ++received < 20 ? DATA_IS_READY : STOP))); });
    second.AddInterceptor(1, [&](const InterceptorMessage &message) {
        message.message_type() == STOP ? stopped.Open() : CHECK(second.Send(0, To(0)));
    });
    ranks.Init(first, 0);
    ranks.Init(second, 1);
    CHECK(first.Send(1, To(1)));
    stopped.Wait();
    auto barrier = InBackground([&] { second.Barrier(); });
    CHECK(StillBlocked(barrier));
    first.Barrier();
    Await(barrier);
    CHECK_EQ(received, 20);
}

TEST(bus_messages_keep_their_fields_and_tensors) {
    Ranks ranks;
    Gate arrived;
    InterceptorMessage sent = To(3, DATA_WITH_VARS), got;
    sent.set_src_id(-1);
    sent.set_scope_idx(4);
    sent.set_num_micro_step(5);
    *sent.add_vars_list() = {"empty", RANKCALL_BUS_FLOAT32, {0}, {}, {}};
    *sent.add_vars_list() = {"x", RANKCALL_BUS_UINT8, {2, 1}, {8, 9}, {2, 0, 2}};
    MessageBus bus;
    bus.AddInterceptor(3, [&](const InterceptorMessage &message) {
        got = message;
        arrived.Open();
    });
    ranks.Init(bus, 0);
    CHECK(bus.Send(0, sent));
    arrived.Wait();
    CHECK(got.src_id() == -1 && got.scope_idx() == 4 && got.num_micro_step() == 5 && got.gen_step() == -1);
    CHECK_EQ(got.vars_list_size(), 2);
    const VarList &x = got.vars_list(1), &want = sent.vars_list(1);
    CHECK(x.name == "x" && x.type == want.type && x.shape == want.shape && x.data == want.data &&
          x.lod == want.lod);
}

TEST(bus_misuse_throws_and_outcomes_are_false) {
    Ranks ranks;
    MessageBus bus;
    CHECK(!bus.IsInit());
    CHECK_THROWN("state", bus.Send(0, To(0)));
    CHECK_THROWN("argument", bus.Init(0, {{-1, ""}}, ""));
    ranks.Init(bus, 0);
    CHECK(bus.IsInit());
    CHECK_THROWN("state", ranks.Init(bus, 0));
    CHECK_THROWN("out of range", bus.Send(int64_t{1} << 32, To(0)));
    CHECK(!bus.Send(0, To(9)));
    CHECK_EQ(bus.LastError()->code(), RANKCALL_ERR_REFUSED);
    CHECK_THROWN("timeout", bus.Barrier(20));
    bus.IncreaseBarrierCount(1);
    MessageBus moved = std::move(bus);
    CHECK_THROWN("handle", bus.IsInit());
    CHECK(moved.IsInit());
}

TEST(bus_rethrows_from_a_handler_or_logs_it_at_the_end) {
    paddle_test::Unread log;
    std::atomic<int> handled{0};
    {
        MessageBus bus(log);
        bus.AddInterceptor(0, [&](const InterceptorMessage &message) {
            handled++;
            if (message.message_type() == ERR) {
                throw std::runtime_error("bad batch");
            }
        });
        bus.Init(0, {{0, ""}}, "");
        CHECK(bus.DispatchMsgToCarrier(To(0, ERR)));
        WaitUntil([&] { return paddle_test::Thrown([&] { bus.Barrier(); }) == "other: bad batch"; });
        CHECK(bus.DispatchMsgToCarrier(To(0, ERR)));
        WaitUntil([&] { return handled == 2; });
    }
    CHECK_CONTAINS(log.lines, "bad batch");
}

TEST(bus_may_be_destroyed_by_a_handler_while_a_thread_waits) {
    const LoopbackPort port;
    Gate dispatched, destroyed;
    auto *bus = new MessageBus;
    bus->AddInterceptor(0, [&](auto &) {
        dispatched.Wait();
        delete bus;
        destroyed.Open();
    });
    // Rank 0 is a socket that never answers. A connection to it shows that the barrier has begun.
    const int mute = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    auto *name = reinterpret_cast<sockaddr *>(&address);
    socklen_t size = sizeof address;
    CHECK(bind(mute, name, size) == 0 && listen(mute, 1) == 0 && getsockname(mute, name, &size) == 0);
    bus->Init(1, {{0, "127.0.0.1:" + std::to_string(ntohs(address.sin_port))}, {1, port.address()}}, "");
    CHECK(bus->DispatchMsgToCarrier(To(0)));
    auto barrier = InBackground([&] { CHECK_THROWN("cancelled", bus->Barrier()); });
    CHECK(accept(mute, nullptr, nullptr) >= 0);
    dispatched.Open();
    Await(barrier);
    destroyed.Wait();
}

TEST(bus_reaches_a_peer_that_has_restarted) {
    Ranks ranks;
    MessageBus sender;
    ranks.Init(sender, 0);
    for (int life = 0; life < 2; life++) {
        Gate arrived;
        MessageBus peer;
        peer.AddInterceptor(1, [&](auto &) { arrived.Open(); });
        ranks.Init(peer, 1);
        // The first send may still meet the old connection.
        CHECK(sender.Send(1, To(1)) || sender.Send(1, To(1)));
        arrived.Wait();
    }
}
