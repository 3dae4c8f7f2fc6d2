/* Takes the lines that Go has queued to the host's sink. */
#ifndef RC_CORE_LOG_H
#define RC_CORE_LOG_H

#include "core_bridge.h"

#pragma GCC visibility push(hidden)

typedef struct rc_sink {
    rankcall_log_sink write;
    void *user;
} rc_sink;

/* Writes the queued lines of `owner` to the sink. `owner` is the Go half of the engine or service that was
 * given this sink. */
void rc_log_drain(rc_object owner, const rc_sink *sink);

#pragma GCC visibility pop

#endif
