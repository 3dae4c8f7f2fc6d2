/* The parameter server's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "transport.h"

rankcall_code rankcall_ps_server_create(const rankcall_ps_server_config *config, rankcall_ps_server **server,
                                        rankcall_error *error) {
    RC_RETURN_CREATED(server, RC_PS_SERVER, error, RC_INPUT(rankcall_ps_server_config, config, error),
                      rc_transport_allocate(config->transport, &service, error),
                      rc_go_ps_server_create((rankcall_ps_server_config *)config, &service->futexes,
                                             &service->object, error));
}

rankcall_code rankcall_ps_server_destroy(rankcall_ps_server *server, rankcall_error *error) {
    return rc_service_destroy(server, RC_PS_SERVER, error);
}

rankcall_code rankcall_ps_server_cancel(rankcall_ps_server *server, rankcall_error *error) {
    return rc_service_cancel(server, RC_PS_SERVER, error);
}

rankcall_code rankcall_ps_server_wait_log(rankcall_ps_server *server, int64_t timeout_ms,
                                          rankcall_error *error) {
    return rc_service_wait_log(server, RC_PS_SERVER, timeout_ms, error);
}

rankcall_code rankcall_ps_server_address(rankcall_ps_server *server, char *buffer, size_t capacity,
                                         size_t *needed, rankcall_error *error) {
    RC_USE_SERVICE(server, RC_PS_SERVER, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error, rc_go_ps_server_address(service->object, &out, error));
}

rankcall_code rankcall_ps_server_wait(rankcall_ps_server *server, int64_t timeout_ms, rankcall_error *error) {
    RC_USE_SERVICE(server, RC_PS_SERVER, error);
    return RC_AWAIT(service, work, timeout_ms, error, rc_go_ps_server_wait(service->object, &wait, error));
}
