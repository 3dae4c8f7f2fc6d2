// The one error type of the C++ classes, and the rules that they share.
//
// Errors    Where the original class returns a status or a bool for an outcome, so does ours. Misuse, and
//           failures that the original made fatal, throw rankcall::Error. A future carries that error.
// Your code An exception from a function of yours never unwinds through the library. It is thrown again from
//           the call that is in progress, or counts as the failure of that rank or request.
// Threads   Any thread may call any method. Destroying an object ends the waits that are in progress in it.
//           As with any C++ object, no call may begin once its destruction or a move has begun.
// Moves     Objects can be moved and not copied. Calls on one that was moved from give RANKCALL_ERR_HANDLE.
#ifndef RANKCALL_CPP_BASE_HPP
#define RANKCALL_CPP_BASE_HPP

#if __cplusplus < 201703L
#error "rankcall.hpp needs C++17. rankcall.h serves C99 and C++11."
#endif

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>

#include "../base.h"

namespace rankcall {

class Error : public std::runtime_error {
public:
    Error(rankcall_code code, const std::string &message) : std::runtime_error(message), code_(code) {}

    // One of the RANKCALL_ERR_* values.
    rankcall_code code() const noexcept { return code_; }

private:
    rankcall_code code_;
};

// The classes' implementation. Anything in this namespace may change in any release.
namespace detail {

// Calls a C function, adding its last argument. Returns RANKCALL_OK or one of `outcomes`, and throws the
// rest.
template <typename Function, typename... Arguments>
rankcall_code CallAllowing(std::initializer_list<rankcall_code> outcomes, Function function,
                           Arguments... arguments) {
    rankcall_error error;
    const rankcall_code code = function(arguments..., &error);
    if (code != RANKCALL_OK && std::find(outcomes.begin(), outcomes.end(), code) == outcomes.end()) {
        throw Error(code, error.message);
    }
    return code;
}

// Calls a C function, adding its last argument, and throws unless it succeeds.
template <typename Function, typename... Arguments>
void Call(Function function, Arguments... arguments) {
    CallAllowing({}, function, arguments...);
}

inline void RequirePointer(const void *pointer, const char *name) {
    if (pointer == nullptr) {
        throw Error(RANKCALL_ERR_ARGUMENT, std::string(name) + " is null");
    }
}

// A struct of the C ABI, ready to be filled in.
template <typename Struct>
Struct Sized() noexcept {
    Struct value;
    RANKCALL_INIT(&value);
    return value;
}

// The bytes from a C function whose arguments end with a buffer, its capacity, the size needed and the error.
template <typename Function, typename... Arguments>
std::string Bytes(Function function, Arguments... arguments) {
    std::string bytes;
    size_t needed = 0;
    // Another thread may make the answer grow between two calls.
    while (CallAllowing({RANKCALL_ERR_BUFFER}, function, arguments..., bytes.data(), bytes.size(), &needed) !=
           RANKCALL_OK) {
        bytes.resize(needed);
    }
    bytes.resize(needed);
    return bytes;
}

// The same for text, without its NUL.
template <typename Function, typename... Arguments>
std::string Text(Function function, Arguments... arguments) {
    std::string text = Bytes(function, arguments...);
    if (!text.empty()) {
        text.pop_back();
    }
    return text;
}

// Owns a handle of the C ABI. The library rejects a handle that has been destroyed, so a method is safe
// against the destructor in another thread if it reads get() first and touches no member after it has begun
// to wait.
template <typename Object, rankcall_code (*Destroy)(Object *, rankcall_error *)>
class Handle {
public:
    Handle() = default;
    explicit Handle(Object *object) noexcept : object_(object) {}
    Handle(Handle &&other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Handle &operator=(Handle &&other) noexcept {
        reset(std::exchange(other.object_, nullptr));
        return *this;
    }
    ~Handle() { reset(); }

    Object *get() const noexcept { return object_; }

    // Where a C function stores the handle that it makes.
    Object **out() noexcept {
        reset();
        return &object_;
    }

    void reset(Object *object = nullptr) noexcept {
        if (object_ != nullptr) {
            Destroy(object_, nullptr);
        }
        object_ = object;
    }

private:
    Object *object_ = nullptr;
};

} // namespace detail
} // namespace rankcall

#endif
