// Free addresses for a job that runs on one machine, such as a test.
#ifndef RANKCALL_CPP_LOOPBACK_HPP
#define RANKCALL_CPP_LOOPBACK_HPP

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "base.hpp"

namespace rankcall::paddle {

// Reserves a free port of 127.0.0.1. It stays bound, which keeps others off it and lets a rank listen there.
class LoopbackPort {
public:
    LoopbackPort() : fd_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
        sockaddr_in bound{};
        bound.sin_family = AF_INET;
        bound.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        socklen_t size = sizeof bound;
        const int on = 1;
        if (fd_ < 0 || ::setsockopt(fd_, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
            ::bind(fd_, reinterpret_cast<sockaddr *>(&bound), size) != 0 ||
            ::getsockname(fd_, reinterpret_cast<sockaddr *>(&bound), &size) != 0) {
            const std::string cause = std::generic_category().message(errno);
            ::close(fd_);
            throw Error(RANKCALL_ERR_NETWORK, "no port of 127.0.0.1 could be reserved: " + cause);
        }
        address_ = "127.0.0.1:" + std::to_string(ntohs(bound.sin_port));
    }
    LoopbackPort(const LoopbackPort &) = delete;
    LoopbackPort &operator=(const LoopbackPort &) = delete;
    ~LoopbackPort() { ::close(fd_); }

    const std::string &address() const noexcept { return address_; }

private:
    int fd_;
    std::string address_;
};

} // namespace rankcall::paddle

#endif
