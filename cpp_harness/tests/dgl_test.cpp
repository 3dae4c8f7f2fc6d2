// DGL's sender and receiver through the C ABI. The Go tests have the wire and its faults.
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi_fixture.h"

using abi_test::Blank;

namespace {

constexpr int64_t kWaitLimitMs = 60000;
constexpr const char *kAnyPort = "tcp://127.0.0.1:0";

// A sender that is connected to a receiver.
struct Pair {
    explicit Pair(int64_t queueSize = 0, int64_t slotTimeoutMs = 0) {
        auto config = Blank<rankcall_dgl_config>();
        config.queue_size = queueSize;
        config.slot_timeout_ms = slotTimeoutMs;
        CHECK_OK(rankcall_dgl_receiver_create(&config, &receiver, error));
        CHECK_REFUSED(TIMEOUT, "0 of 1 senders", rankcall_dgl_receiver_wait(receiver, kAnyPort, 1, 0, error));
        CHECK_OK(rankcall_dgl_receiver_address(receiver, address, sizeof address, nullptr, error));
        CHECK_OK(rankcall_dgl_sender_create(&config, &sender, error));
        CHECK_OK(rankcall_dgl_sender_connect_receiver(sender, address, 4, error));
        CHECK_OK(rankcall_dgl_sender_connect_receiver_finalize(sender, 1, kWaitLimitMs, error));
        CHECK_OK(rankcall_dgl_receiver_wait(receiver, kAnyPort, 1, kWaitLimitMs, error));
    }

    ~Pair() {
        rankcall_dgl_sender_destroy(sender, nullptr);
        rankcall_dgl_receiver_destroy(receiver, nullptr);
    }

    rankcall_code Send(const std::string &text, int64_t timeoutMs, rankcall_error *error = nullptr) const {
        return rankcall_dgl_sender_send(sender, text.data(), text.size(), 4, timeoutMs, error);
    }

    rankcall_code Recv(int64_t timeoutMs, rankcall_error *error = nullptr) {
        void *data = nullptr;
        size_t size = 0;
        const rankcall_code code = rankcall_dgl_receiver_recv(receiver, RANKCALL_DGL_ANY_SENDER, timeoutMs,
                                                              &data, &size, &from, error);
        received.assign(size > 0 ? static_cast<char *>(data) : "", size);
        rankcall_dgl_free(data);
        return code;
    }

    rankcall_dgl_sender *sender = nullptr;
    rankcall_dgl_receiver *receiver = nullptr;
    char address[64] = "";
    std::string received;
    int32_t from = -1;
};

rankcall_dgl_tensor Tensor(void *data, size_t size, const std::vector<int64_t> &shape) {
    auto tensor = Blank<rankcall_dgl_tensor>();
    tensor.data = data;
    tensor.size = size;
    tensor.shape = shape.data();
    tensor.ndim = static_cast<int32_t>(shape.size());
    tensor.code = RANKCALL_DGL_FLOAT;
    tensor.bits = 32;
    return tensor;
}

bool Readable(int fd, int timeoutMs) {
    pollfd watched = {fd, POLLIN, 0};
    return poll(&watched, 1, timeoutMs) == 1;
}

} // namespace

TEST(the_codes_are_dgls) {
    Pair pair(5);
    CHECK_OK(pair.Send("55555", kWaitLimitMs, error));
    CHECK_REFUSED(DGL_TOO_LARGE, "6 bytes", pair.Send("666666", 0, error));
    CHECK_REFUSED(DGL_NO_BYTES, "empty", pair.Send("", 0, error));
    CHECK_OK(pair.Recv(kWaitLimitMs, error));
    CHECK_EQ(pair.received, "55555");
    CHECK_EQ(pair.from, 0);
    CHECK_REFUSED(DGL_EMPTY, "timed out", pair.Recv(10, error));
    CHECK_OK(rankcall_dgl_sender_finalize(pair.sender, kWaitLimitMs, error));
    CHECK_REFUSED(DGL_CLOSED, "closed", pair.Send("1", 0, error));
    CHECK_REFUSED(DGL_CLOSED, "every sender", pair.Recv(kWaitLimitMs, error));
    CHECK_OK(rankcall_dgl_receiver_finalize(pair.receiver, kWaitLimitMs, error));
    CHECK_EQ(std::string(rankcall_code_name(3406)), "dgl_empty");
}

