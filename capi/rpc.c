/* The RPC server's public calls. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "transport.h"
#include "transport_future.h"

#define USE_RPC(handle, error) RC_USE_SERVICE(handle, RC_RPC, error)

rankcall_code rankcall_rpc_create(const rankcall_rpc_config *config, rankcall_rpc **rpc,
                                  rankcall_error *error) {
    RC_RETURN_CREATED(
        rpc, RC_RPC, error, RC_INPUT(rankcall_rpc_config, config, error),
        rc_transport_allocate(config->transport, &service, error),
        rc_go_rpc_create((rankcall_rpc_config *)config, &service->futexes, &service->object, error));
}

rankcall_code rankcall_rpc_destroy(rankcall_rpc *rpc, rankcall_error *error) {
    return rc_service_destroy(rpc, RC_RPC, error);
}

rankcall_code rankcall_rpc_cancel(rankcall_rpc *rpc, rankcall_error *error) {
    return rc_service_cancel(rpc, RC_RPC, error);
}

rankcall_code rankcall_rpc_wait_log(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_error *error) {
    return rc_service_wait_log(rpc, RC_RPC, timeout_ms, error);
}

rankcall_code rankcall_rpc_fd(rankcall_rpc *rpc, int *fd, rankcall_error *error) {
    return rc_service_fd(rpc, RC_RPC, fd, error);
}

rankcall_code rankcall_rpc_initialize(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_future **future,
                                      rankcall_error *error) {
    rc_future_clear(future);
    USE_RPC(rpc, error);
    RC_RETURN_WORK(service, timeout_ms, future, error, rc_go_rpc_initialize(service->object, &wait, error));
}

rankcall_code rankcall_rpc_add_service(rankcall_rpc *rpc, uint64_t *added, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error) {
    rc_future_clear(future);
    USE_RPC(rpc, error);
    if (added == NULL) { /* The header calls this argument `service`, a name that USE_RPC has taken. */
        return rc_fail(error, RANKCALL_ERR_ARGUMENT, "bad argument: service is NULL");
    }
    RC_RETURN_WORK(service, timeout_ms, future, error,
                   rc_go_rpc_add_service(service->object, &wait, added, error));
}

rankcall_code rankcall_rpc_remove_service(rankcall_rpc *rpc, uint64_t handle, int64_t timeout_ms,
                                          rankcall_future **future, rankcall_error *error) {
    rc_future_clear(future);
    USE_RPC(rpc, error);
    RC_RETURN_WORK(service, timeout_ms, future, error,
                   rc_go_rpc_remove_service(service->object, &wait, handle, error));
}

rankcall_code rankcall_rpc_finalize(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_future **future,
                                    rankcall_error *error) {
    rc_future_clear(future);
    USE_RPC(rpc, error);
    RC_RETURN_WORK(service, timeout_ms, future, error, rc_go_rpc_finalize(service->object, &wait, error));
}

rankcall_code rankcall_rpc_remote_handle(rankcall_rpc *rpc, uint64_t own, int32_t rank, uint64_t *handle,
                                         rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_NEED(handle, error);
    return RC_GO(error, rc_go_rpc_remote_handle(service->object, own, rank, handle, error));
}

rankcall_code rankcall_rpc_outstanding(rankcall_rpc *rpc, uint64_t handle, int64_t *count,
                                       rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_NEED(count, error);
    return RC_GO(error, rc_go_rpc_outstanding(service->object, handle, count, error));
}

rankcall_code rankcall_rpc_increase_request(rankcall_rpc *rpc, uint64_t handle, rankcall_error *error) {
    USE_RPC(rpc, error);
    return RC_GO(error, rc_go_rpc_increase_request(service->object, handle, error));
}

rankcall_code rankcall_rpc_decrease_request(rankcall_rpc *rpc, uint64_t handle, rankcall_error *error) {
    USE_RPC(rpc, error);
    return RC_GO(error, rc_go_rpc_decrease_request(service->object, handle, error));
}

rankcall_code rankcall_rpc_send_request(rankcall_rpc *rpc, const rankcall_rpc_request *request,
                                        int64_t timeout_ms, rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_INPUT(rankcall_rpc_request, request, error);
    return RC_GO(error,
                 rc_go_rpc_send_request(service->object, (rankcall_rpc_request *)request, timeout_ms, error));
}

rankcall_code rankcall_rpc_call(rankcall_rpc *rpc, const rankcall_rpc_request *request, int64_t timeout_ms,
                                rankcall_future **future, rankcall_error *error) {
    rc_future_clear(future);
    USE_RPC(rpc, error);
    RC_INPUT(rankcall_rpc_request, request, error);
    RC_NEED(future, error);
    RC_RETURN_WORK(service, timeout_ms, future, error,
                   rc_go_rpc_call(service->object, &wait, (rankcall_rpc_request *)request, error));
}

rankcall_code rankcall_rpc_next(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_rpc_message *message,
                                rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_OUTPUT(rankcall_rpc_message, message, error);
    return RC_AWAIT(service, work, timeout_ms, error, rc_go_rpc_next(service->object, &wait, message, error));
}

rankcall_code rankcall_rpc_is_withdrawn(rankcall_rpc *rpc, uint64_t id, int32_t *withdrawn,
                                        rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_NEED(withdrawn, error);
    return RC_GO(error, rc_go_rpc_is_withdrawn(service->object, id, withdrawn, error));
}

rankcall_code rankcall_rpc_reply(rankcall_rpc *rpc, uint64_t id, const rankcall_rpc_part *parts,
                                 size_t part_count, rankcall_error *error) {
    USE_RPC(rpc, error);
    return RC_GO(error, rc_go_rpc_reply(service->object, id, (rankcall_rpc_part *)parts, part_count, error));
}

rankcall_code rankcall_rpc_fail(rankcall_rpc *rpc, uint64_t id, const char *text, rankcall_error *error) {
    USE_RPC(rpc, error);
    RC_NEED(text, error);
    return RC_GO(error, rc_go_rpc_fail(service->object, id, (char *)text, error));
}

rankcall_code rankcall_rpc_release_response(rankcall_rpc *rpc, uint64_t id, rankcall_error *error) {
    USE_RPC(rpc, error);
    return RC_GO(error, rc_go_rpc_release_response(service->object, id, error));
}
