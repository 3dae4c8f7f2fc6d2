// A trainer moves three weights to their target by gradient descent on a parameter server.
#include <cmath>
#include <iostream>
#include <rankcall.hpp>

using namespace rankcall::paddle;

int main() {
    PsTables tables;
    tables.declared = {PsTable(/* id */ 0, RANKCALL_PS_DENSE, /* size */ 3, /* learning rate */ 0.5)};
    PsServer server(tables, "127.0.0.1:0"); // In a real job this is a process.
    BrpcPsClient client(tables, {server.address()});

    const float target[3] = {1, 2, 3};
    float weights[3] = {}, gradient[3];
    Region region(weights, 3);
    for (int step = 0; step < 20; step++) {
        for (int i = 0; i < 3; i++) {
            gradient[i] = weights[i] - target[i];
        }
        // Calls take effect in order, so the push needs no wait.
        client.push_dense_raw_gradient(0, gradient, 3);
        if (client.pull_dense(&region, 1, 0).get() != 0) {
            throw *client.last_error();
        }
    }
    client.finalize_worker(); // It throws if a push has failed.
    std::cout << "the weights are " << weights[0] << ", " << weights[1] << " and " << weights[2] << "\n";
    return std::abs(weights[2] - target[2]) < 1e-3 ? 0 : 1;
}
