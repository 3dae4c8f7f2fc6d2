// The futures of the Paddle classes, and the record of failures that nobody has read.
#ifndef RANKCALL_CPP_FUTURE_HPP
#define RANKCALL_CPP_FUTURE_HPP

#include <atomic>
#include <cstdio>
#include <exception>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "../transport.h"
#include "base.hpp"

namespace rankcall::detail {

inline std::string Describe(const std::exception_ptr &failure) {
    try {
        std::rethrow_exception(failure);
    } catch (const std::exception &thrown) {
        return thrown.what();
    } catch (...) {
        return "an exception that is not a std::exception";
    }
}

// Identifies one background call. Reading the result of a flush counts as reading those of the pushes before
// it.
struct Ticket {
    enum Kind { kOther, kPush, kFlush };

    uint64_t number = 0;
    Kind kind = kOther;
};

// Keeps the failures of an object's background work until its user has been told of them.
class Failures {
public:
    // Earlier work has a lower number.
    Ticket NewTicket(Ticket::Kind kind = Ticket::kOther) noexcept { return {++tickets_, kind}; }

    void Record(Ticket ticket, std::exception_ptr failure) {
        const std::lock_guard<std::mutex> lock(mutex_);
        if (ticket.kind == Ticket::kPush && ticket.number < flushed_) {
            return;
        }
        Unread &unread = ListOf(ticket);
        unread.emplace(ticket.number, std::move(failure));
        // When there are too many, the second newest is dropped. The newest must stay, because reading a
        // flush may remove all that came before it.
        if (unread.size() > kMaxUnread) {
            unread.erase(std::prev(unread.end(), 2));
        }
    }
    void Record(std::exception_ptr failure) { Record(NewTicket(), std::move(failure)); }

    void MarkRead(Ticket ticket) {
        const std::lock_guard<std::mutex> lock(mutex_);
        ListOf(ticket).erase(ticket.number);
        if (ticket.kind == Ticket::kFlush) {
            flushed_ = std::max(flushed_, ticket.number);
            pushes_.erase(pushes_.begin(), pushes_.lower_bound(flushed_));
        }
    }

    // Throws the earliest unread failure. All unread failures then count as read.
    void ThrowUnread() {
        Unread unread;
        {
            const std::lock_guard<std::mutex> lock(mutex_);
            unread.swap(others_);
            unread.merge(std::exchange(pushes_, {}));
        }
        if (!unread.empty()) {
            std::rethrow_exception(unread.begin()->second);
        }
    }

    // A destructor cannot throw, so its unread failure goes to the log sink, or without one to stderr.
    void LogUnread(const char *object, const rankcall_transport &transport) noexcept {
        try {
            try {
                ThrowUnread();
            } catch (...) {
                const std::string line = std::string(object) + " was destroyed with an unread failure: " +
                                         Describe(std::current_exception());
                if (transport.log_sink != nullptr) {
                    transport.log_sink(transport.log_user, RANKCALL_LOG_ERROR, line.c_str());
                } else {
                    std::fprintf(stderr, "rankcall: %s\n", line.c_str());
                }
            }
        } catch (...) {
            // The sink has thrown, and nobody else is left to tell.
        }
    }

    // Records why the latest call returned false or -1, since those values cannot carry a cause.
    void SetLast(const Error &error) {
        const std::lock_guard<std::mutex> lock(mutex_);
        last_ = error;
    }
    std::optional<Error> Last() {
        const std::lock_guard<std::mutex> lock(mutex_);
        return last_;
    }

private:
    using Unread = std::map<uint64_t, std::exception_ptr>;

    static constexpr size_t kMaxUnread = 1024;

    Unread &ListOf(Ticket ticket) { return ticket.kind == Ticket::kPush ? pushes_ : others_; }

    std::atomic<uint64_t> tickets_{0};
    std::mutex mutex_;       // Guards the fields below.
    Unread pushes_, others_; // They are apart, so that many failed pushes cannot crowd out a failed save.
    uint64_t flushed_ = 0;   // The number of the latest flush that has been read.
    std::optional<Error> last_;
};

// Misuse is thrown even where the original returns a status.
inline bool IsMisuse(const Error &error) noexcept {
    const rankcall_code code = error.code();
    return code == RANKCALL_ERR_ARGUMENT || code == RANKCALL_ERR_STATE || code == RANKCALL_ERR_FORKED ||
           code == RANKCALL_ERR_INTERNAL;
}

using FutureHandle = Handle<rankcall_future, rankcall_future_free>;

// Waits for the work and throws its failure. The result holds until the future is freed.
inline rankcall_outcome Await(const FutureHandle &future) {
    auto outcome = Sized<rankcall_outcome>();
    Call(rankcall_future_wait, future.get(), -1, &outcome);
    return outcome;
}

} // namespace rankcall::detail

namespace rankcall::paddle {

// A std::future that records whether its result has been read. An unread failure is thrown when the object
// that made the future is finalized. Once it has been moved into a plain std::future, reading it is no longer
// recorded.
template <typename T>
class Future : public std::future<T> {
public:
    Future() = default;
    Future(std::future<T> result, std::shared_ptr<detail::Failures> failures, detail::Ticket ticket)
        : std::future<T>(std::move(result)), failures_(std::move(failures)), ticket_(ticket) {}

    T get() {
        if (!this->valid()) {
            throw Error(RANKCALL_ERR_STATE, "the future is empty, or has been read already");
        }
        this->wait();
        failures_->MarkRead(ticket_);
        return std::future<T>::get();
    }

private:
    std::shared_ptr<detail::Failures> failures_;
    detail::Ticket ticket_;
};

} // namespace rankcall::paddle

#endif
