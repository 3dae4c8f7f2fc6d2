// The bus, and futures, through the C ABI. The Go tests have the wire and its faults.
#include <cstddef>

#include "transport_fixture.h"

using namespace transport_test;

namespace {

constexpr int64_t kStage = 7; // Every bus has this interceptor.

rankcall_bus_message Message(int64_t scope = 0, int64_t to = kStage) {
    auto message = Blank<rankcall_bus_message>();
    message.dst_id = to;
    message.scope_idx = scope;
    return message;
}

rankcall_bus_var Var(const char *name, int32_t type, const void *data, size_t size,
                     const std::vector<int64_t> &shape) {
    return {sizeof(rankcall_bus_var),           name, data, size, shape.data(), nullptr, 0,
            static_cast<int32_t>(shape.size()), type};
}

// Two of these are more than a small queue holds.
rankcall_bus_message Large(int64_t scope) {
    static const char bytes[400] = {};
    static const std::vector<int64_t> shape = {sizeof bytes};
    static const rankcall_bus_var var = Var("v", RANKCALL_BUS_UINT8, bytes, sizeof bytes, shape);
    auto message = Message(scope);
    message.vars = &var;
    message.var_count = 1;
    return message;
}

struct Bus {
    explicit Bus(const rankcall_transport *transport = nullptr) {
        CHECK_OK(rankcall_bus_create(transport, &handle, error));
        CHECK_OK(rankcall_bus_add_interceptor(handle, kStage, error));
    }
    Bus(const Table &table, int32_t rank, const rankcall_transport *transport = nullptr) : Bus(transport) {
        CHECK_OK(Init(table, rank, nullptr, error));
    }
    Bus(const Bus &) = delete;
    ~Bus() {
        rankcall_bus_destroy(handle, nullptr);
        rankcall_bus_message_release(&got);
    }
    operator rankcall_bus *() const { return handle; }

    rankcall_code Init(const Table &table, int32_t rank, const char *address, rankcall_error *error) const {
        return rankcall_bus_init(handle, rank, table.entries.data(), table.entries.size(), address, error);
    }
    bool IsInit() const {
        int32_t initialised = -1;
        CHECK_OK(rankcall_bus_is_init(handle, &initialised, error));
        CHECK(initialised == 0 || initialised == 1);
        return initialised;
    }
    rankcall_code Send(int32_t rank, const rankcall_bus_message &message, rankcall_error *error,
                       int64_t timeoutMs = kWaitLimitMs) const {
        return rankcall_bus_send(handle, rank, &message, timeoutMs, nullptr, error);
    }
    void Start(int32_t rank, const rankcall_bus_message &message, Future &sent,
               int64_t timeoutMs = -1) const {
        CHECK_OK(rankcall_bus_send(handle, rank, &message, timeoutMs, &sent.handle, error));
    }
    rankcall_code Dispatch(const rankcall_bus_message &message, rankcall_error *error) const {
        return rankcall_bus_dispatch(handle, &message, error);
    }
    rankcall_code Recv(int64_t timeoutMs, rankcall_error *error, const int64_t *interceptor = nullptr) {
        rankcall_bus_message_release(&got);
        return rankcall_bus_recv(handle, interceptor, timeoutMs, &got, error);
    }
    int64_t NextScope(const int64_t *interceptor = nullptr) {
        CHECK_OK(Recv(kWaitLimitMs, error, interceptor));
        return got.scope_idx;
    }

    rankcall_bus *handle = nullptr;
    rankcall_bus_message got = Blank<rankcall_bus_message>();
};

std::vector<int64_t> Steps(const rankcall_bus_message &message) {
    return {message.has_steps, message.gen_step, message.start_micro_step, message.num_micro_step};
}

} // namespace

