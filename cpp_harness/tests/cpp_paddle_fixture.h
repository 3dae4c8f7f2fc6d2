// What the tests of the C++ classes for Paddle share.
#ifndef RANKCALL_HARNESS_TESTS_CPP_PADDLE_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_CPP_PADDLE_FIXTURE_H

#include <cstring>

#include "check.h"
#include "rankcall/cpp/transport.hpp"
#include "waiting.h"

namespace paddle_test {

// The name of the code and the message of what `call` throws, such as "state: ...".
inline std::string Thrown(const std::function<void()> &call) {
    try {
        call();
    } catch (const rankcall::Error &error) {
        return std::string(rankcall_code_name(error.code())) + ": " + error.what();
    } catch (const std::exception &thrown) {
        return std::string("other: ") + thrown.what();
    }
    return "nothing was thrown";
}

// Settings whose sink keeps the lines about failures that nobody has read.
struct Unread : rankcall::paddle::Transport {
    Unread() {
        log_user = this;
        log_sink = [](void *user, int32_t, const char *line) {
            if (std::strstr(line, "unread failure") != nullptr) {
                static_cast<Unread *>(user)->lines += line;
            }
        };
    }

    std::string lines;
};

// Settings whose sink throws at every line.
struct ThrowingSink : rankcall::paddle::Transport {
    ThrowingSink() {
        log_level = RANKCALL_LOG_DEBUG;
        log_user = this;
        log_sink = [](void *user, int32_t, const char *) {
            static_cast<ThrowingSink *>(user)->calls++;
            throw std::runtime_error("the disk is full");
        };
    }

    std::atomic<int> calls{0};
};

} // namespace paddle_test

#define CHECK_THROWN(part, ...) CHECK_CONTAINS(paddle_test::Thrown([&] { __VA_ARGS__; }), part)

#endif
