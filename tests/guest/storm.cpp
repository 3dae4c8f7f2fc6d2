// Storms of signals during actions. A handler on a goroutine's stack corrupts memory only now and then, so
// the handler here checks which stack it is on, and the first stray signal fails the test.
#include <algorithm>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

constexpr int WORKERS = 3;
constexpr int LEAST_VOLLEYS = 60;
constexpr int LEAST_ROUNDS = 5;

// Empty on Go's threads.
thread_local uintptr_t stackLow, stackHigh;

std::atomic<long> handled{0};
std::atomic<pid_t> callers[WORKERS];

void CheckStack(int) {
    const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
    stack_t alternate;
    sigaltstack(nullptr, &alternate);
    const bool onHostOrSignalStack =
        (stackLow <= here && here < stackHigh) || (alternate.ss_flags & SS_ONSTACK);
    CHECK(onHostOrSignalStack);
    handled++;
}

bool IsAmong(int signal, std::initializer_list<int> signals) {
    return std::find(signals.begin(), signals.end(), signal) != signals.end();
}

// Every standard signal that can be caught and is not a fault, and one real-time signal.
template <typename Visit>
void ForEachSignal(Visit visit) {
    for (int signal = 1; signal <= SIGSYS; signal++) {
        if (!IsAmong(signal, {SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})) {
            visit(signal);
        }
    }
    visit(SIGRTMIN);
}

void InstallEarly() {
    ForEachSignal([](int signal) { Install(signal, CheckStack); });
}

// With SA_ONSTACK for exactly the signals that docs/embedding.md says need it.
void InstallLate() {
    ForEachSignal([](int signal) {
        const bool unblockedByGo = IsAmong(signal, {SIGCHLD, SIGPROF, SIGURG, SIGSTKFLT, SIGRTMIN});
        Install(signal, CheckStack, unblockedByGo ? SA_ONSTACK : 0);
    });
}

void ChangeWholeMask(int how) {
    sigset_t all;
    sigfillset(&all);
    CHECK(pthread_sigmask(how, &all, nullptr) == 0);
}

void AcceptSignals() {
    pthread_attr_t attributes;
    void *stack = nullptr;
    size_t size = 0;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0);
    CHECK(pthread_attr_getstack(&attributes, &stack, &size) == 0);
    pthread_attr_destroy(&attributes);
    stackLow = reinterpret_cast<uintptr_t>(stack);
    stackHigh = stackLow + size;
    ChangeWholeMask(SIG_UNBLOCK);
}

// Each round has a new thread, so that first calls and thread exits are hit too.
std::function<void()> CallsFromNewThreads(std::atomic<pid_t> &caller) {
    return [&caller] {
        std::thread([&caller] {
            AcceptSignals();
            caller = OwnThreadId();
            LoopbackEngine loopback(2000);
            for (int i = 0; i < 4; i++) {
                loopback.ActAndFormatReport();
            }
        }).join();
    };
}

void AtProcess(int signal) {
    kill(getpid(), signal);
}

void AtCallers(int signal) {
    for (pid_t caller : callers) {
        SignalThread(caller, signal);
    }
}

// Go's threads cannot be told from those that the host has only just made, so all are hit.
void AtEveryThread(int signal) {
    for (pid_t thread : ThreadIds()) {
        SignalThread(thread, signal);
    }
}

void Storm(void (*aim)(int)) {
    // Only callers and Go's threads are left to take what is sent to the process.
    ChangeWholeMask(SIG_BLOCK);
    const Repeater workers[WORKERS] = {Repeater(CallsFromNewThreads(callers[0])),
                                       Repeater(CallsFromNewThreads(callers[1])),
                                       Repeater(CallsFromNewThreads(callers[2]))};
    for (int volley = 0; volley < LEAST_VOLLEYS || workers[WORKERS - 1].Rounds() < LEAST_ROUNDS; volley++) {
        ForEachSignal(aim);
        SleepMs(2);
    }
    CHECK(handled > 0);
}

template <void (*aim)(int)>
void Early() {
    Load();
    Storm(aim);
}

template <void (*aim)(int)>
void Late() {
    Load();
    InstallLate();
    Storm(aim);
}

} // namespace

const Case CASES[] = {
    {"early_at_process", Early<AtProcess>, InstallEarly},
    {"early_at_callers", Early<AtCallers>, InstallEarly},
    {"early_at_every_thread", Early<AtEveryThread>, InstallEarly},
    {"late_at_process", Late<AtProcess>},
    {"late_at_callers", Late<AtCallers>},
    {"late_at_every_thread", Late<AtEveryThread>},
    {},
};

} // namespace guest
