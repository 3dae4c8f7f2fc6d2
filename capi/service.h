/* A service is an object that works on Go's threads: a controller, a bus, a future and the like. This is
 * the C half, which all kinds share.
 *
 * Go must not block on a host's thread, whose signals are masked meanwhile. So a blocking call polls Go to
 * learn whether it is over, and between polls sleeps in C on a futex that Go wakes.
 */
#ifndef RC_SERVICE_H
#define RC_SERVICE_H

#include "core_handle.h"
#include "core_log.h"

#pragma GCC visibility push(hidden)

/* Go has a pointer to `futexes`, and is told to drop it before this struct is freed. */
typedef struct rc_service {
    rc_object object; /* The Go half. */
    rc_sink sink;
    rc_futexes futexes;
    atomic_uint cancels;   /* A call is cancelled if this changes while it waits. */
    atomic_bool destroyed; /* Cancels every call. */
} rc_service;

/* Declares `service`, the object of a handle, pinned until the scope ends; or returns the error. */
#define RC_USE_SERVICE(handle, kind, error)                                                                  \
    RC_PIN(handle, kind, error)                                                                              \
    rc_service *service = rc_handle_object(handle)

/* The body of a function that creates a service in *handle. Its last three arguments run in order:
 *
 *   input      the RC_INPUT of the config, or RC_NO_INPUT
 *   allocated  a call that allocates the variable `service`, such as rc_service_allocate
 *   call       a Go export that makes the Go half and sets service->object
 */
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

/* Opens a handle for a service if `created`, the code of making its Go half, is RANKCALL_OK. After any
 * failure the service is freed. */
rankcall_code rc_service_open(rc_service *service, rankcall_code created, rc_kind kind, void **handle,
                              rankcall_error *error);

rankcall_code rc_service_destroy(void *handle, rc_kind kind, rankcall_error *error);
rankcall_code rc_service_cancel(void *handle, rc_kind kind, rankcall_error *error);
rankcall_code rc_service_fd(void *handle, rc_kind kind, int *fd, rankcall_error *error);
rankcall_code rc_service_wait_log(void *handle, rc_kind kind, int64_t timeout_ms, rankcall_error *error);

/* Polls a Go export, which takes `&wait`, until it leaves wait.again false, and gives the last poll's
 * code. `futex` is `work` or `log`. A negative timeout means none. */
#define RC_AWAIT(service, futex, timeout_ms, error, call)                                                    \
    ({                                                                                                       \
        __attribute__((cleanup(rc_wait_end))) rc_wait wait =                                                 \
            rc_wait_begin(service, &service->futexes.futex, timeout_ms);                                     \
        rankcall_code awaited;                                                                               \
        do {                                                                                                 \
            rc_wait_prepare_poll(service, &wait);                                                            \
            awaited = RC_GO(error, call);                                                                    \
        } while (rc_wait_sleep(service, &wait));                                                             \
        awaited;                                                                                             \
    })

/* The parts of RC_AWAIT. rc_wait_sleep returns whether to poll again. */
rc_wait rc_wait_begin(rc_service *service, uint32_t *futex, int64_t timeout_ms);
void rc_wait_prepare_poll(rc_service *service, rc_wait *wait);
bool rc_wait_sleep(rc_service *service, rc_wait *wait);
void rc_wait_end(rc_wait *wait);

#pragma GCC visibility pop

#endif
