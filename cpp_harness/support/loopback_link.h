// A link of the stand-in host, with both ends of a real loopback connection, so that it can end in the ways
// that the kernel tells apart. Messages pass in memory, and a byte on the connection stands for each.
#ifndef RANKCALL_HARNESS_SUPPORT_LOOPBACK_LINK_H
#define RANKCALL_HARNESS_SUPPORT_LOOPBACK_LINK_H

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "action_engine.h"

namespace harness {

class LoopbackLink : public AccTcpLinkComplex {
public:
    explicit LoopbackLink(uint32_t id) : AccTcpLinkComplex(-1, id) {
        const int listener = Checked(socket(AF_INET, SOCK_STREAM, 0));
        sockaddr_in loopback{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
        auto *const address = reinterpret_cast<sockaddr *>(&loopback);
        socklen_t size = sizeof loopback;
        Checked(bind(listener, address, size));
        Checked(listen(listener, 1));
        Checked(getsockname(listener, address, &size));
        rankEnd_ = Checked(socket(AF_INET, SOCK_STREAM, 0));
        Checked(connect(rankEnd_, address, size));
        fd_ = Checked(accept(listener, nullptr, nullptr));
        close(listener);
        const int on = 1;
        for (const int end : {fd_, rankEnd_}) {
            Checked(setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
        }
    }

    ~LoopbackLink() override {
        close(fd_);
        close(rankEnd_);
    }

    // Each returns when the byte has arrived.
    void WriteToRank() const { Write(fd_, rankEnd_); }
    void WriteToController() const {
        Write(rankEnd_, fd_);
        Read(fd_);
    }
    void ReadAtRank() const { Read(rankEnd_); }

    // Closes the rank's end as an exit or a proxy does. The kernel makes that a reset if a byte lies unread.
    // It returns when the controller has read the end.
    void Close() {
        close(std::exchange(rankEnd_, -1));
        Read(fd_);
    }

    void Reset() {
        const linger atOnce{1, 0};
        Checked(setsockopt(rankEnd_, SOL_SOCKET, SO_LINGER, &atOnce, sizeof atOnce));
        Close();
    }

    // OpenSSL answers a close with an alert, which the closed end answers with a reset.
    void WriteAlert() const {
        send(fd_, "", 1, MSG_NOSIGNAL);
        pollfd hangUp{fd_, 0, 0};
        poll(&hangUp, 1, -1);
    }

private:
    static int Checked(int result) {
        return result >= 0 ? result
                           : throw std::system_error(errno, std::generic_category(), "a loopback link");
    }

    static void Write(int from, int to) {
        Checked(send(from, "", 1, MSG_NOSIGNAL));
        pollfd readable{to, POLLIN, 0};
        poll(&readable, 1, -1);
    }

    static void Read(int end) {
        char byte;
        recv(end, &byte, 1, 0);
    }

    int rankEnd_ = -1;
};

} // namespace harness

#endif