TEST(a_message_outlives_its_receiver) {
    float matrix[] = {1, 2, 3, 4, 5, 6}, scalar = 5;
    const std::vector<int64_t> shapes[] = {{2, 3}, {3, 0}, {}};
    rankcall_dgl_tensor tensors[] = {Tensor(matrix, sizeof matrix, shapes[0]), Tensor(nullptr, 0, shapes[1]),
                                     Tensor(&scalar, sizeof scalar, shapes[2])};
    char text[] = "abc";
    const rankcall_dgl_message sent = {sizeof sent, 23, 32452, 7, 1, 5, text, 3, tensors, 3};
    auto got = Blank<rankcall_dgl_message>();
    {
        Pair pair;
        CHECK_OK(rankcall_dgl_sender_send_message(pair.sender, &sent, 4, 0, error));
        CHECK_OK(rankcall_dgl_receiver_recv_message(pair.receiver, 0, kWaitLimitMs, &got, nullptr, error));
    }
    CHECK_EQ((std::vector<int64_t>{got.msg_seq, got.service_id, got.client_id, got.server_id, got.group_id}),
             std::vector<int64_t>{23, 32452, 7, 1, 5});
    CHECK_EQ(std::string(static_cast<char *>(got.data), got.data_size), "abc");
    CHECK_EQ(got.tensor_count, 3U);
    for (size_t i = 0; i < 3; i++) {
        const rankcall_dgl_tensor &tensor = got.tensors[i];
        CHECK_EQ(std::vector<int64_t>(tensor.shape, tensor.shape + tensor.ndim), shapes[i]);
        CHECK(tensor.size == tensors[i].size && tensor.code == RANKCALL_DGL_FLOAT && tensor.bits == 32);
    }
    auto *kept = static_cast<float *>(got.tensors[0].data);
    got.tensors[0].data = nullptr;
    rankcall_dgl_message_release(&got);
    rankcall_dgl_message_release(&got);
    CHECK_EQ(kept[5], 6);
    rankcall_dgl_free(kept);
}

TEST(a_dead_sender_is_named_after_what_it_sent) {
    Pair pair;
    CHECK_OK(pair.Send("last words", 0, error));
    CHECK_OK(pair.Recv(kWaitLimitMs, error));
    CHECK_OK(rankcall_dgl_sender_destroy(pair.sender, error));
    rankcall_error error;
    pair.from = -1;
    CHECK_EQ(pair.Recv(kWaitLimitMs, &error), RANKCALL_ERR_PEER);
    CHECK_CONTAINS(error.message, "sender 0 at 127.0.0.1:");
    CHECK_EQ(pair.from, 0);
}

TEST(a_sender_that_dies_before_its_first_byte_is_named) {
    Pair pair(0, 1);
    CHECK_OK(rankcall_dgl_sender_destroy(pair.sender, error));
    CHECK_EQ(pair.Recv(kWaitLimitMs), RANKCALL_ERR_PEER);
    CHECK_EQ(pair.from, 0);
    CHECK_REFUSED(PEER, "no sender took its slot within 1ms",
                  rankcall_dgl_receiver_wait(pair.receiver, kAnyPort, 1, kWaitLimitMs, error));
    CHECK_REFUSED(DGL_CLOSED, "every sender", pair.Recv(kWaitLimitMs, error));
}

TEST(cancel_and_destroy_end_waits) {
    constexpr size_t kBeyondKernel = 64 << 20;
    Pair pair(kBeyondKernel);
    auto receiving = InBackground([&] { return pair.Recv(-1); });
    CHECK(StillBlocked(receiving));
    WaitUntil([&] { return rankcall_dgl_receiver_cancel(pair.receiver, nullptr), !StillBlocked(receiving); });
    CHECK_EQ(Await(receiving), RANKCALL_ERR_CANCELLED);

    const std::string large(kBeyondKernel, 'x');
    CHECK_OK(pair.Send(large, kWaitLimitMs, error)); // For the receiver's queue.
    CHECK_OK(pair.Send(large, kWaitLimitMs, error));
    CHECK_REFUSED(DGL_FULL, "full", pair.Send(large, 10, error));
    CHECK_REFUSED(TIMEOUT, "receivers 4 have yet to take",
                  rankcall_dgl_sender_finalize(pair.sender, 10, error));
    auto ending = InBackground([&] { return rankcall_dgl_sender_finalize(pair.sender, -1, nullptr); });
    CHECK(StillBlocked(ending));
    CHECK_OK(rankcall_dgl_sender_destroy(pair.sender, error));
    const rankcall_code code = Await(ending);
    CHECK(code == RANKCALL_ERR_CANCELLED || code == RANKCALL_ERR_HANDLE);
}

TEST(a_receiver_that_has_gone_raises_no_sigpipe) {
    Pair pair;
    CHECK_OK(rankcall_dgl_receiver_destroy(pair.receiver, error));
    const std::string large(1 << 16, 'x');
    WaitUntil([&] { return pair.Send(large, 0) == RANKCALL_ERR_PEER; });
}

