#include "transport_future.h"

#include "_cgo_export.h"
#include "core_structs.h"

rankcall_code rc_future_open(rc_service **future_service, rankcall_future **future, rankcall_error *error) {
    RC_TRY(rc_service_allocate(NULL, NULL, future_service, error));
    void *handle;
    rankcall_code code = rc_handle_open(RC_FUTURE, *future_service, &handle, error);
    if (code != RANKCALL_OK) {
        free(*future_service);
        return code;
    }
    *future = handle;
    return RANKCALL_OK;
}

rankcall_code rc_future_discard(rankcall_future **future) {
    rankcall_future *handle = *future;
    *future = NULL;
    RC_USE_SERVICE(handle, RC_FUTURE, NULL);
    RC_TRY(rc_handle_close(pin, NULL));
    rc_handle_retire(pin);
    free(service);
    return RANKCALL_OK;
}

static rankcall_code await_future(rc_service *service, int64_t timeout_ms, rankcall_outcome *outcome,
                                  rankcall_error *error) {
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_future_wait(service->object, &wait, outcome, error));
}

rankcall_code rankcall_future_wait(rankcall_future *future, int64_t timeout_ms, rankcall_outcome *outcome,
                                   rankcall_error *error) {
    RC_USE_SERVICE(future, RC_FUTURE, error);
    if (outcome == NULL) {
        return await_future(service, timeout_ms, NULL, error);
    }
    RC_OUTPUT(rankcall_outcome, outcome, error);
    return await_future(service, timeout_ms, outcome, error);
}

rankcall_code rankcall_future_poll(rankcall_future *future, rankcall_error *error) {
    RC_USE_SERVICE(future, RC_FUTURE, error);
    return RC_GO(error, rc_go_future_poll(service->object, error));
}

rankcall_code rankcall_future_cancel(rankcall_future *future, rankcall_error *error) {
    RC_USE_SERVICE(future, RC_FUTURE, error);
    return RC_GO(error, rc_go_future_cancel(service->object, error));
}

rankcall_code rankcall_future_free(rankcall_future *future, rankcall_error *error) {
    return rc_service_destroy(future, RC_FUTURE, error);
}
