/* How the other objects hand out reports and text. */
#ifndef RC_ENGINE_REPORT_H
#define RC_ENGINE_REPORT_H

#include "core_bridge.h"
#include "core_guard.h"

#pragma GCC visibility push(hidden)

/* Gives a Go report a handle, or frees it. */
rankcall_code rc_report_adopt(rc_object object, rankcall_report **report, rankcall_error *error);

/* Returns the code of a Go export that fills the rc_buffer `out`, which stands for the caller's. */
#define RC_RETURN_FILLED(buffer, capacity, needed, error, call)                                              \
    do {                                                                                                     \
        if (capacity > 0) {                                                                                  \
            RC_NEED(buffer, error);                                                                          \
        }                                                                                                    \
        rc_buffer out = {buffer, capacity, 0};                                                               \
        rankcall_code filled = RC_GO(error, call);                                                           \
        if (needed != NULL) {                                                                                \
            *needed = out.size_needed;                                                                       \
        }                                                                                                    \
        return filled;                                                                                       \
    } while (0)

#pragma GCC visibility pop

#endif
