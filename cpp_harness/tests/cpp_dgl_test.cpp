// SocketSender and SocketReceiver, used as DGL and its tests use the originals.
#include <atomic>
#include <thread>

#include "cpp_errors.h"
#include "rankcall/cpp/dgl.hpp"

using namespace rankcall::dgl;

namespace {

constexpr const char *kAnyPort = "tcp://127.0.0.1:0";
constexpr int64_t kQueueSize = 512000;

struct Pair {
    explicit Pair(int64_t queueSize = kQueueSize) : sender(queueSize, 2), receiver(queueSize, 2) {
        CHECK(receiver.Wait(kAnyPort, 1, false));
        CHECK(sender.ConnectReceiver(receiver.Address(), 0));
        CHECK(sender.ConnectReceiverFinalize(1));
        CHECK(receiver.Wait(kAnyPort, 1));
    }

    SocketSender sender;
    SocketReceiver receiver;
};

Message Digits() {
    Message msg = {new char[9], 9};
    memcpy(msg.data, "123456789", 9);
    msg.deallocator = DefaultMessageDeleter;
    return msg;
}

void CheckDigits(Message &msg) {
    CHECK_EQ(std::string(msg.data, msg.size), "123456789");
    msg.deallocator(&msg);
}

// Ends `wait` with `end`, which is repeated in case the wait had not begun.
void Interrupt(const std::function<void()> &wait, const std::function<void()> &end) {
    std::atomic<bool> ended{false};
    std::thread waiter([&] {
        wait();
        ended = true;
    });
    while (!ended) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        end();
    }
    waiter.join();
}

} // namespace