TEST(a_bus_is_initialised_once_and_may_try_again) {
    Table table(2);
    Bus first(table, 0), second;
    CHECK_REFUSED(STATE, "not been initialised", second.Send(0, Message(), error));
    CHECK_REFUSED(STATE, "not been initialised", rankcall_bus_barrier(second, -1, nullptr, error));
    CHECK_REFUSED(NETWORK, "in use", second.Init(table, 0, "", error));
    CHECK_REFUSED(ARGUMENT, "but the table has", second.Init(table, 1, table.entries[0], error));
    CHECK_REFUSED(ARGUMENT, "rank 2", second.Init(table, 2, nullptr, error));
    CHECK(!second.IsInit());
    CHECK_OK(second.Init(table, 1, table.entries[1], error));
    CHECK(second.IsInit());
    CHECK_REFUSED(STATE, "already", second.Init(table, 1, nullptr, error));
    CHECK_OK(rankcall_bus_destroy(first, error));
    Bus successor(table, 0);
}

TEST(a_table_may_be_empty_or_leave_ranks_out) {
    Bus alone(Table(0), 0);
    CHECK_OK(rankcall_bus_barrier(alone, kWaitLimitMs, nullptr, error));
    CHECK_OK(alone.Send(0, Message(3), error));
    CHECK_EQ(alone.NextScope(), 3);

    Table table(3);
    table.entries[1] = "";
    Bus first(table, 0), last(table, 2);
    CHECK_OK(first.Send(2, Message(4), error));
    CHECK_EQ(last.NextScope(), 4);
    CHECK_REFUSED(ARGUMENT, "rank 1 has no address", first.Send(1, Message(), error));
}

TEST(a_message_keeps_its_fields_and_steps) {
    Table table(2);
    Bus sender(table, 0), receiver(table, 1);
    auto message = Message(int64_t{1} << 40);
    message.src_id = RANKCALL_BUS_SINK_ID;
    message.gen_step = 5;
    message.num_micro_step = 9;
    CHECK_OK(sender.Send(1, message, error));
    CHECK_EQ(receiver.NextScope(), message.scope_idx);
    const rankcall_bus_message &got = receiver.got;
    CHECK(got.src_id == -2 && got.dst_id == kStage && got.type == RANKCALL_BUS_RESET && got.control == 0);
    CHECK(got.vars == nullptr && got.var_count == 0);
    CHECK_EQ(Steps(got), std::vector<int64_t>{0, -1, -1, -1});

    message.has_steps = 1;
    message.type = RANKCALL_BUS_START_LOOP;
    CHECK_OK(sender.Send(1, message, error));
    CHECK_OK(receiver.Recv(0, error));
    CHECK_EQ(got.type, RANKCALL_BUS_START_LOOP);
    CHECK_EQ(Steps(got), std::vector<int64_t>{1, 5, 0, 9});
}

TEST(variables_are_aligned_and_outlive_their_bus) {
    const float matrix[] = {1, 2, 3, 4, 5, 6};
    const double scalar[2] = {5, -5};
    const uint64_t lod[] = {2, 0, 2, 0, 3, 0, 1, 2};
    const std::vector<int64_t> shapes[] = {{3}, {2, 3}, {3, 0}, {}};
    rankcall_bus_var vars[] = {Var("odd", RANKCALL_BUS_INT8, "abc", 3, shapes[0]),
                               Var("matrix", RANKCALL_BUS_FLOAT32, matrix, sizeof matrix, shapes[1]),
                               Var("", RANKCALL_BUS_INT64, nullptr, 0, shapes[2]),
                               Var("scalar", RANKCALL_BUS_COMPLEX128, scalar, sizeof scalar, shapes[3])};
    vars[1].lod = lod;
    vars[1].lod_length = std::size(lod);
    auto message = Message();
    message.vars = vars;
    message.var_count = std::size(vars);

    Table table(2);
    Bus sender(table, 0), receiver(table, 1);
    CHECK_OK(sender.Send(1, message, error));
    CHECK_OK(receiver.Recv(0, error));
    CHECK_OK(rankcall_bus_destroy(receiver, error));
    CHECK_EQ(receiver.got.var_count, std::size(vars));
    for (size_t i = 0; i < std::size(vars); i++) {
        const rankcall_bus_var &got = receiver.got.vars[i], &sent = vars[i];
        CHECK(got.struct_size == sizeof got && got.type == sent.type);
        CHECK_EQ(std::string(got.name), sent.name);
        CHECK_EQ(Text(got.data, got.size), Text(sent.data, sent.size));
        CHECK_EQ(std::vector<int64_t>(got.shape, got.shape + got.ndim), shapes[i]);
        CHECK_EQ(Text(got.lod, 8 * got.lod_length), Text(sent.lod, 8 * sent.lod_length));
        CHECK_EQ(reinterpret_cast<uintptr_t>(got.data) % alignof(std::max_align_t), 0U);
    }
    rankcall_bus_message_release(&receiver.got);
    CHECK(receiver.got.vars == nullptr && receiver.got.var_count == 0);
    rankcall_bus_message_release(nullptr);
}

