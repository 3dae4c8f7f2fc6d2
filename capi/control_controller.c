/* The controller's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "engine_report.h"
#include "service.h"

#define USE_CONTROLLER(handle, error) RC_USE_SERVICE(handle, RC_CONTROLLER, error)

rankcall_code rankcall_controller_create(const rankcall_controller_config *config,
                                         rankcall_controller **controller, rankcall_error *error) {
    RC_RETURN_CREATED(controller, RC_CONTROLLER, error, RC_INPUT(rankcall_controller_config, config, error),
                      rc_service_allocate(config->log_sink, config->log_user, &service, error),
                      rc_go_controller_create((rankcall_controller_config *)config, &service->futexes,
                                              &service->object, error));
}

rankcall_code rankcall_controller_close(rankcall_controller *controller, rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    RC_TRY(RC_GO(error, rc_go_service_close(service->object, error)));
    return rc_service_cancel(controller, RC_CONTROLLER, error);
}

rankcall_code rankcall_controller_destroy(rankcall_controller *controller, rankcall_error *error) {
    return rc_service_destroy(controller, RC_CONTROLLER, error);
}

rankcall_code rankcall_controller_cancel(rankcall_controller *controller, rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    RC_TRY(RC_GO(error, rc_go_controller_cancel_begun(service->object, error)));
    return rc_service_cancel(controller, RC_CONTROLLER, error);
}

rankcall_code rankcall_controller_wait_log(rankcall_controller *controller, int64_t timeout_ms,
                                           rankcall_error *error) {
    return rc_service_wait_log(controller, RC_CONTROLLER, timeout_ms, error);
}

rankcall_code rankcall_controller_fd(rankcall_controller *controller, int *fd, rankcall_error *error) {
    return rc_service_fd(controller, RC_CONTROLLER, fd, error);
}

static rankcall_code copy_text(rankcall_controller *controller, int which, char *buffer, size_t capacity,
                               size_t *needed, rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error,
                     rc_go_controller_text(service->object, which, &out, error));
}

rankcall_code rankcall_controller_address(rankcall_controller *controller, char *buffer, size_t capacity,
                                          size_t *needed, rankcall_error *error) {
    return copy_text(controller, RC_ADDRESS, buffer, capacity, needed, error);
}

rankcall_code rankcall_controller_status_address(rankcall_controller *controller, char *buffer,
                                                 size_t capacity, size_t *needed, rankcall_error *error) {
    return copy_text(controller, RC_STATUS_ADDRESS, buffer, capacity, needed, error);
}

rankcall_code rankcall_controller_status_json(rankcall_controller *controller, char *buffer, size_t capacity,
                                              size_t *needed, rankcall_error *error) {
    return copy_text(controller, RC_STATUS_JSON, buffer, capacity, needed, error);
}

rankcall_code rankcall_controller_recent_json(rankcall_controller *controller, char *buffer, size_t capacity,
                                              size_t *needed, rankcall_error *error) {
    return copy_text(controller, RC_RECENT_JSON, buffer, capacity, needed, error);
}

rankcall_code rankcall_controller_wait_for_command(rankcall_controller *controller, int64_t timeout_ms,
                                                   rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_controller_wait_for_command(service->object, &wait, error));
}

rankcall_code rankcall_controller_wait_for_world(rankcall_controller *controller, int64_t timeout_ms,
                                                 int32_t *missing, size_t capacity, size_t *count,
                                                 rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    if (capacity > 0) {
        RC_NEED(missing, error);
    }
    rc_ranks out = {missing, capacity, 0};
    rankcall_code code = RC_AWAIT(service, work, timeout_ms, error,
                                  rc_go_controller_wait_for_world(service->object, &wait, &out, error));
    if (count != NULL) {
        *count = out.count;
    }
    return code;
}

rankcall_code rankcall_controller_call(rankcall_controller *controller, const rankcall_call *call,
                                       rankcall_report **report, rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    USE_CONTROLLER(controller, error);
    RC_INPUT(rankcall_call, call, error);
    rc_object object = 0;
    rankcall_code code = RC_AWAIT(service, work, -1, error,
                                  rc_go_controller_call(service->object, &wait, (rankcall_call *)call,
                                                        report != NULL ? &object : NULL, error));
    if (object != 0) {
        /* If no handle is left, the caller still gets the verdict. */
        rc_report_open(object, report, NULL);
    }
    return code;
}

rankcall_code rankcall_controller_begin(rankcall_controller *controller, const rankcall_call *call,
                                        rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    RC_INPUT(rankcall_call, call, error);
    return RC_GO(error, rc_go_controller_begin(service->object, (rankcall_call *)call, error));
}

rankcall_code rankcall_controller_finish(rankcall_controller *controller, int64_t timeout_ms,
                                         rankcall_report **report, rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    USE_CONTROLLER(controller, error);
    rc_object object = 0;
    rankcall_code code =
        RC_AWAIT(service, work, timeout_ms, error,
                 rc_go_controller_finish(service->object, &wait, report != NULL ? &object : NULL, error));
    if (object != 0) {
        rc_report_open(object, report, NULL);
    }
    return code;
}

rankcall_code rankcall_controller_report(rankcall_controller *controller, rankcall_report **report,
                                         rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    USE_CONTROLLER(controller, error);
    RC_NEED(report, error);
    rc_object object;
    RC_TRY(RC_GO(error, rc_go_controller_report(service->object, &object, error)));
    return rc_report_open(object, report, error);
}

rankcall_code rankcall_controller_next_event(rankcall_controller *controller, int64_t timeout_ms,
                                             rankcall_event *event, int32_t *ranks, size_t capacity,
                                             rankcall_error *error) {
    USE_CONTROLLER(controller, error);
    RC_OUTPUT(rankcall_event, event, error);
    if (capacity > 0) {
        RC_NEED(ranks, error);
    }
    rc_ranks out = {ranks, capacity, 0};
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_controller_next_event(service->object, &wait, event, &out, error));
}
