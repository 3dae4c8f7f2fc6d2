/* The relay's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "service.h"

rankcall_code rankcall_relay_create(const rankcall_relay_config *config, rankcall_relay **relay,
                                    rankcall_error *error) {
    RC_RETURN_CREATED(
        relay, RC_RELAY, error, RC_INPUT(rankcall_relay_config, config, error),
        rc_service_allocate(config->log_sink, config->log_user, &service, error),
        rc_go_relay_create((rankcall_relay_config *)config, &service->futexes, &service->object, error));
}

rankcall_code rankcall_relay_destroy(rankcall_relay *relay, rankcall_error *error) {
    return rc_service_destroy(relay, RC_RELAY, error);
}

rankcall_code rankcall_relay_cancel(rankcall_relay *relay, rankcall_error *error) {
    return rc_service_cancel(relay, RC_RELAY, error);
}

rankcall_code rankcall_relay_wait_log(rankcall_relay *relay, int64_t timeout_ms, rankcall_error *error) {
    return rc_service_wait_log(relay, RC_RELAY, timeout_ms, error);
}

rankcall_code rankcall_relay_status_json(rankcall_relay *relay, char *buffer, size_t capacity, size_t *needed,
                                         rankcall_error *error) {
    RC_USE_SERVICE(relay, RC_RELAY, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error, rc_go_relay_status(service->object, &out, error));
}

rankcall_code rankcall_relay_wait(rankcall_relay *relay, int64_t timeout_ms, rankcall_error *error) {
    RC_USE_SERVICE(relay, RC_RELAY, error);
    return RC_AWAIT(service, work, timeout_ms, error, rc_go_relay_wait(service->object, &wait, error));
}