TEST(a_receive_chooses_an_interceptor_or_the_oldest) {
    Bus bus;
    const int64_t source = RANKCALL_BUS_SOURCE_ID, unknown = 8;
    CHECK_OK(rankcall_bus_add_interceptor(bus, source, error));
    CHECK_REFUSED(ARGUMENT, "already", rankcall_bus_add_interceptor(bus, source, error));
    for (const auto &message : {Message(0, source), Message(1), Message(2, source), Message(3)}) {
        CHECK_OK(bus.Dispatch(message, error));
    }
    CHECK_EQ(bus.NextScope(&kStage), 1);
    CHECK_EQ(bus.NextScope(), 0);
    CHECK_EQ(bus.NextScope(), 2);
    CHECK_REFUSED(TIMEOUT, "no message", bus.Recv(10, error, &source));
    CHECK_EQ(bus.NextScope(), 3);
    CHECK_REFUSED(TIMEOUT, "no message", bus.Recv(0, error));
    CHECK_REFUSED(ARGUMENT, "no interceptor 8", bus.Recv(-1, error, &unknown));
    CHECK_REFUSED(ARGUMENT, "no interceptor 8", bus.Dispatch(Message(0, unknown), error));
}

TEST(sends_copy_their_input_and_keep_their_order) {
    Table table(2);
    Bus sender(table, 0);
    Future sent[100];
    int64_t value = 0;
    const auto var = Var("v", RANKCALL_BUS_INT64, &value, sizeof value, {});
    for (auto message = Message(); value < 100; message.scope_idx = ++value) {
        message.vars = &var;
        message.var_count = 1;
        sender.Start(1, message, sent[value]);
    }
    CHECK_REFUSED(PENDING, "not ended", sent[0].Wait(error, 0));
    CHECK_OK(rankcall_future_free(sent[50].handle, error));
    Bus receiver(table, 1);
    for (int64_t i = 0; i < 100; i++) {
        CHECK_EQ(receiver.NextScope(), i);
        CHECK_EQ(*static_cast<const int64_t *>(receiver.got.vars->data), i);
    }
    CHECK_OK(sent[99].Wait(error));
    const rankcall_outcome &outcome = sent[99].outcome;
    CHECK(outcome.data == nullptr && outcome.size == 0 && outcome.peer_count == 0 && outcome.brpc_code == 0);
    CHECK_OK(rankcall_future_wait(sent[99].handle, 0, nullptr, error));
}

TEST(a_full_queue_holds_a_send_up) {
    const auto transport = SmallQueues();
    Table table(2);
    Bus sender(table, 0, &transport), receiver(table, 1, &transport);
    CHECK_OK(sender.Send(1, Large(0), error));
    CHECK_REFUSED(BUSY, "queue full", receiver.Dispatch(Large(9), error));
    Future held[2];
    sender.Start(1, Large(1), held[0]);
    sender.Start(1, Large(2), held[1]);
    CHECK_REFUSED(BUSY, "await their replies", sender.Send(1, Large(9), error));
    for (int scope : {0, 1}) {
        CHECK(held[scope].Pending());
        CHECK_EQ(receiver.NextScope(), scope);
        CHECK_OK(held[scope].Wait(error));
    }
    CHECK_EQ(receiver.NextScope(), 2);
}

