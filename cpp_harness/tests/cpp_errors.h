// Checks what a call of the C++ classes throws.
#ifndef RANKCALL_HARNESS_TESTS_CPP_ERRORS_H
#define RANKCALL_HARNESS_TESTS_CPP_ERRORS_H

#include "check.h"
#include "rankcall/cpp/base.hpp"

// The statement must throw a rankcall::Error with RANKCALL_ERR_<name>, whose message has `part`.
#define CHECK_ERROR(name, part, ...)                                                                         \
    do {                                                                                                     \
        try {                                                                                                \
            __VA_ARGS__;                                                                                     \
            check::Fail(__FILE__, __LINE__, "nothing was thrown");                                           \
        } catch (const rankcall::Error &error) {                                                             \
            CHECK_CONTAINS(error.what(), part);                                                              \
            CHECK_EQ(error.code(), rankcall_code{RANKCALL_ERR_##name});                                      \
        }                                                                                                    \
    } while (false)

#endif
