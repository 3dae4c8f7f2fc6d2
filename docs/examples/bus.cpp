// Two stages of a pipeline: rank 0 tells an interceptor of rank 1 that three micro-batches are ready.
#include <iostream>
#include <rankcall.hpp>

using namespace rankcall::paddle;

int main() {
    const LoopbackPort ports[2];
    const std::unordered_map<int64_t, std::string> table = {{0, ports[0].address()}, {1, ports[1].address()}};
    int batches = 0;
    std::promise<int> stopped;
    MessageBus first, second; // In a real job each rank is a process.
    second.AddInterceptor(7, [&](const InterceptorMessage &message) {
        if (message.message_type() == STOP) {
            stopped.set_value(batches);
        } else {
            std::cout << "micro-batch " << message.scope_idx() << " is ready\n";
            batches++;
        }
    });
    first.Init(0, table, table.at(0));
    second.Init(1, table, table.at(1));

    InterceptorMessage message;
    message.set_dst_id(7);
    for (int batch = 0; batch <= 3; batch++) {
        message.set_message_type(batch < 3 ? DATA_IS_READY : STOP);
        message.set_scope_idx(batch);
        if (!first.Send(1, message)) {
            throw *first.LastError();
        }
    }
    return stopped.get_future().get() == 3 ? 0 : 1;
}
