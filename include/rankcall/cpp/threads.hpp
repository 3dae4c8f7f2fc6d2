// The threads on which the Paddle classes run your functions, and the state that those threads share.
#ifndef RANKCALL_CPP_THREADS_HPP
#define RANKCALL_CPP_THREADS_HPP

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "base.hpp"

namespace rankcall::detail {

// Owns the state of an object. A method takes its own reference first and then touches no member, so the
// object may be destroyed while the method waits. State::Close ends those waits.
template <typename State>
class Owner {
public:
    Owner() : state_(std::make_shared<State>()) {}
    Owner(Owner &&) noexcept = default;
    Owner &operator=(Owner other) noexcept {
        std::swap(state_, other.state_);
        std::swap(process_, other.process_);
        return *this;
    }
    ~Owner() {
        if (state_ == nullptr) {
            return;
        }
        if (process_ == ::getpid()) {
            state_->Close();
        } else {
            // A forked child has none of the threads, so it abandons the state instead of joining them.
            new (std::nothrow) std::shared_ptr<State>(std::move(state_));
        }
    }

    std::shared_ptr<State> get() const {
        if (state_ == nullptr) {
            throw Error(RANKCALL_ERR_HANDLE, "the object has been moved from");
        }
        return state_;
    }

private:
    std::shared_ptr<State> state_;
    pid_t process_ = ::getpid();
};

// Runs tasks, which must not throw, in the order in which they were added. Threads start on demand.
class Pool {
public:
    explicit Pool(size_t limit) { shared_->limit = limit; }
    ~Pool() { Finish(); }

    void SetLimit(size_t limit) {
        const std::lock_guard<std::mutex> lock(shared_->mutex);
        shared_->limit = limit;
    }

    void Add(std::function<void()> task) {
        Shared &shared = *shared_;
        const std::lock_guard<std::mutex> lock(shared.mutex);
        if (shared.finishing) {
            throw Error(RANKCALL_ERR_CANCELLED, "the object has been destroyed");
        }
        if (shared.threads.size() < std::min(shared.unfinished + 1, shared.limit)) {
            try {
                shared.threads.emplace_back([kept = shared_] { Work(*kept); });
            } catch (const std::system_error &) {
                if (shared.threads.empty()) {
                    throw;
                }
            }
        }
        shared.tasks.push_back(std::move(task));
        shared.unfinished++;
        shared.changed.notify_one();
    }

    bool RunsThisThread() const noexcept { return Current() == shared_.get(); }

    // Runs the tasks that are left and joins the threads. A task may call it: its thread then ends by itself.
    void Finish() noexcept {
        std::vector<std::thread> threads;
        {
            const std::lock_guard<std::mutex> lock(shared_->mutex);
            shared_->finishing = true;
            threads.swap(shared_->threads);
            shared_->changed.notify_all();
        }
        for (std::thread &thread : threads) {
            thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
        }
    }

private:
    struct Shared {
        std::mutex mutex; // Guards the fields below.
        std::condition_variable changed;
        std::deque<std::function<void()>> tasks;
        std::vector<std::thread> threads;
        size_t limit = 1, unfinished = 0;
        bool finishing = false;
    };

    static const Shared *&Current() noexcept {
        static thread_local const Shared *current = nullptr;
        return current;
    }

    static void Work(Shared &shared) {
        Current() = &shared;
        std::unique_lock<std::mutex> lock(shared.mutex);
        for (;;) {
            shared.changed.wait(lock, [&] { return shared.finishing || !shared.tasks.empty(); });
            if (shared.tasks.empty()) {
                return;
            }
            std::function<void()> task = std::move(shared.tasks.front());
            shared.tasks.pop_front();
            lock.unlock();
            task();
            task = nullptr; // What it has captured may call this pool as it is destroyed.
            lock.lock();
            shared.unfinished--;
        }
    }

    std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

// A thread that takes messages from the library and copies them. Destroying a handle frees its messages, so
// this thread must be stopped first.
class Puller {
public:
    // Calls `pull`, which must not throw, until it returns false.
    void Start(std::function<bool()> pull) {
        running_ = true;
        try {
            thread_ = std::thread([this, pull = std::move(pull)] {
                while (!stopping_ && pull()) {
                }
                running_ = false;
            });
        } catch (...) {
            running_ = false;
            throw;
        }
    }

    // A cancel ends only a wait that has begun, so it is repeated.
    template <typename Cancel>
    void Stop(Cancel cancel) noexcept {
        stopping_ = true;
        while (running_) {
            cancel();
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
        if (thread_.joinable()) {
            thread_.join();
        }
    }

private:
    std::atomic<bool> running_{false}, stopping_{false};
    std::thread thread_;
};

} // namespace rankcall::detail

#endif
