/* Work that the caller either waits for or takes a future of. A future is itself a service, so waiting for
 * it and freeing it work as they do for any service. */
#ifndef RC_TRANSPORT_FUTURE_H
#define RC_TRANSPORT_FUTURE_H

#include "service.h"

#pragma GCC visibility push(hidden)

/* The end of a function that takes a `future` argument. If that is NULL it waits for the work, as RC_AWAIT
 * does; otherwise it starts the work and sets *future. `call` is a Go export that takes `&wait` and passes
 * it to service.perform. */
#define RC_RETURN_WORK(service, timeout_ms, future, error, call)                                             \
    do {                                                                                                     \
        if (future == NULL) {                                                                                \
            return RC_AWAIT(service, work, timeout_ms, error, call);                                         \
        }                                                                                                    \
        rc_service *future_service;                                                                          \
        RC_TRY(rc_future_open(&future_service, future, error));                                              \
        rc_wait wait = {.future_futexes = &future_service->futexes, .future_timeout_ms = timeout_ms};        \
        rankcall_code started = RC_GO(error, call);                                                          \
        future_service->object = wait.future;                                                                \
        if (started != RANKCALL_OK) {                                                                        \
            (void)rc_future_discard(future);                                                                 \
        }                                                                                                    \
        return started;                                                                                      \
    } while (0)

/* Call this first in a function that may give a future, so that *future is NULL after any failure. */
static inline void rc_future_clear(rankcall_future **future) {
    if (future != NULL) {
        *future = NULL;
    }
}

/* A future's handle is opened before its work starts, since a call that fails must have sent nothing. If
 * Go then cannot start the work, rc_future_discard closes the handle again. */
rankcall_code rc_future_open(rc_service **future_service, rankcall_future **future, rankcall_error *error);
rankcall_code rc_future_discard(rankcall_future **future);

#pragma GCC visibility pop

#endif
