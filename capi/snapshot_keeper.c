/* The keeper's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "service.h"

#define USE_KEEPER(handle, error) RC_USE_SERVICE(handle, RC_SNAPSHOT_KEEPER, error)

rankcall_code rankcall_snapshot_keeper_create(const rankcall_snapshot_keeper_config *config,
                                              rankcall_snapshot_keeper **keeper, rankcall_error *error) {
    RC_RETURN_CREATED(keeper, RC_SNAPSHOT_KEEPER, error,
                      RC_INPUT(rankcall_snapshot_keeper_config, config, error),
                      rc_service_allocate(config->log_sink, config->log_user, &service, error),
                      rc_go_snapshot_keeper_create((rankcall_snapshot_keeper_config *)config,
                                                   &service->futexes, &service->object, error));
}

rankcall_code rankcall_snapshot_keeper_destroy(rankcall_snapshot_keeper *keeper, rankcall_error *error) {
    return rc_service_destroy(keeper, RC_SNAPSHOT_KEEPER, error);
}

rankcall_code rankcall_snapshot_keeper_cancel(rankcall_snapshot_keeper *keeper, rankcall_error *error) {
    return rc_service_cancel(keeper, RC_SNAPSHOT_KEEPER, error);
}

rankcall_code rankcall_snapshot_keeper_wait_log(rankcall_snapshot_keeper *keeper, int64_t timeout_ms,
                                                rankcall_error *error) {
    return rc_service_wait_log(keeper, RC_SNAPSHOT_KEEPER, timeout_ms, error);
}

rankcall_code rankcall_snapshot_keeper_address(rankcall_snapshot_keeper *keeper, char *buffer,
                                               size_t capacity, size_t *needed, rankcall_error *error) {
    USE_KEEPER(keeper, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error,
                     rc_go_snapshot_keeper_address(service->object, &out, error));
}

rankcall_code rankcall_snapshot_keeper_status_json(rankcall_snapshot_keeper *keeper, char *buffer,
                                                   size_t capacity, size_t *needed, rankcall_error *error) {
    USE_KEEPER(keeper, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error,
                     rc_go_snapshot_keeper_status(service->object, &out, error));
}

rankcall_code rankcall_snapshot_keeper_wait(rankcall_snapshot_keeper *keeper, int64_t timeout_ms,
                                            rankcall_error *error) {
    USE_KEEPER(keeper, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_keeper_wait(service->object, &wait, error));
}
