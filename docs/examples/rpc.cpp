// Two ranks add a service that sums numbers, and each calls the other's.
#include <iostream>
#include <numeric>
#include <rankcall.hpp>

using namespace rankcall::paddle;

int RunRank(int rank, const std::vector<std::string> &endpoints) {
    RpcServer server(rank, endpoints);
    server.initialize();
    void *service = server.add_service([&](const RpcMessageHead &head, BinaryArchive &request) {
        const auto numbers = request.Get<std::vector<int>>();
        BinaryArchive response;
        response << std::accumulate(numbers.begin(), numbers.end(), 0);
        server.send_response(head, response);
    });

    int sum = 0;
    BinaryArchive request;
    request << std::vector<int>{rank, 10, 20};
    server.send_request_wrapper(1 - rank, service, request, [&](auto &, BinaryArchive &in) { in >> sum; });
    server.finalize(); // It waits for the response, and throws if the request has failed.
    return sum;
}

int main() {
    const LoopbackPort ports[2];
    const std::vector<std::string> endpoints = {ports[0].address(), ports[1].address()};
    auto other = std::async(std::launch::async, RunRank, 1, endpoints); // In a real job this is a process.
    const int first = RunRank(0, endpoints), second = other.get();
    std::cout << "the sums are " << first << " and " << second << "\n";
    return first == 30 && second == 31 ? 0 : 1;
}
