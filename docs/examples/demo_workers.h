// The demo's make-believe training job: worker processes that write checkpoints when told to.
// They are plain socket programs; only the controller, in demo.cpp, calls rankcall.
#ifndef DEMO_WORKERS_H
#define DEMO_WORKERS_H

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "demo_wire.h"

inline int Must(int result, const char *what) {
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), what);
    }
    return result;
}

inline sockaddr_in Loopback(uint16_t port) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address.sin_port = htons(port);
    return address;
}

// ---- Inside a worker ----

inline std::string ShardName(std::string_view checkpoint, int32_t rank) {
    return std::string(checkpoint) + ".rank" + std::to_string(rank);
}

// What stands in for a rank's weights.
inline std::string ShardContent(int32_t rank) {
    return std::string(1 << 20, static_cast<char>('a' + rank));
}

// Returns 0 or an errno.
inline int WriteFile(const std::filesystem::path &path, const std::string &content) {
    std::FILE *file = std::fopen(path.c_str(), "wb");
    if (file == nullptr) {
        return errno;
    }
    const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size();
    return std::fclose(file) == 0 && written ? 0 : errno;
}

// Connects, says which rank it is, and answers requests until the link closes.
inline void RunWorker(int32_t rank, uint16_t port, const std::filesystem::path &directory) {
    prctl(PR_SET_PDEATHSIG, SIGKILL); // Even a frozen worker must not outlive a controller that crashes.
    const int link = Must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    const sockaddr_in address = Loopback(port);
    Must(connect(link, reinterpret_cast<const sockaddr *>(&address), sizeof address), "connect");
    WriteMessage(link, Pack(rank));

    while (const auto message = ReadMessage(link)) {
        std::string_view checkpoint = *message;
        const RequestHeader request = Unpack<RequestHeader>(checkpoint).value();
        ReplyHeader reply{rank, 0, request.sn};
        std::string tail;
        if (request.op == kSave) {
            const std::string shard = ShardName(checkpoint, rank);
            reply.status = WriteFile(directory / shard, ShardContent(rank));
            tail = reply.status == 0 ? shard : "cannot write " + shard + ": " + std::strerror(reply.status);
        }
        WriteMessage(link, Pack(reply, tail));
    }
}

// ---- From the controller's side ----

// Owns the workers, a link to each and their checkpoint directory, and leaves none of them behind.
class Workers {
public:
    // Runs `command --worker RANK PORT DIRECTORY` for each rank, and waits until all have connected.
    Workers(int32_t count, const std::vector<std::string> &command) : Workers() {
        const uint16_t port = Listen(count);
        for (int32_t rank = 0; rank < count; rank++) {
            std::vector<std::string> words = command;
            words.insert(words.end(), {"--worker", std::to_string(rank), std::to_string(port), directory_});
            pids_.push_back(Spawn(words));
        }
        links_.assign(count, -1);
        for (int32_t connected = 0; connected < count; connected++) {
            Accept();
        }
    }

    Workers(const Workers &) = delete;

    ~Workers() {
        for (const pid_t pid : pids_) {
            kill(pid, SIGKILL);
            waitpid(pid, nullptr, 0);
        }
        for (const int link : links_) {
            close(link);
        }
        close(listener_);
        std::error_code ignored;
        std::filesystem::remove_all(directory_, ignored);
    }

    const std::filesystem::path &Directory() const { return directory_; }
    int Link(int32_t rank) const { return links_.at(rank); }

    // Returns once the worker has stopped, so that it surely answers nothing more.
    void Freeze(int32_t rank) {
        Must(kill(pids_.at(rank), SIGSTOP), "kill");
        siginfo_t stopped;
        Must(waitid(P_PID, pids_.at(rank), &stopped, WSTOPPED | WEXITED | WNOWAIT), "waitid");
    }

    void Kill(int32_t rank) { kill(pids_.at(rank), SIGKILL); }

private:
    static constexpr int kConnectLimitMs = 30000;

    // The public constructor delegates to this one, so the destructor runs even if that one throws.
    Workers() {
        std::string name = std::filesystem::temp_directory_path() / "rankcall-demo-XXXXXX";
        Must(mkdtemp(name.data()) != nullptr ? 0 : -1, "mkdtemp");
        directory_ = name;
    }

    // Returns the port that the kernel chose.
    uint16_t Listen(int backlog) {
        listener_ = Must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
        sockaddr_in address = Loopback(0);
        socklen_t size = sizeof address;
        Must(bind(listener_, reinterpret_cast<sockaddr *>(&address), size), "bind");
        Must(listen(listener_, backlog), "listen");
        Must(getsockname(listener_, reinterpret_cast<sockaddr *>(&address), &size), "getsockname");
        return ntohs(address.sin_port);
    }

    // Not a bare fork: rankcall refuses to work in a forked child.
    static pid_t Spawn(std::vector<std::string> &words) {
        std::vector<char *> argv;
        for (std::string &word : words) {
            argv.push_back(word.data());
        }
        argv.push_back(nullptr);
        pid_t pid = 0;
        if (const int failure = posix_spawnp(&pid, argv[0], nullptr, nullptr, argv.data(), environ)) {
            throw std::system_error(failure, std::generic_category(), "cannot start " + words[0]);
        }
        return pid;
    }

    void Accept() {
        pollfd waiting{listener_, POLLIN, 0};
        if (Must(poll(&waiting, 1, kConnectLimitMs), "poll") == 0) {
            throw std::runtime_error("a worker did not connect");
        }
        const int link = Must(accept(listener_, nullptr, nullptr), "accept");
        const std::string hello = ReadMessage(link).value_or("");
        std::string_view rest = hello;
        links_.at(Unpack<int32_t>(rest).value()) = link;
    }

    std::filesystem::path directory_;
    int listener_ = -1;
    std::vector<pid_t> pids_; // Reaped only by the destructor, so no other process can take one of these ids.
    std::vector<int> links_;
};

#endif
