/* The worker's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "service.h"

#define USE_WORKER(handle, error) RC_USE_SERVICE(handle, RC_WORKER, error)

rankcall_code rankcall_worker_create(const rankcall_worker_config *config, rankcall_worker **worker,
                                     rankcall_error *error) {
    RC_RETURN_CREATED(
        worker, RC_WORKER, error, RC_INPUT(rankcall_worker_config, config, error),
        rc_service_allocate(config->log_sink, config->log_user, &service, error),
        rc_go_worker_create((rankcall_worker_config *)config, &service->futexes, &service->object, error));
}

rankcall_code rankcall_worker_destroy(rankcall_worker *worker, rankcall_error *error) {
    return rc_service_destroy(worker, RC_WORKER, error);
}

rankcall_code rankcall_worker_cancel(rankcall_worker *worker, rankcall_error *error) {
    return rc_service_cancel(worker, RC_WORKER, error);
}

rankcall_code rankcall_worker_fd(rankcall_worker *worker, int *fd, rankcall_error *error) {
    return rc_service_fd(worker, RC_WORKER, fd, error);
}

rankcall_code rankcall_worker_wait_log(rankcall_worker *worker, int64_t timeout_ms, rankcall_error *error) {
    return rc_service_wait_log(worker, RC_WORKER, timeout_ms, error);
}

rankcall_code rankcall_worker_handle(rankcall_worker *worker, const char *name, rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_handle(service->object, (char *)name, error));
}

rankcall_code rankcall_worker_handle_with_signal(rankcall_worker *worker, const char *name,
                                                 int32_t signal_number, int32_t output_fd,
                                                 rankcall_error *error) {
    USE_WORKER(worker, error);
    RC_NEED(name, error);
    return RC_GO(error, rc_go_worker_handle_with_signal(service->object, (char *)name, signal_number,
                                                        output_fd, error));
}

rankcall_code rankcall_worker_start(rankcall_worker *worker, rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_start(service->object, error));
}

rankcall_code rankcall_worker_wait_joined(rankcall_worker *worker, int64_t timeout_ms,
                                          rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_worker_wait_joined(service->object, &wait, error));
}

rankcall_code rankcall_worker_next_request(rankcall_worker *worker, int64_t timeout_ms,
                                           rankcall_request *request, rankcall_error *error) {
    USE_WORKER(worker, error);
    RC_OUTPUT(rankcall_request, request, error);
    RC_TRY(RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_worker_next_request(service->object, &wait, request, error)));
    const rankcall_mindio_request *mindio = request->mindio;
    if (mindio != NULL) {
        RC_OUTPUT_NESTED(rankcall_request, request, rankcall_mindio_group, mindio->groups,
                         mindio->group_count);
        RC_OUTPUT_NESTED(rankcall_request, request, rankcall_mindio_unit, mindio->units, mindio->unit_count);
        RC_OUTPUT_NESTED(rankcall_request, request, rankcall_mindio_request, mindio, 1);
    }
    return RANKCALL_OK;
}

rankcall_code rankcall_worker_begin_request(rankcall_worker *worker, uint64_t id, rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_begin_request(service->object, id, error));
}

rankcall_code rankcall_worker_check_request(rankcall_worker *worker, uint64_t id, rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_check_request(service->object, id, error));
}

rankcall_code rankcall_worker_reply(rankcall_worker *worker, uint64_t id, int32_t status, const void *data,
                                    size_t size, rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_reply(service->object, id, status, (void *)data, size, error));
}

rankcall_code rankcall_worker_set_progress(rankcall_worker *worker, int64_t step, const char *phase,
                                           rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error, rc_go_worker_set_progress(service->object, step, (char *)phase, error));
}

rankcall_code rankcall_worker_set_progress_with_limit(rankcall_worker *worker, int64_t step,
                                                      const char *phase, int64_t limit_ms,
                                                      rankcall_error *error) {
    USE_WORKER(worker, error);
    return RC_GO(error,
                 rc_go_worker_set_progress_with_limit(service->object, step, (char *)phase, limit_ms, error));
}

rankcall_code rankcall_worker_raise_fault(rankcall_worker *worker, const char *text, rankcall_error *error) {
    USE_WORKER(worker, error);
    RC_NEED(text, error);
    return RC_AWAIT(service, work, -1, error,
                    rc_go_worker_raise_fault(service->object, &wait, (char *)text, error));
}
