// The `done` argument of the pushes of Paddle's parameter-server client.
#ifndef RANKCALL_CPP_PS_CLOSURE_HPP
#define RANKCALL_CPP_PS_CLOSURE_HPP

#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "base.hpp"

namespace rankcall::paddle {

// The commands that a closure passes to check_response.
enum PsCmdID {
    PS_PUSH_DENSE_TABLE = 1,
    PS_PUSH_SPARSE_TABLE = 3,
    PS_PUSH_SPARSE_PARAM = 26,
    PS_PUSH_GLOBAL_STEP = 29
};

// Make it with new. The push that is given it runs the callback once it has ended, and deletes the closure.
// A push that throws deletes it without running the callback.
class DownpourBrpcClosure {
public:
    DownpourBrpcClosure(size_t /* servers */, std::function<void(void *)> callback)
        : callback_(std::move(callback)) {}

    // 0 if the push has succeeded on all servers, and otherwise -1 for each of them.
    int check_response(size_t /* server */, int /* command */) const { return failed_ ? -1 : 0; }

    // Sets the value of the futures. A push that has failed never gives 0.
    void set_promise_value(int32_t value) { value_ = value; }
    void add_promise(std::shared_ptr<std::promise<int32_t>> promise) {
        promises_.push_back(std::move(promise));
    }

private:
    friend class BrpcPsClient;

    int32_t Run(int32_t status) {
        failed_ = status != 0;
        if (callback_) {
            callback_(this);
        }
        const int32_t value = value_ != 0 ? value_ : status;
        for (const auto &promise : promises_) {
            promise->set_value(value);
        }
        return value;
    }

    // Gives the promises the exception that ended the push or its callback, so that nobody waits for them for
    // ever.
    void Fail(const std::exception_ptr &failure) noexcept {
        for (const auto &promise : promises_) {
            try {
                promise->set_exception(failure);
            } catch (const std::future_error &) {
                // The promise has its value already.
            }
        }
    }

    std::function<void(void *)> callback_;
    std::vector<std::shared_ptr<std::promise<int32_t>>> promises_;
    bool failed_ = false;
    int32_t value_ = 0;
};

} // namespace rankcall::paddle

#endif
