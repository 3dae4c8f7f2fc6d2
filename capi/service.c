#include "service.h"

#include "_cgo_export.h"

rankcall_code rc_service_allocate(rankcall_log_sink sink, void *user, rc_service **service,
                                  rankcall_error *error) {
    if ((*service = calloc(1, sizeof **service)) == NULL) {
        return rc_fail(error, RANKCALL_ERR_RESOURCE, "out of memory");
    }
    (*service)->sink = (rc_sink){sink, user};
    return RANKCALL_OK;
}

static void release(rc_service **service) {
    (void)RC_GO(NULL, rc_go_service_release((*service)->object, NULL));
    free(*service);
}

static void close_and_free(rc_service *closing) {
    __attribute__((cleanup(release))) rc_service *service = closing;
    (void)RC_GO(NULL, rc_go_service_close(service->object, NULL));
    if (service->sink.write != NULL) {
        rc_log_drain(service->object, &service->sink);
    }
}

rankcall_code rc_service_open(rc_service *service, rankcall_code created, rc_kind kind, void **handle,
                              rankcall_error *error) {
    *handle = NULL;
    if (created != RANKCALL_OK) {
        free(service);
        return created;
    }
    rankcall_code code = rc_handle_open(kind, service, handle, error);
    if (code != RANKCALL_OK) {
        close_and_free(service);
    }
    return code;
}

static void wake_all(rc_service *service) {
    rc_futex_wake(&service->futexes.work);
    rc_futex_wake(&service->futexes.log);
}

rankcall_code rc_service_destroy(void *handle, rc_kind kind, rankcall_error *error) {
    RC_USE_SERVICE(handle, kind, error);
    RC_TRY(rc_handle_close(pin, error));
    if (kind == RC_CONTROLLER) {
        /* A call that woke first would cancel its action, and with it the handlers that are running.
         * Other kinds close last, so that their waits end as cancelled, and because their closing frees
         * memory that a call may still be using. */
        (void)RC_GO(NULL, rc_go_service_close(service->object, NULL));
    }
    service->destroyed = true;
    wake_all(service);
    rc_handle_retire(pin);
    close_and_free(service);
    return RANKCALL_OK;
}

rankcall_code rc_service_cancel(void *handle, rc_kind kind, rankcall_error *error) {
    RC_USE_SERVICE(handle, kind, error);
    service->cancels++;
    wake_all(service);
    return RANKCALL_OK;
}

rankcall_code rc_service_fd(void *handle, rc_kind kind, int *fd, rankcall_error *error) {
    RC_USE_SERVICE(handle, kind, error);
    RC_NEED(fd, error);
    return RC_GO(error, rc_go_service_fd(service->object, fd, error));
}

rankcall_code rc_service_wait_log(void *handle, rc_kind kind, int64_t timeout_ms, rankcall_error *error) {
    RC_USE_SERVICE(handle, kind, error);
    return RC_AWAIT(service, log, timeout_ms, error, rc_go_service_wait_log(service->object, &wait, error));
}

rc_wait rc_wait_begin(rc_service *service, uint32_t *futex, int64_t timeout_ms) {
    bool for_ever = timeout_ms < 0 || timeout_ms > INT64_MAX / 2000000;
    return (rc_wait){.until_ns = for_ever ? INT64_MAX : rc_now_ns() + timeout_ms * 1000000,
                     .futex = futex,
                     .cancels = service->cancels,
                     .expired = timeout_ms == 0};
}

void rc_wait_prepare_poll(rc_service *service, rc_wait *wait) {
    wait->wakeups = rc_futex_wakeups(wait->futex);
    wait->cancelled = service->cancels != wait->cancels || service->destroyed;
    wait->again = false;
}

bool rc_wait_sleep(rc_service *service, rc_wait *wait) {
    if (wait->log_pending) {
        rc_log_drain(service->object, &service->sink);
    }
    if (wait->again) {
        /* After the timeout Go has been told to stop the work, and only the work's end is left to wait
         * for. */
        rc_futex_wait(wait->futex, wait->wakeups, wait->expired ? INT64_MAX : wait->until_ns);
        wait->expired = rc_now_ns() >= wait->until_ns;
    }
    return wait->again;
}

/* A task is still running here only if the log sink threw an exception. */
void rc_wait_end(rc_wait *wait) {
    if (wait->task != 0) {
        (void)RC_GO(NULL, rc_go_task_abandon(wait->task, NULL));
    }
}