TEST(the_descriptor_is_readable_until_a_receive_finds_nothing) {
    Pair pair;
    int fd = -1;
    CHECK_OK(rankcall_dgl_receiver_fd(pair.receiver, &fd, error));
    const auto quiet = [&] { return pair.Recv(0) == RANKCALL_ERR_DGL_EMPTY && !Readable(fd, 0); };
    WaitUntil(quiet);
    CHECK_OK(pair.Send("x", 0, error));
    WaitUntil([&] { return Readable(fd, kWaitLimitMs) && pair.Recv(0) == RANKCALL_OK; });
    WaitUntil(quiet);
}

TEST(a_forked_child_does_not_keep_the_connections_open) {
    if (check::kEmulated) {
        check::Skip("the emulator cannot fork a process with threads");
    }
    Pair pair;
    CHECK_OK(pair.Send("x", 0, error));
    CHECK_OK(pair.Recv(kWaitLimitMs, error));
    const pid_t child = fork();
    if (child == 0) {
        int sockets = 0;
        for (int fd = 3; fd < 100; fd++) {
            sockaddr_storage peer;
            socklen_t length = sizeof peer;
            sockets += getpeername(fd, reinterpret_cast<sockaddr *>(&peer), &length) == 0 &&
                       peer.ss_family == AF_INET;
        }
        _exit(sockets == 0 && pair.Send("y", 0) == RANKCALL_ERR_FORKED ? 0 : 1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(pair.Send("z", 0, error));
    CHECK_OK(pair.Recv(kWaitLimitMs, error));
    CHECK_EQ(pair.received, "z");
}

TEST(bad_arguments_are_named) {
    Pair pair;
    auto config = Blank<rankcall_dgl_config>();
    config.queue_size = -1;
    rankcall_dgl_sender *refused;
    CHECK_REFUSED(ARGUMENT, "queue size", rankcall_dgl_sender_create(&config, &refused, error));
    CHECK_REFUSED(ARGUMENT, "mpi://0",
                  rankcall_dgl_sender_connect_receiver(pair.sender, "mpi://0", 1, error));
    CHECK_REFUSED(ARGUMENT, "id 9", rankcall_dgl_sender_send(pair.sender, "x", 1, 9, 0, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_dgl_sender_send(pair.sender, nullptr, 1, 4, 0, error));
    CHECK_REFUSED(STATE, "for 1 senders", rankcall_dgl_receiver_wait(pair.receiver, kAnyPort, 2, 0, error));
    CHECK_REFUSED(HANDLE, "sender",
                  rankcall_dgl_sender_cancel(reinterpret_cast<rankcall_dgl_sender *>(pair.receiver), error));

    float one = 1;
    const std::vector<int64_t> shape = {2};
    rankcall_dgl_tensor tensor = Tensor(&one, sizeof one, shape);
    auto message = Blank<rankcall_dgl_message>();
    message.tensors = &tensor;
    message.tensor_count = 1;
    CHECK_REFUSED(ARGUMENT, "needs 8 bytes",
                  rankcall_dgl_sender_send_message(pair.sender, &message, 4, 0, error));
    CHECK_REFUSED(ARGUMENT, "sender 1",
                  rankcall_dgl_receiver_recv_message(pair.receiver, 1, 0, &message, nullptr, error));

    rankcall_dgl_receiver *second;
    config.queue_size = 0;
    CHECK_OK(rankcall_dgl_receiver_create(&config, &second, error));
    CHECK_REFUSED(NETWORK, "in use", rankcall_dgl_receiver_wait(second, pair.address, 1, 0, error));
    CHECK_OK(rankcall_dgl_receiver_destroy(second, error));
}

TEST(a_slow_receiver_costs_the_two_queues_and_little_more) {
    if (check::kSanitized || check::kEmulated) {
        check::Skip("the sanitizer and the emulator keep memory of their own");
    }
    constexpr long kQueueKiB = 64 << 10, kSlackKiB = 40 << 10;
    const auto peakKiB = [] {
        rusage usage;
        getrusage(RUSAGE_SELF, &usage);
        return usage.ru_maxrss;
    };
    Pair pair(kQueueKiB << 10);
    const long before = peakKiB();
    std::string data(16 << 10, 'x');
    auto message = Blank<rankcall_dgl_message>();
    message.data = data.data();
    message.data_size = data.size();
    for (int round = 0; round < 8; round++) { // Each renews half of the receiver's queue.
        while (rankcall_dgl_sender_send_message(pair.sender, &message, 4, 50, nullptr) == RANKCALL_OK) {
        }
        for (int taken = 0; taken < kQueueKiB / 32; taken++) {
            CHECK_OK(pair.Recv(kWaitLimitMs, error));
        }
    }
    CHECK(peakKiB() - before < 2 * kQueueKiB + kSlackKiB);
}
