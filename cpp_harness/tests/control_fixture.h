// A controller and workers on loopback, through the C ABI.
#ifndef RANKCALL_HARNESS_TESTS_CONTROL_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_CONTROL_FIXTURE_H

#include <poll.h>

#include "abi_fixture.h"

namespace abi_test {

constexpr int64_t kWaitLimitMs = 60000;

inline bool Readable(int fd, int timeoutMs) {
    pollfd watched = {fd, POLLIN, 0};
    int ready;
    while ((ready = poll(&watched, 1, timeoutMs)) < 0 && errno == EINTR) {
    }
    return ready == 1;
}

inline rankcall_controller_config ControllerConfig(int32_t world) {
    auto config = Blank<rankcall_controller_config>();
    config.listen = "127.0.0.1:0";
    config.world_size = world;
    config.heartbeat_timeout_ms = 10 * kWaitLimitMs; // Only a broken link loses a rank here.
    return config;
}

// A call of one group, to everyone unless the test says otherwise.
struct NamedCall : rankcall_call {
    explicit NamedCall(const char *actionName, std::string bytes = "")
        : rankcall_call(Blank<rankcall_call>()), payload(std::move(bytes)) {
        group.payload = payload.data();
        group.payload_size = payload.size();
        group.everyone = 1;
        name = actionName;
        groups = &group;
        group_count = 1;
    }
    NamedCall(const NamedCall &) = delete;

    std::string payload;
    rankcall_call_group group = Blank<rankcall_call_group>();
};

class Controller {
public:
    explicit Controller(const rankcall_controller_config &config) {
        CHECK_OK(rankcall_controller_create(&config, &handle_, error));
        CHECK_OK(rankcall_controller_address(handle_, address, sizeof address, nullptr, error));
    }
    explicit Controller(int32_t world) : Controller(ControllerConfig(world)) {}
    Controller(const Controller &) = delete;
    ~Controller() { rankcall_controller_destroy(handle_, nullptr); }

    operator rankcall_controller *() const { return handle_; }

    std::future<Outcome> Start(const rankcall_call &call) const {
        return InBackground([this, &call] {
            rankcall_report *report;
            rankcall_error error = {};
            const rankcall_code code = rankcall_controller_call(handle_, &call, &report, &error);
            return Outcome{code, error.message, Report(report)};
        });
    }

    rankcall_event Next(int32_t kind, Ranks *ranks = nullptr) const {
        auto event = Blank<rankcall_event>();
        while (event.kind != kind) {
            CHECK_OK(rankcall_controller_next_event(handle_, kWaitLimitMs, &event,
                                                    ranks ? ranks->data() : nullptr,
                                                    ranks ? ranks->size() : 0, error));
        }
        return event;
    }

    char address[64];

private:
    rankcall_controller *handle_ = nullptr;
};

inline rankcall_worker_config WorkerConfig(const char *address, int32_t rank) {
    auto config = Blank<rankcall_worker_config>();
    config.connect = address;
    config.rank = rank;
    return config;
}

// Handles `name`, or with null everything, and is started.
class Worker {
public:
    explicit Worker(const rankcall_worker_config &config, const char *name = nullptr) {
        CHECK_OK(rankcall_worker_create(&config, &handle_, error));
        CHECK_OK(rankcall_worker_handle(handle_, name, error));
        CHECK_OK(rankcall_worker_start(handle_, error));
    }
    // Has joined, too.
    Worker(const Controller &controller, int32_t rank, const char *name = nullptr)
        : Worker(WorkerConfig(controller.address, rank), name) {
        CHECK_OK(rankcall_worker_wait_joined(handle_, kWaitLimitMs, error));
    }
    Worker(const Worker &) = delete;
    ~Worker() { rankcall_worker_destroy(handle_, nullptr); }

    operator rankcall_worker *() const { return handle_; }

    rankcall_request Next() const {
        auto request = Blank<rankcall_request>();
        CHECK_OK(rankcall_worker_next_request(handle_, kWaitLimitMs, &request, error));
        return request;
    }

    void Reply(const rankcall_request &request, int32_t status = 0, const std::string &data = "") const {
        CHECK_OK(rankcall_worker_reply(handle_, request.id, status, data.data(), data.size(), error));
    }

private:
    rankcall_worker *handle_ = nullptr;
};

} // namespace abi_test

#endif
