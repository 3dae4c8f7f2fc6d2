/* Copying text or bytes from Go into a caller's buffer. */
#ifndef RC_CORE_BUFFER_H
#define RC_CORE_BUFFER_H

#include "core_bridge.h"
#include "core_guard.h"

/* The end of a function that fills a caller's buffer. `call` is a Go export that takes `&out`, an rc_buffer
 * that describes the buffer. */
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

#endif
