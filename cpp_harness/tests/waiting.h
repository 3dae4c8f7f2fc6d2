// Ways for a test's threads to wait for each other. The limit only turns a hang into a failure.
#ifndef RANKCALL_HARNESS_TESTS_WAITING_H
#define RANKCALL_HARNESS_TESTS_WAITING_H

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "check.h"

constexpr std::chrono::seconds kWaitLimit(60);

inline void WaitUntil(const std::function<bool()> &holds, const char *file = __builtin_FILE(),
                      int line = __builtin_LINE()) {
    const auto deadline = std::chrono::steady_clock::now() + kWaitLimit;
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) {
            check::Fail(file, line, "waited in vain");
        }
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

// Opens once, and stays open.
class Gate {
public:
    void Open() { open_ = true; }
    bool IsOpen() const { return open_; }

    void Wait(const char *file = __builtin_FILE(), int line = __builtin_LINE()) const {
        WaitUntil([this] { return IsOpen(); }, file, line);
    }

private:
    std::atomic<bool> open_{false};
};

template <typename Work>
auto InBackground(Work work) {
    return std::async(std::launch::async, work);
}

template <typename T>
T Await(std::future<T> &result, const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
    if (result.wait_for(kWaitLimit) != std::future_status::ready) {
        check::Fail(file, line, "the call did not return");
    }
    return result.get();
}

// Gives a call that ought to be blocked a chance to return. A slow machine can only make this miss a fault.
template <typename T>
bool StillBlocked(const std::future<T> &result) {
    return result.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout;
}

// Threads that each repeat a piece of work, from before the constructor returns until destruction.
class Racers {
public:
    Racers(int count, const std::function<void(int index)> &work) : laps_(count) {
        for (int index = 0; index < count; index++) {
            threads_.emplace_back([this, work, index] {
                for (; !stop_; laps_[index]++) {
                    work(index);
                    std::this_thread::yield();
                }
            });
        }
        AwaitWholeLap();
    }

    ~Racers() {
        stop_ = true;
        for (std::thread &thread : threads_) {
            thread.join();
        }
    }

    // Returns when every thread has both begun and finished its work since the call.
    void AwaitWholeLap() const {
        for (const std::atomic<long> &laps : laps_) {
            WaitUntil([&laps, goal = laps + 2] { return laps >= goal; });
        }
    }

private:
    std::atomic<bool> stop_{false};
    std::vector<std::atomic<long>> laps_;
    std::vector<std::thread> threads_;
};

#endif
