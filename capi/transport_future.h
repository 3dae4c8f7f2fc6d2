/* Work that the caller either waits for or takes a future of. A future is a small service of its own. */
#ifndef RC_TRANSPORT_FUTURE_H
#define RC_TRANSPORT_FUTURE_H

#include "service.h"

#pragma GCC visibility push(hidden)

/* Returns the code of a Go export that takes `&wait`, and calls perform with it. */
#define RC_RETURN_WORK(service, timeout_ms, future, error, call)                                             \
    do {                                                                                                     \
        if (future == NULL) {                                                                                \
            return RC_AWAIT(service, work, timeout_ms, error, call);                                         \
        }                                                                                                    \
        rc_service *promise;                                                                                 \
        RC_TRY(rc_future_open(&promise, future, error));                                                     \
        rc_wait wait = {.future_bells = &promise->bells, .future_timeout_ms = timeout_ms};                   \
        rankcall_code started = RC_GO(error, call);                                                          \
        promise->object = wait.future;                                                                       \
        if (started != RANKCALL_OK) {                                                                        \
            (void)rc_future_withdraw(future);                                                                \
        }                                                                                                    \
        return started;                                                                                      \
    } while (0)

/* Comes first in a function that may give a future, so that no failure leaves the caller one to free. */
static inline void rc_future_clear(rankcall_future **future) {
    if (future != NULL) {
        *future = NULL;
    }
}

/* The handle is opened before the work starts, since a call that fails must have sent nothing. If Go then
 * makes no half for it, it is withdrawn. */
rankcall_code rc_future_open(rc_service **promise, rankcall_future **future, rankcall_error *error);
rankcall_code rc_future_withdraw(rankcall_future **future);

/* Allocates a service that logs as these settings say. They may be NULL. */
rankcall_code rc_transport_allocate(const rankcall_transport *transport, rc_service **service,
                                    rankcall_error *error);

#pragma GCC visibility pop

#endif
