#include "process.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "check.h"

namespace guest {
namespace {

std::vector<int> NumbersIn(const char *path) {
    DIR *directory = opendir(path);
    CHECK(directory != nullptr);
    std::vector<int> numbers;
    while (const dirent *entry = readdir(directory)) {
        if (entry->d_name[0] != '.') {
            numbers.push_back(atoi(entry->d_name));
        }
    }
    closedir(directory);
    return numbers;
}

} // namespace

std::vector<pid_t> ThreadIds() {
    return NumbersIn("/proc/self/task");
}

pid_t OwnThreadId() {
    return syscall(SYS_gettid);
}

size_t DescriptorCount() {
    return NumbersIn("/proc/self/fd").size();
}

void SignalThread(pid_t thread, int signal) {
    syscall(SYS_tgkill, getpid(), thread, signal);
}

void Install(int signal, void (*handler)(int), int flags) {
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = flags;
    sigfillset(&action.sa_mask);
    CHECK(sigaction(signal, &action, nullptr) == 0);
}

sigset_t OwnMask() {
    sigset_t mask;
    CHECK(pthread_sigmask(SIG_BLOCK, nullptr, &mask) == 0);
    return mask;
}

bool SameSet(const sigset_t &one, const sigset_t &other) {
    for (int signal = 1; signal < NSIG; signal++) {
        if (sigismember(&one, signal) != sigismember(&other, signal)) {
            return false;
        }
    }
    return true;
}

void SleepMs(int milliseconds) {
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
}

int InChild(const std::function<void()> &body) {
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); // A child that hangs must not outlive its test.
        body();
        exit(0);
    }
    int status = 0;
    while (waitpid(child, &status, 0) != child) {
        CHECK(errno == EINTR);
    }
    return status;
}

} // namespace guest