TEST(SocketsSendAndRecv) {
    constexpr int kPeers = 3, kMessages = 10;
    std::vector<SocketReceiver> receivers;
    std::vector<std::string> addresses;
    for (int i = 0; i < kPeers; i++) {
        receivers.emplace_back(kQueueSize, 2).Wait(kAnyPort, kPeers, false);
        addresses.push_back(receivers[i].Address());
    }
    std::vector<std::thread> threads;
    for (SocketReceiver &receiver : receivers) {
        threads.emplace_back([&] {
            SocketSender sender(kQueueSize, 2);
            for (int id = 0; id < kPeers; id++) {
                sender.ConnectReceiver(addresses[id], id);
            }
            CHECK(sender.ConnectReceiverFinalize(1024));
            for (int i = 0; i < 2 * kMessages * kPeers; i++) {
                CHECK_EQ(sender.Send(Digits(), i % kPeers), 3400);
            }
            sender.Finalize();
        });
        threads.emplace_back([&] {
            CHECK(receiver.Wait(kAnyPort, kPeers));
            Message msg;
            for (int i = 0; i < kMessages * kPeers; i++) {
                CHECK_EQ(receiver.RecvFrom(&msg, i % kPeers), 3405);
                CheckDigits(msg);
            }
            std::vector<int> counts(kPeers);
            for (int from = -1; receiver.Recv(&msg, &from) == REMOVE_SUCCESS; counts.at(from)++) {
                CheckDigits(msg);
            }
            CHECK_EQ(counts, std::vector<int>(kPeers, kMessages));
            receiver.Finalize();
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
}

TEST(SocketsGiveDglsStatuses) {
    Pair pair(8);
    Message msg;
    RPCMessage rpc;
    CHECK_EQ(pair.receiver.RecvFrom(&msg, 0, 10), 3406);
    CHECK_EQ(pair.receiver.Recv(&msg, nullptr, 10), 3406);
    CHECK_EQ(pair.receiver.Recv(&rpc, 10), kRPCTimeOut);
    CHECK_ERROR(TIMEOUT, "", pair.receiver.Finalize(10));

    Message large = Digits();
    CHECK_EQ(pair.sender.Send(large, 0), 3401);
    CheckDigits(large);

    char text[] = "apple";
    int freed = 0;
    Message counted(text, 5);
    counted.deallocator = [&](Message *) { freed++; };
    CHECK_EQ(pair.sender.Send(counted, 0), ADD_SUCCESS);
    std::string bytes;
    CHECK_EQ(pair.receiver.RecvBytes(&bytes), REMOVE_SUCCESS);
    CHECK_EQ(bytes, "apple");

    pair.sender.Finalize();
    CHECK_EQ(pair.sender.Send(counted, 0), 3403);
    CHECK_EQ(pair.sender.Send({text, 5}, 0), 3403);
    CHECK_EQ(freed, 1);
    CHECK_EQ(pair.receiver.Recv(&msg, nullptr), QUEUE_CLOSE);
    CHECK_ERROR(DGL_CLOSED, "", pair.receiver.Recv(&rpc));
    pair.sender.Finalize();
    pair.receiver.Finalize();
    CHECK(pair.sender.NetType() == "socket" && pair.receiver.NetType() == "socket");
}

TEST(SocketsCarryTensorsThatOutliveThem) {
    RPCMessage sent{901231, int64_t{1} << 40, 2, 3, std::string("a\0b", 3), {}, 5}, got;
    sent.tensors = {Tensor::FromVector<float>({1, 2, 3, 4, 5, 6}), Tensor::FromVector<uint8_t>({}),
                    Tensor::FromVector<int64_t>({7, 8})};
    sent.tensors[0].shape = {2, 3};
    {
        Pair pair;
        pair.sender.Send(RPCMessage(), 0);
        pair.sender.Send(sent, 0);
        CHECK_EQ(pair.receiver.Recv(&got), kRPCSuccess);
        CHECK(got.data.empty() && got.tensors.empty());
        CHECK_EQ(pair.receiver.Recv(&got), kRPCSuccess);
        sent.tensors[0].shape = {2, 4};
        CHECK_ERROR(ARGUMENT, "tensor", pair.sender.Send(sent, 0));
    }
    CHECK_EQ(got.service_id, 901231);
    CHECK(got.msg_seq == sent.msg_seq && got.client_id == 2 && got.server_id == 3 && got.group_id == 5);
    CHECK_EQ(got.data, sent.data);
    CHECK_EQ(got.tensors.at(0).shape, std::vector<int64_t>{2, 3});
    CHECK_EQ(got.tensors.at(0).ToVector<float>(), std::vector<float>{1, 2, 3, 4, 5, 6});
    CHECK(got.tensors.at(1).ToVector<uint8_t>().empty());
    CHECK_EQ(got.tensors.at(2).ToVector<int64_t>(), std::vector<int64_t>{7, 8});
    CHECK_ERROR(ARGUMENT, "64 bits", got.tensors.at(2).ToVector<double>());
}

TEST(SocketsThrowForMisuse) {
    Message msg;
    SocketSender idle;
    CHECK_ERROR(ARGUMENT, "", SocketSender(-1, 0));
    CHECK_ERROR(ARGUMENT, "tcp://", idle.ConnectReceiver("mpi://0", 0));
    CHECK_ERROR(ARGUMENT, "negative", idle.ConnectReceiver("tcp://127.0.0.1:1", -1));
    CHECK_ERROR(STATE, "", SocketReceiver().Recv(&msg, nullptr));

    Pair pair;
    CHECK_ERROR(NETWORK, "in use", SocketReceiver().Wait(pair.receiver.Address(), 1));
    CHECK_ERROR(ARGUMENT, "7", pair.sender.SendBytes("x", 7));
    CHECK_ERROR(ARGUMENT, "null", pair.sender.Send(msg, 0));
    CHECK_ERROR(DGL_NO_BYTES, "", pair.sender.SendBytes("", 0));
    CHECK_ERROR(ARGUMENT, "7", pair.receiver.RecvFrom(&msg, 7));
    CHECK_ERROR(ARGUMENT, "-1", pair.receiver.RecvFrom(&msg, -1));
    CHECK_ERROR(ARGUMENT, "null", pair.receiver.RecvFrom(nullptr, 0));

    SocketSender moved = std::move(pair.sender);
    CHECK_ERROR(HANDLE, "", pair.sender.SendBytes("x", 0));
    CHECK_EQ(moved.SendBytes("x", 0), ADD_SUCCESS);
}

TEST(SocketsReportAPeerThatIsGone) {
    Pair pair;
    std::string bytes;
    pair.sender.SendBytes("last", 0);
    CHECK_EQ(pair.receiver.RecvBytes(&bytes), REMOVE_SUCCESS);
    pair.sender = SocketSender();
    int from = -1;
    CHECK_ERROR(PEER, "sender 0", pair.receiver.RecvBytes(&bytes, &from));
    CHECK_EQ(from, 0);

    // A receiver that has all its senders refuses another.
    pair.sender.ConnectReceiver(pair.receiver.Address(), 0);
    CHECK(!pair.sender.ConnectReceiverFinalize(1));
}

TEST(SocketsEndAWaitWhenCancelled) {
    SocketReceiver lonely;
    Interrupt([&] { CHECK(!lonely.Wait(kAnyPort, 1)); }, [&] { lonely.Cancel(); });

    Pair pair;
    RPCMessage rpc;
    Interrupt([&] { CHECK_ERROR(CANCELLED, "", pair.receiver.Recv(&rpc)); }, [&] { pair.receiver.Cancel(); });

    const std::string block(kQueueSize, 'x');
    STATUS status = ADD_SUCCESS;
    while (status == ADD_SUCCESS) {
        status = pair.sender.SendBytes(block, 0, 100);
    }
    CHECK_EQ(status, QUEUE_FULL);
    const auto fill = [&] {
        do {
            status = pair.sender.SendBytes(block, 0);
        } while (status == ADD_SUCCESS);
    };
    Interrupt(fill, [&] { pair.sender.Cancel(); });
    CHECK_EQ(status, QUEUE_CLOSE);
}

TEST(SocketsEndAWaitWhenDestroyed) {
    auto *receiver = new SocketReceiver;
    std::thread waiter([receiver] { CHECK(!receiver->Wait(kAnyPort, 1)); });
    // The address shows that the wait has begun.
    while (receiver->Address().empty()) {
        std::this_thread::yield();
    }
    delete receiver;
    waiter.join();
}