TEST(a_failed_send_names_its_rank_and_brpcs_code) {
    auto impatient = Blank<rankcall_transport>();
    impatient.connect_timeout_ms = 20;
    Table table(4);
    Bus sender(table, 0), receiver(table, 1), hasty(table, 3, &impatient);
    Future refused, late, cancelled, unreached, gone;
    sender.Start(1, Message(0, 8), refused);
    sender.Start(2, Message(), late, 10);
    sender.Start(2, Message(), cancelled);
    hasty.Start(2, Message(), unreached);
    CHECK(cancelled.Pending());
    CHECK_OK(rankcall_future_cancel(cancelled.handle, error));
    CHECK_REFUSED(REFUSED, "no interceptor 8", refused.Wait(error));
    CHECK_OK(rankcall_future_cancel(refused.handle, error));
    CHECK_REFUSED(REFUSED, table.entries[1], refused.Wait(error));
    CHECK_REFUSED(TIMEOUT, "rank 2", late.Wait(error));
    CHECK_REFUSED(TIMEOUT, "rank 2", sender.Send(2, Message(), error, 10));
    CHECK_REFUSED(CANCELLED, "rank 2", cancelled.Wait(error));
    CHECK_REFUSED(NETWORK, "rank 2", unreached.Wait(error));
    CHECK_OK(rankcall_bus_destroy(receiver, error));
    sender.Start(1, Message(), gone);
    CHECK_REFUSED(PEER, "rank 1", gone.Wait(error));

    Ranks codes, blamed;
    for (const Future *failed : {&refused, &late, &cancelled, &unreached, &gone}) {
        CHECK_EQ(failed->outcome.peer_count, 1U);
        codes.push_back(failed->outcome.brpc_code);
        blamed.push_back(*failed->outcome.peers);
    }
    CHECK_EQ(codes, Ranks{1003, 1008, 125, 112, 1009});
    CHECK_EQ(blamed, Ranks{1, 2, 2, 2, 1});
}

TEST(a_barrier_names_who_is_missing_and_is_taken_up_again) {
    Table table(3);
    Bus first(table, 0), second(table, 1), third(table, 2);
    Future late, cancelled, again[2];
    CHECK_OK(rankcall_bus_barrier(first, 10, &late.handle, error));
    CHECK_REFUSED(TIMEOUT, "lacks ranks 1-2", late.Wait(error));
    CHECK_EQ(late.Peers(), Ranks{1, 2});
    CHECK_EQ(late.outcome.brpc_code, 0);
    WaitUntil([&] {
        rankcall_error error;
        CHECK_EQ(rankcall_bus_barrier(second, 10, nullptr, &error), RANKCALL_ERR_TIMEOUT);
        return strstr(error.message, "lacks rank 2:") != nullptr;
    });
    CHECK_OK(rankcall_bus_barrier(second, -1, &cancelled.handle, error));
    CHECK_OK(rankcall_future_cancel(cancelled.handle, error));
    CHECK_REFUSED(CANCELLED, "barrier", cancelled.Wait(error));
    for (const Bus *bus : {&third, &second, &first}) {
        CHECK_OK(rankcall_bus_barrier(*bus, kWaitLimitMs, nullptr, error));
    }

    CHECK_OK(rankcall_bus_barrier(first, -1, &again[0].handle, error));
    CHECK_OK(rankcall_bus_barrier(second, -1, &again[1].handle, error));
    CHECK(again[0].Pending() && again[1].Pending());
    CHECK_OK(rankcall_bus_destroy(third, error));
    for (Future &broken : again) {
        CHECK_REFUSED(PEER, "lacks rank 2", broken.Wait(error));
        CHECK_EQ(broken.Peers(), Ranks{2});
    }
}

