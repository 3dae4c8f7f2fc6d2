// The settings and address tables that the Paddle classes share. docs/transport.md describes the settings.
#ifndef RANKCALL_CPP_TRANSPORT_HPP
#define RANKCALL_CPP_TRANSPORT_HPP

#include <exception>
#include <string>
#include <vector>

#include "../transport.h"
#include "base.hpp"
#include "loopback.hpp"

namespace rankcall::paddle {

// The C struct with all its defaults. Its `tls` must hold until the object that is given it has started, and
// its `log_user` until that object has been destroyed.
struct Transport : rankcall_transport {
    Transport() noexcept : rankcall_transport(detail::Sized<rankcall_transport>()) {}
};

} // namespace rankcall::paddle

namespace rankcall::detail {

// Returns the same settings with a log sink that drops any exception from the user's sink. Such an exception
// would otherwise end one of our threads or, in a destructor, the process. `kept` must outlive the object
// that is given the result.
inline rankcall_transport WithGuardedSink(rankcall_transport &kept) noexcept {
    rankcall_transport guarded = kept;
    if (kept.log_sink != nullptr) {
        guarded.log_user = &kept;
        guarded.log_sink = [](void *user, int32_t level, const char *line) {
            const auto &original = *static_cast<const rankcall_transport *>(user);
            try {
                original.log_sink(original.log_user, level, line);
            } catch (...) {
                if (!std::current_exception()) {
                    throw; // The thread is being cancelled, and to stop that would abort the process.
                }
            }
        };
    }
    return guarded;
}

// The pointers hold for as long as `texts` is unchanged.
inline std::vector<const char *> CStrings(const std::vector<std::string> &texts) {
    std::vector<const char *> pointers;
    for (const std::string &text : texts) {
        pointers.push_back(text.c_str());
    }
    return pointers;
}

// Converts a number to the narrower type of the C ABI. It throws if the number does not fit, because a plain
// cast would name another rank or table.
template <typename To, typename From>
To Narrow(From value, const char *name) {
    const To narrow = static_cast<To>(value);
    if (static_cast<From>(narrow) != value || (narrow > 0) != (value > 0)) {
        throw Error(RANKCALL_ERR_ARGUMENT,
                    std::string(name) + " " + std::to_string(value) + " is out of range");
    }
    return narrow;
}

} // namespace rankcall::detail

#endif
