// A SocketSender gives a SocketReceiver an RPC message with a tensor. In a job they are in two processes.
//
//   c++ -std=c++17 dgl.cpp -lrankcall -pthread
#include <iostream>

#include <rankcall.hpp>

using namespace rankcall::dgl;

int main() {
    SocketReceiver receiver;
    receiver.Wait("tcp://127.0.0.1:0", /* num_sender */ 1, /* blocking */ false);

    SocketSender sender;
    sender.ConnectReceiver(receiver.Address(), /* recv_id */ 0);
    if (!sender.ConnectReceiverFinalize(/* max_try_times */ 3)) {
        return 1;
    }

    RPCMessage request;
    request.data = "pull";
    request.tensors.push_back(Tensor::FromVector<int64_t>({7, 8}));
    sender.Send(request, 0);
    sender.Finalize();

    RPCMessage received;
    receiver.Recv(&received);
    receiver.Finalize();
    const std::vector<int64_t> rows = received.tensors[0].ToVector<int64_t>();
    std::cout << received.data << " rows " << rows[0] << " and " << rows[1] << '\n'; // pull rows 7 and 8
}