TEST(a_control_message_counts_a_rank_once) {
    Table table(3);
    Bus leader(table, 0), second(table, 1), third(table, 2);
    auto control = Message(0, 0);
    control.control = 1;
    control.src_id = 1;
    CHECK_OK(second.Send(0, control, error));
    CHECK_OK(rankcall_bus_increase_barrier_count(leader, 1, error));
    CHECK_REFUSED(TIMEOUT, "no message", leader.Recv(0, error));
    CHECK_REFUSED(TIMEOUT, "lacks rank 2", rankcall_bus_barrier(leader, 0, nullptr, error));
    CHECK_OK(rankcall_bus_increase_barrier_count(leader, 2, error));
    CHECK_OK(rankcall_bus_barrier(leader, kWaitLimitMs, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "no part", rankcall_bus_increase_barrier_count(second, 2, error));
    CHECK_REFUSED(ARGUMENT, "rank 3", rankcall_bus_increase_barrier_count(leader, 3, error));
    CHECK_REFUSED(ARGUMENT, "control message", leader.Dispatch(control, error));
}

TEST(a_cancel_of_the_bus_spares_futures_and_later_calls) {
    Table table(2);
    Bus bus(table, 0);
    Future sent;
    bus.Start(1, Message(1), sent);
    const auto cancel = [&] { return rankcall_bus_cancel(bus, nullptr); };
    CHECK_EQ(Cancelled([&] { return bus.Recv(-1, nullptr); }, cancel), RANKCALL_ERR_CANCELLED);
    CHECK_EQ(Cancelled([&] { return bus.Send(1, Message(2), nullptr, -1); }, cancel), RANKCALL_ERR_CANCELLED);
    CHECK_EQ(Cancelled([&] { return rankcall_bus_barrier(bus, -1, nullptr, nullptr); }, cancel),
             RANKCALL_ERR_CANCELLED);
    CHECK_EQ(Cancelled([&] { return rankcall_bus_wait_log(bus, -1, nullptr); }, cancel),
             RANKCALL_ERR_CANCELLED);
    Bus receiver(table, 1);
    CHECK_OK(bus.Send(1, Message(3), error));
    CHECK_OK(sent.Wait(error));
    CHECK_EQ(receiver.NextScope(), 1);
    CHECK_EQ(receiver.NextScope(), 3);
}

TEST(destroying_a_bus_ends_its_waits_and_its_futures_work) {
    Table table(3);
    Bus bus(table, 0), other(table, 1);
    Future sent, met, freed;
    bus.Start(2, Message(), sent);
    bus.Start(2, Message(), freed);
    CHECK_OK(rankcall_bus_barrier(bus, -1, &met.handle, error));
    CHECK(EndedBy([&] { return freed.Wait(nullptr, -1); },
                  [&] { return rankcall_future_free(freed.handle, nullptr); }));
    CHECK(EndedBy([&] { return bus.Recv(-1, nullptr); }, [&] { return rankcall_bus_destroy(bus, nullptr); }));
    CHECK(EndedBy([&] { return other.Send(2, Message(), nullptr, -1); },
                  [&] { return rankcall_bus_destroy(other, nullptr); }));
    CHECK_REFUSED(STATE, "closed", sent.Wait(error));
    CHECK_REFUSED(STATE, "closed", met.Wait(error));
    CHECK_OK(rankcall_future_cancel(sent.handle, error));
}

TEST(work_does_not_start_without_a_handle_for_its_future) {
    Bus bus(Table(0), 0);
    const auto message = Message();
    rankcall_future *future = nullptr, *last = nullptr;
    while (rankcall_bus_send(bus, 0, &message, -1, &future, nullptr) == RANKCALL_OK) {
        last = future;
        CHECK_EQ(bus.Recv(0, nullptr), RANKCALL_OK);
    }
    CHECK_REFUSED(RESOURCE, "handles", rankcall_bus_send(bus, 0, &message, -1, &future, error));
    CHECK(future == nullptr);
    CHECK_REFUSED(TIMEOUT, "no message", bus.Recv(0, error));

    CHECK_OK(rankcall_future_free(last, error));
    CHECK_REFUSED(ARGUMENT, "rank 1", rankcall_bus_send(bus, 1, &message, -1, &future, error));
    CHECK(future == nullptr);
    CHECK_OK(rankcall_bus_send(bus, 0, &message, -1, &future, error)); // The failures kept no handle.
}

TEST(the_descriptor_of_a_bus_is_readable_while_a_message_is_queued) {
    Table table(2);
    Bus sender(table, 0), receiver(table, 1);
    CHECK_OK(receiver.Dispatch(Message(1), error));
    int fd = -1;
    CHECK_OK(rankcall_bus_fd(receiver, &fd, error));
    CHECK(Readable(fd));
    CHECK_EQ(receiver.NextScope(), 1);
    CHECK(!Readable(fd));
    CHECK_OK(sender.Send(1, Message(2), error));
    CHECK_OK(sender.Send(1, Message(3), error));
    for (int scope : {2, 3}) {
        CHECK(Readable(fd, kWaitLimitMs));
        CHECK_EQ(receiver.NextScope(), scope);
    }
    CHECK(!Readable(fd));
}

TEST(the_log_of_a_bus_goes_to_its_waits_or_to_wait_log) {
    Logged log, errorsOnly;
    errorsOnly.log_level = RANKCALL_LOG_ERROR;
    Table table(3);
    Bus sender(table, 0), receiver(table, 1, &log), quiet(table, 2, &errorsOnly);
    int fd = -1;
    CHECK_OK(rankcall_bus_fd(receiver, &fd, error));
    CHECK_FAILS(REFUSED, "interceptor", sender.Send(1, Message(0, 21), error));
    CHECK(Readable(fd) && log.lines.empty());
    CHECK_REFUSED(TIMEOUT, "no message", receiver.Recv(0, error));
    CHECK_CONTAINS(log.lines, "1 refused a request");
    CHECK_CONTAINS(log.lines, "no interceptor 21");
    CHECK(!Readable(fd));

    log.lines.clear();
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_bus_wait_log(receiver, 0, error));
    CHECK_FAILS(REFUSED, "interceptor", sender.Send(1, Message(0, 22), error));
    CHECK_REFUSED(TIMEOUT, "no message", receiver.Recv(0, error));
    CHECK(!Readable(fd) && log.lines.empty());
    CHECK_OK(rankcall_bus_wait_log(receiver, kWaitLimitMs, error));
    CHECK_CONTAINS(log.lines, "no interceptor 22");

    CHECK_FAILS(REFUSED, "interceptor", sender.Send(1, Message(0, 23), error));
    CHECK_FAILS(REFUSED, "interceptor", sender.Send(2, Message(0, 23), error));
    CHECK_OK(rankcall_bus_destroy(receiver, error));
    CHECK_OK(rankcall_bus_destroy(quiet, error));
    CHECK_CONTAINS(log.lines, "no interceptor 23");
    CHECK_EQ(errorsOnly.lines, "");
}

