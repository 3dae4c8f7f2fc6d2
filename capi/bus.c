/* The bus's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "transport.h"
#include "transport_future.h"

#define USE_BUS(handle, error) RC_USE_SERVICE(handle, RC_BUS, error)

rankcall_code rankcall_bus_create(const rankcall_transport *transport, rankcall_bus **bus,
                                  rankcall_error *error) {
    RC_RETURN_CREATED(
        bus, RC_BUS, error, RC_NO_INPUT, rc_transport_allocate(transport, &service, error),
        rc_go_bus_create((rankcall_transport *)transport, &service->futexes, &service->object, error));
}

rankcall_code rankcall_bus_destroy(rankcall_bus *bus, rankcall_error *error) {
    return rc_service_destroy(bus, RC_BUS, error);
}

rankcall_code rankcall_bus_cancel(rankcall_bus *bus, rankcall_error *error) {
    return rc_service_cancel(bus, RC_BUS, error);
}

rankcall_code rankcall_bus_wait_log(rankcall_bus *bus, int64_t timeout_ms, rankcall_error *error) {
    return rc_service_wait_log(bus, RC_BUS, timeout_ms, error);
}

rankcall_code rankcall_bus_fd(rankcall_bus *bus, int *fd, rankcall_error *error) {
    return rc_service_fd(bus, RC_BUS, fd, error);
}

rankcall_code rankcall_bus_add_interceptor(rankcall_bus *bus, int64_t id, rankcall_error *error) {
    USE_BUS(bus, error);
    return RC_GO(error, rc_go_bus_add_interceptor(service->object, id, error));
}

rankcall_code rankcall_bus_init(rankcall_bus *bus, int32_t rank, const char *const *table, size_t rank_count,
                                const char *address, rankcall_error *error) {
    USE_BUS(bus, error);
    return RC_AWAIT(
        service, work, -1, error,
        rc_go_bus_init(service->object, &wait, rank, (char **)table, rank_count, (char *)address, error));
}

rankcall_code rankcall_bus_is_init(rankcall_bus *bus, int32_t *initialised, rankcall_error *error) {
    USE_BUS(bus, error);
    RC_NEED(initialised, error);
    return RC_GO(error, rc_go_bus_is_init(service->object, initialised, error));
}

rankcall_code rankcall_bus_send(rankcall_bus *bus, int32_t rank, const rankcall_bus_message *message,
                                int64_t timeout_ms, rankcall_future **future, rankcall_error *error) {
    rc_future_clear(future);
    USE_BUS(bus, error);
    RC_INPUT(rankcall_bus_message, message, error);
    RC_RETURN_WORK(service, timeout_ms, future, error,
                   rc_go_bus_send(service->object, &wait, rank, (rankcall_bus_message *)message, error));
}

rankcall_code rankcall_bus_dispatch(rankcall_bus *bus, const rankcall_bus_message *message,
                                    rankcall_error *error) {
    USE_BUS(bus, error);
    RC_INPUT(rankcall_bus_message, message, error);
    return RC_GO(error, rc_go_bus_dispatch(service->object, (rankcall_bus_message *)message, error));
}

rankcall_code rankcall_bus_recv(rankcall_bus *bus, const int64_t *interceptor, int64_t timeout_ms,
                                rankcall_bus_message *message, rankcall_error *error) {
    USE_BUS(bus, error);
    RC_OUTPUT(rankcall_bus_message, message, error);
    RC_TRY(RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_bus_recv(service->object, &wait, (int64_t *)interceptor, message, error)));
    RC_OUTPUT_NESTED(rankcall_bus_message, message, rankcall_bus_var, message->vars, message->var_count);
    return RANKCALL_OK;
}

void rankcall_bus_message_release(rankcall_bus_message *message) {
    if (message != NULL) {
        free((void *)message->vars);
        message->vars = NULL;
        message->var_count = 0;
    }
}

rankcall_code rankcall_bus_barrier(rankcall_bus *bus, int64_t timeout_ms, rankcall_future **future,
                                   rankcall_error *error) {
    rc_future_clear(future);
    USE_BUS(bus, error);
    RC_RETURN_WORK(service, timeout_ms, future, error, rc_go_bus_barrier(service->object, &wait, error));
}

rankcall_code rankcall_bus_increase_barrier_count(rankcall_bus *bus, int32_t from, rankcall_error *error) {
    USE_BUS(bus, error);
    return RC_GO(error, rc_go_bus_increase_barrier_count(service->object, from, error));
}
