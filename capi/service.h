/* The C half of an object that works on Go's threads: a controller, a bus, a future and the like.
 *
 * Go must not wait on a host's thread, whose signals are blocked meanwhile. So a wait asks Go whether it is
 * over, and sleeps in C on a bell that Go rings.
 */
#ifndef RC_SERVICE_H
#define RC_SERVICE_H

#include "core_handle.h"
#include "core_log.h"

#pragma GCC visibility push(hidden)

typedef struct rc_service {
    rc_object object; /* The Go half. */
    rc_sink sink;
    rc_bells bells;
    atomic_uint cancels;
    atomic_bool destroyed;
} rc_service;

/* Declares `service`, the object of a handle, pinned until the scope ends; or returns the error. */
#define RC_USE_SERVICE(handle, kind, error)                                                                  \
    RC_PIN(handle, kind, error)                                                                              \
    rc_service *service = rc_handle_object(handle)

/* The body of a function that creates a service in *handle. `input` is the RC_INPUT of its config, or
 * RC_NO_INPUT. Once `allocated` has succeeded into `service`, `call` has Go set service->object. */
#define RC_RETURN_CREATED(handle, kind, error, input, allocated, call)                                       \
    do {                                                                                                     \
        RC_TRY(rc_guard_check(error));                                                                       \
        RC_NEED(handle, error);                                                                              \
        *handle = NULL;                                                                                      \
        input;                                                                                               \
        rc_service *service;                                                                                 \
        RC_TRY(allocated);                                                                                   \
        void *opened;                                                                                        \
        rankcall_code created = rc_service_open(service, RC_GO(error, call), kind, &opened, error);          \
        *handle = opened;                                                                                    \
        return created;                                                                                      \
    } while (0)
#define RC_NO_INPUT (void)0

rankcall_code rc_service_allocate(rankcall_log_sink sink, void *user, rc_service **service,
                                  rankcall_error *error);
rankcall_code rc_service_open(rc_service *service, rankcall_code created, rc_kind kind, void **handle,
                              rankcall_error *error);

rankcall_code rc_service_destroy(void *handle, rc_kind kind, rankcall_error *error);
rankcall_code rc_service_cancel(void *handle, rc_kind kind, rankcall_error *error);
rankcall_code rc_service_fd(void *handle, rc_kind kind, int *fd, rankcall_error *error);
rankcall_code rc_service_wait_log(void *handle, rc_kind kind, int64_t timeout_ms, rankcall_error *error);

/* Calls a Go export, which takes `&wait`, until it no longer asks to be called again. Gives its last code. */
#define RC_AWAIT(service, bell, timeout_ms, error, call)                                                     \
    ({                                                                                                       \
        __attribute__((cleanup(rc_wait_end))) rc_wait wait =                                                 \
            rc_wait_begin(service, &service->bells.bell, timeout_ms);                                        \
        rankcall_code awaited;                                                                               \
        do {                                                                                                 \
            rc_wait_look(service, &wait);                                                                    \
            awaited = RC_GO(error, call);                                                                    \
        } while (rc_wait_sleep(service, &wait));                                                             \
        awaited;                                                                                             \
    })

rc_wait rc_wait_begin(rc_service *service, uint32_t *bell, int64_t timeout_ms);
void rc_wait_look(rc_service *service, rc_wait *wait);
bool rc_wait_sleep(rc_service *service, rc_wait *wait);
void rc_wait_end(rc_wait *wait);

#pragma GCC visibility pop

#endif
