// The host's signal masks and actions stay as the host set them.
#include <chrono>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

std::atomic<int> handled{0};

void Count(int) {
    handled++;
}

// Blocks signals that Go unblocks, and leaves open some that the guard blocks.
sigset_t MixedMask() {
    sigset_t mask;
    sigemptyset(&mask);
    for (int signal : {SIGUSR1, SIGCHLD, SIGPROF, SIGURG, SIGFPE}) {
        sigaddset(&mask, signal);
    }
    return mask;
}

void SetMixedMask() {
    const sigset_t mask = MixedMask();
    CHECK(pthread_sigmask(SIG_SETMASK, &mask, nullptr) == 0);
}

void MaskAfterLoading() {
    Load();
    CHECK(SameSet(OwnMask(), MixedMask()));
}

void MaskAfterCalls() {
    Load();
    LoopbackEngine loopback(4);
    loopback.onSend = [] { CHECK(SameSet(OwnMask(), MixedMask())); };
    rankcall_report *report = nullptr;
    CHECK(loopback.Act(&report) == RANKCALL_OK);
    int32_t policy;
    const std::function<void()> calls[] = {
        [&] { CHECK(api.policy_parse("isolate", &policy, nullptr) == RANKCALL_OK); },
        [&] { CHECK(api.policy_parse("nonsense", &policy, nullptr) == RANKCALL_ERR_ARGUMENT); },
        [&] { CHECK(api.set_parallelism(2, nullptr) == RANKCALL_OK); },
        [&] { CHECK(api.report_json(report, nullptr, 0, nullptr, nullptr) == RANKCALL_ERR_BUFFER); },
        [&] { CHECK(loopback.Act() == RANKCALL_OK); },
        [&] { LoopbackEngine(1).ActAndFormatReport(); },
    };
    for (const auto &call : calls) {
        std::thread([&] {
            for (int firstThenSecond = 0; firstThenSecond < 2; firstThenSecond++) {
                SetMixedMask();
                call();
                CHECK(SameSet(OwnMask(), MixedMask()));
            }
        }).join();
    }
    CHECK(api.report_destroy(report, nullptr) == RANKCALL_OK);
}

struct sigaction hostActions[NSIG];

void RecordActions() {
    for (int signal = 1; signal < NSIG; signal++) {
        sigaction(signal, nullptr, &hostActions[signal]);
    }
}

void SetAndRecordActions() {
    for (int signal : {SIGINT, SIGTERM, SIGCHLD, SIGPIPE, SIGRTMIN}) {
        Install(signal, Count, signal == SIGINT ? SA_RESTART : 0);
    }
    Install(SIGHUP, SIG_IGN);
    RecordActions();
}

void ActionsAreKept() {
    Load();
    LoopbackEngine(4).ActAndFormatReport();
    for (int signal = 1; signal < NSIG; signal++) {
        if (signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGURG) {
            continue;
        }
        struct sigaction now = {};
        sigaction(signal, nullptr, &now);
        const struct sigaction &before = hostActions[signal];
        constexpr int KEPT_FLAGS = SA_RESTART | SA_SIGINFO | SA_NODEFER | SA_RESETHAND | SA_NOCLDSTOP;
        CHECK(now.sa_handler == before.sa_handler);
        CHECK((now.sa_flags & KEPT_FLAGS) == (before.sa_flags & KEPT_FLAGS));
        CHECK(SameSet(now.sa_mask, before.sa_mask));
    }
}

void CountIfSentByUs(int, siginfo_t *info, void *) {
    handled += info->si_pid == getpid();
}

void InstallSigurgWithInfo() {
    struct sigaction action = {};
    action.sa_sigaction = CountIfSentByUs;
    action.sa_flags = SA_SIGINFO;
    CHECK(sigaction(SIGURG, &action, nullptr) == 0);
}

void SigurgReachesHost() {
    Load();
    LoopbackEngine(4).ActAndFormatReport();
    const int before = handled;
    raise(SIGURG);
    CHECK(handled > before);
}

// Another Go runtime never asks again for a preemption whose signal was swallowed, so no SIGURG may be
// swallowed while the library loads. That moment is short, so the library is loaded in one child after
// another.
void SigurgReachesHostWhileLoading() {
    const time_t end = time(nullptr) + 4;
    for (int child = 0; child < 300 && time(nullptr) < end; child++) {
        const int status = InChild([] {
            const Repeater sender([] {
                const int before = handled;
                raise(SIGURG);
                CHECK(handled > before);
            });
            Load();
        });
        CHECK(status == 0);
    }
}

void IgnoredSigpipeIsInherited() {
    Load();
    LoopbackEngine(4).ActAndFormatReport();
    const int status = InChild([] {
        char *noVariables[] = {nullptr};
        execle("/bin/sh", "sh", "-c", "kill -PIPE $$", nullptr, noVariables);
        _exit(1);
    });
    CHECK(status == 0);
}

void InterruptedWaitGoesOn() {
    Load();
    Install(SIGUSR1, Count); // Without SA_RESTART.
    const pid_t waiter = OwnThreadId();
    const Repeater interrupter([waiter] {
        SignalThread(waiter, SIGUSR1);
        SleepMs(1);
    });
    LoopbackEngine loopback(1);
    loopback.answers = false;

    loopback.limitMs = 200;
    const auto start = std::chrono::steady_clock::now();
    CHECK(loopback.Act() == RANKCALL_ERR_FAILED);
    CHECK(std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(loopback.limitMs));

    loopback.limitMs = 0;
    std::thread rank;
    loopback.onSend = [&] {
        rank = std::thread([&] {
            for (const int enough = handled + 20; handled < enough;) {
                SleepMs(1);
            }
            CHECK(loopback.Reply(0) == RANKCALL_OK);
        });
    };
    CHECK(loopback.Act() == RANKCALL_OK);
    rank.join();
}

} // namespace

const Case CASES[] = {
    {"mask_after_loading", MaskAfterLoading, SetMixedMask},
    {"mask_after_calls", MaskAfterCalls, SetMixedMask},
    {"default_actions", ActionsAreKept, RecordActions},
    {"host_actions", ActionsAreKept, SetAndRecordActions},
    {"sigurg_plain", SigurgReachesHost, [] { Install(SIGURG, Count); }},
    {"sigurg_with_info", SigurgReachesHost, InstallSigurgWithInfo},
    {"sigurg_while_loading", SigurgReachesHostWhileLoading, [] { Install(SIGURG, Count); }},
    {"ignored_sigpipe", IgnoredSigpipeIsInherited, [] { Install(SIGPIPE, SIG_IGN); }},
    {"interrupted_wait", InterruptedWaitGoesOn},
    {},
};

} // namespace guest
