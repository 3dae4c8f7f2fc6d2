// A host process that plays one case: `PROGRAM WAY CASE`, where WAY is linked, dlopen or preload.
#ifndef RANKCALL_GUEST_HOST_H
#define RANKCALL_GUEST_HOST_H

#include "check.h"
#include "rankcall.h"

namespace guest {

struct Case {
    const char *name;
    void (*run)();
    // Runs before any library's constructor, so before Go starts even where the library is linked or
    // preloaded. It may make system calls and little else.
    void (*beforeLoading)() = nullptr;
};

// Each program defines its cases, and ends them with an empty one.
extern const Case CASES[];

#define GUEST_FUNCTIONS(X)                                                                                   \
    X(set_parallelism)                                                                                       \
    X(policy_parse)                                                                                          \
    X(engine_create)                                                                                         \
    X(engine_initialize)                                                                                     \
    X(engine_destroy)                                                                                        \
    X(engine_register_parser)                                                                                \
    X(engine_process)                                                                                        \
    X(engine_report)                                                                                         \
    X(engine_handle_callback)                                                                                \
    X(engine_handle_reply)                                                                                   \
    X(report_summary)                                                                                        \
    X(report_rank_data)                                                                                      \
    X(report_json)                                                                                           \
    X(report_destroy)

struct Api {
#define GUEST_DECLARE(name) decltype(&rankcall_##name) name;
    GUEST_FUNCTIONS(GUEST_DECLARE)
};

// Null until Load.
extern Api api;

// Opens the library, or checks that it is there if it is linked or preloaded. Returns a handle for dlsym.
void *Load();

// Whether a library with this path or soname is in the process.
bool IsLoaded(const char *library);

} // namespace guest

#endif
