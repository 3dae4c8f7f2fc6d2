// What the tests of the bus and of the RPC server share.
#ifndef RANKCALL_HARNESS_TESTS_TRANSPORT_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_TRANSPORT_FIXTURE_H

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "abi_fixture.h"

// As CHECK_REFUSED, for a call that must be made only once.
#define CHECK_FAILS(code, cause, ...)                                                                        \
    do {                                                                                                     \
        rankcall_error failure = {RANKCALL_OK, ""}, *error = &failure;                                       \
        const std::string got = rankcall_code_name(__VA_ARGS__);                                             \
        CHECK_CONTAINS(failure.message, cause);                                                              \
        CHECK_EQ(got, rankcall_code_name(RANKCALL_ERR_##code));                                              \
    } while (0)

namespace transport_test {

using abi_test::Blank;
using abi_test::Ranks;

constexpr int64_t kWaitLimitMs = 60000;

// Addresses on loopback. Each port stays bound, which keeps other tests off it and lets a rank listen there.
class Table {
public:
    explicit Table(size_t count) : texts_(count) {
        for (std::string &text : texts_) {
            const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
            sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
            socklen_t size = sizeof address;
            CHECK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
            CHECK(bind(fd, reinterpret_cast<sockaddr *>(&address), size) == 0);
            CHECK(getsockname(fd, reinterpret_cast<sockaddr *>(&address), &size) == 0);
            text = "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
            entries.push_back(text.c_str());
        }
    }
    Table(const Table &) = delete;

    std::vector<const char *> entries;

private:
    std::vector<std::string> texts_;
};

struct Future {
    Future() = default;
    Future(const Future &) = delete;
    ~Future() { rankcall_future_free(handle, nullptr); }

    rankcall_code Wait(rankcall_error *error, int64_t timeoutMs = kWaitLimitMs) {
        return rankcall_future_wait(handle, timeoutMs, &outcome, error);
    }
    bool Pending() { return Wait(nullptr, 20) == RANKCALL_ERR_PENDING; }
    Ranks Peers() const { return Ranks(outcome.peers, outcome.peers + outcome.peer_count); }

    rankcall_future *handle = nullptr;
    rankcall_outcome outcome = Blank<rankcall_outcome>();
};

// Settings whose sink keeps the lines. It must be called on the thread that made them.
struct Logged : rankcall_transport {
    Logged() : rankcall_transport(Blank<rankcall_transport>()) {
        log_user = this;
        log_sink = [](void *user, int32_t level, const char *line) {
            auto *self = static_cast<Logged *>(user);
            CHECK(std::this_thread::get_id() == self->thread);
            self->lines += std::to_string(level) + " " + line + "\n";
        };
    }
    Logged(const Logged &) = delete;

    std::string lines;
    std::thread::id thread = std::this_thread::get_id();
};

inline rankcall_transport SmallQueues() {
    auto transport = Blank<rankcall_transport>();
    transport.max_body_size = transport.queue_size = 1024;
    return transport;
}

inline std::string Text(const void *data, size_t size) {
    return std::string(size > 0 ? static_cast<const char *>(data) : "", size);
}

inline bool Readable(int fd, int timeoutMs = 0) {
    pollfd watched = {fd, POLLIN, 0};
    return poll(&watched, 1, timeoutMs) == 1 && watched.revents == POLLIN;
}

// A cancel ends only the calls that are waiting already, so it is repeated until the call has ended.
inline rankcall_code Cancelled(const std::function<rankcall_code()> &call,
                               const std::function<rankcall_code()> &cancel) {
    auto waiting = InBackground(call);
    CHECK(StillBlocked(waiting));
    WaitUntil([&] { return cancel() == RANKCALL_OK && !StillBlocked(waiting); });
    return Await(waiting);
}

// A call that had not begun by then finds the handle closed.
inline bool EndedBy(const std::function<rankcall_code()> &call,
                    const std::function<rankcall_code()> &destroy) {
    auto waiting = InBackground(call);
    CHECK(StillBlocked(waiting));
    CHECK_EQ(destroy(), RANKCALL_OK);
    const rankcall_code code = Await(waiting);
    return code == RANKCALL_ERR_CANCELLED || code == RANKCALL_ERR_HANDLE;
}

} // namespace transport_test

#endif