TEST(the_settings_of_a_transport_take_effect) {
    const char *authority = RANKCALL_TEST_CERTIFICATES "/ca.pem";
    auto tls = Blank<rankcall_tls>();
    tls.cert_file = RANKCALL_TEST_CERTIFICATES "/good.pem";
    tls.key_file = RANKCALL_TEST_CERTIFICATES "/good-pkcs8.key";
    tls.key_password = "secret";
    tls.ca_files = &authority;
    tls.ca_file_count = 1;
    auto secure = Blank<rankcall_transport>(), plain = secure, hasty = secure;
    secure.tls = &tls;
    secure.compression = RANKCALL_GZIP;
    plain.max_retry = -1;
    hasty.call_timeout_ms = 10;
    Table table(5);
    Bus sender(table, 0, &secure), receiver(table, 1, &secure), untrusted(table, 2, &plain);
    CHECK_OK(sender.Send(1, Large(1), error));
    CHECK_EQ(receiver.NextScope(), 1);
    CHECK_REFUSED(PEER, "broke 1 times", untrusted.Send(1, Message(), error));
    CHECK_REFUSED(TIMEOUT, "after 10ms", Bus(table, 3, &hasty).Send(4, Message(), error, -1));

    table.entries[4] = "192.0.2.1:1"; // It is never dialled.
    CHECK_REFUSED(ARGUMENT, "rank 4", Bus().Init(table, 3, nullptr, error));
    plain.insecure = 1;
    CHECK_OK(Bus(&plain).Init(table, 3, nullptr, error));
}

TEST(bad_settings_and_tables_are_named) {
    const auto refused = [](const char *cause, void (*spoil)(rankcall_transport &)) {
        auto transport = Blank<rankcall_transport>();
        spoil(transport);
        auto *bus = reinterpret_cast<rankcall_bus *>(1);
        CHECK_REFUSED(ARGUMENT, cause, rankcall_bus_create(&transport, &bus, error));
        CHECK(bus == nullptr);
    };
    refused("struct_size", [](rankcall_transport &t) { t.struct_size = TOO_SHORT(rankcall_transport); });
    refused("body limit", [](rankcall_transport &t) { t.max_body_size = -1; });
    refused("queue size", [](rankcall_transport &t) { t.queue_size = 1; });
    refused("compression 4", [](rankcall_transport &t) { t.compression = 4; });
    refused("log_level", [](rankcall_transport &t) { t.log_level = 3; });
    CHECK_REFUSED(ARGUMENT, "bus is NULL", rankcall_bus_create(nullptr, nullptr, error));

    Bus bus;
    const char *table[] = {nullptr};
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_bus_init(bus, 0, nullptr, 1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_bus_init(bus, 0, table, 1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "65536",
                  rankcall_bus_init(bus, 0, table, RANKCALL_TRANSPORT_MAX_PEERS + 1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "initialised is NULL", rankcall_bus_is_init(bus, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "fd is NULL", rankcall_bus_fd(bus, nullptr, error));
}

TEST(bad_messages_of_the_bus_are_named) {
    using M = rankcall_bus_message;
    using V = rankcall_bus_var;
    const auto transport = SmallQueues();
    Table table(2);
    Bus bus(table, 0, &transport);
    const auto refused = [&](const char *cause, void (*spoil)(M &, V &)) {
        M message = Large(0);
        V var = *message.vars;
        message.vars = &var;
        spoil(message, var);
        auto *future = reinterpret_cast<rankcall_future *>(1);
        CHECK_REFUSED(ARGUMENT, cause, bus.Dispatch(message, error));
        CHECK_REFUSED(ARGUMENT, cause, bus.Send(1, message, error));
        CHECK_REFUSED(ARGUMENT, cause, rankcall_bus_send(bus, 1, &message, -1, &future, error));
        CHECK(future == nullptr);
    };
    static const uint64_t lod[] = {UINT64_MAX, 2, 0};
    static const int64_t shape[] = {2000, -1};
    static const char bytes[2000] = {};
    refused("struct_size", [](M &m, V &) { m.struct_size = TOO_SHORT(rankcall_bus_message); });
    refused("9 is not a message type", [](M &m, V &) { m.type = 9; });
    refused("NULL but not empty", [](M &m, V &) { m.vars = nullptr; });
    refused("limit is 4096", [](M &m, V &) { m.var_count = RANKCALL_BUS_MAX_VARS + 1; });
    refused("struct_size", [](M &, V &v) { v.struct_size = 8; });
    refused("name is NULL", [](M &, V &v) { v.name = nullptr; });
    refused("data is NULL", [](M &, V &v) { v.data = nullptr; });
    refused("shape is NULL", [](M &, V &v) { v.shape = nullptr; });
    refused("lod is NULL", [](M &, V &v) { v.lod_length = 1; });
    refused("needs 400 bytes", [](M &, V &v) { v.size--; });
    refused("data types", [](M &, V &v) { v.type = 7; });
    refused("-1 dimensions", [](M &, V &v) { v.ndim = -1; });
    refused("limit is 64", [](M &, V &v) { v.ndim = RANKCALL_BUS_MAX_DIMENSIONS + 1; });
    refused("not a shape", [](M &, V &v) { v.shape = &shape[1]; });
    refused("2 are left", [](M &, V &v) { v.lod = lod, v.lod_length = 3; });
    refused("1 are left", [](M &, V &v) { v.lod = &lod[1], v.lod_length = 2; });
    refused("past the limit", [](M &, V &v) { v.shape = shape, v.data = bytes, v.size = sizeof bytes; });
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_bus_send(bus, 1, nullptr, -1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_bus_dispatch(bus, nullptr, error));

    Future sent;
    bus.Start(0, Message(5), sent);
    CHECK_OK(sent.Wait(error));
    sent.outcome.struct_size = TOO_SHORT(rankcall_outcome);
    CHECK_REFUSED(ARGUMENT, "struct_size", sent.Wait(error));
    M unsized = {};
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_bus_recv(bus, nullptr, 0, &unsized, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_bus_recv(bus, nullptr, 0, nullptr, error));
    CHECK_EQ(bus.NextScope(), 5);
}

TEST(a_later_versions_variables_are_stepped_through_by_their_size) {
    struct {
        rankcall_bus_var known;
        int64_t added;
    } vars[] = {{Var("a", RANKCALL_BUS_INT8, "1", 1, {}), 0}, {Var("b", RANKCALL_BUS_INT8, "2", 1, {}), 0}};
    vars[0].known.struct_size = vars[1].known.struct_size = sizeof *vars;
    auto message = Message();
    message.vars = &vars->known;
    message.var_count = 2;
    Bus bus;
    CHECK_OK(bus.Dispatch(message, error));
    CHECK_OK(bus.Recv(0, error));
    CHECK_EQ(std::string(bus.got.vars[1].name), "b");
    vars[1].added = 1;
    CHECK_REFUSED(ARGUMENT, "does not know", bus.Dispatch(message, error));
}

TEST(every_call_refuses_what_is_not_an_open_bus_or_future) {
    Bus open(Table(0), 0), closed;
    Future sent, freed;
    open.Start(0, Message(), sent);
    open.Start(0, Message(), freed);
    CHECK_OK(rankcall_bus_destroy(closed, error));
    CHECK_OK(rankcall_future_free(freed.handle, error));
    auto message = Message();
    int number = 0;
    for (void *bad : std::initializer_list<void *>{nullptr, &number, closed.handle, sent.handle}) {
        auto *bus = static_cast<rankcall_bus *>(bad);
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_destroy(bus, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_cancel(bus, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_wait_log(bus, -1, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_add_interceptor(bus, 1, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_init(bus, 0, nullptr, 0, nullptr, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_is_init(bus, &number, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_send(bus, 0, &message, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_dispatch(bus, &message, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_recv(bus, nullptr, -1, &message, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_fd(bus, &number, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_barrier(bus, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "bus", rankcall_bus_increase_barrier_count(bus, 1, error));
    }
    for (void *bad : std::initializer_list<void *>{nullptr, &number, freed.handle, open.handle}) {
        auto *future = static_cast<rankcall_future *>(bad);
        CHECK_REFUSED(HANDLE, "future", rankcall_future_wait(future, -1, nullptr, error));
        CHECK_REFUSED(HANDLE, "future", rankcall_future_cancel(future, error));
        CHECK_REFUSED(HANDLE, "future", rankcall_future_free(future, error));
    }
}
