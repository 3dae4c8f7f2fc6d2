/* The public calls of a parameter server's client. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_structs.h"
#include "transport.h"
#include "transport_future.h"

#define USE_CLIENT(handle, error) RC_USE_SERVICE(handle, RC_PS_CLIENT, error)

rankcall_code rankcall_ps_client_create(const rankcall_ps_client_config *config, rankcall_ps_client **client,
                                        rankcall_error *error) {
    RC_RETURN_CREATED(client, RC_PS_CLIENT, error, RC_INPUT(rankcall_ps_client_config, config, error),
                      rc_transport_allocate(config->transport, &service, error),
                      rc_go_ps_client_create((rankcall_ps_client_config *)config, &service->futexes,
                                             &service->object, error));
}

rankcall_code rankcall_ps_client_destroy(rankcall_ps_client *client, rankcall_error *error) {
    return rc_service_destroy(client, RC_PS_CLIENT, error);
}

rankcall_code rankcall_ps_client_cancel(rankcall_ps_client *client, rankcall_error *error) {
    return rc_service_cancel(client, RC_PS_CLIENT, error);
}

rankcall_code rankcall_ps_client_wait_log(rankcall_ps_client *client, int64_t timeout_ms,
                                          rankcall_error *error) {
    return rc_service_wait_log(client, RC_PS_CLIENT, timeout_ms, error);
}

rankcall_code rankcall_ps_client_address(rankcall_ps_client *client, char *buffer, size_t capacity,
                                         size_t *needed, rankcall_error *error) {
    RC_USE_SERVICE(client, RC_PS_CLIENT, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error, rc_go_ps_client_address(service->object, &out, error));
}

rankcall_code rankcall_ps_client_fd(rankcall_ps_client *client, int *fd, rankcall_error *error) {
    return rc_service_fd(client, RC_PS_CLIENT, fd, error);
}

rankcall_code rankcall_ps_client_shape(rankcall_ps_client *client, uint32_t table, rankcall_ps_shape *shape,
                                       rankcall_error *error) {
    USE_CLIENT(client, error);
    RC_OUTPUT(rankcall_ps_shape, shape, error);
    return RC_GO(error, rc_go_ps_client_shape(service->object, table, shape, error));
}

rankcall_code rankcall_ps_client_servers_of(rankcall_ps_client *client, uint32_t table, const uint64_t *keys,
                                            size_t key_count, int32_t *servers, rankcall_error *error) {
    USE_CLIENT(client, error);
    return RC_GO(error, rc_go_ps_client_servers_of(service->object, table, (uint64_t *)keys, key_count,
                                                   servers, error));
}

rankcall_code rankcall_ps_client_connect_clients(rankcall_ps_client *client, const char *const *addresses,
                                                 size_t count, int64_t call_timeout_ms,
                                                 int64_t connect_timeout_ms, int32_t max_retry,
                                                 rankcall_error *error) {
    USE_CLIENT(client, error);
    return RC_GO(error,
                 rc_go_ps_client_connect_clients(service->object, (char **)addresses, count, call_timeout_ms,
                                                 connect_timeout_ms, max_retry, error));
}

rankcall_code rankcall_ps_client_next_message(rankcall_ps_client *client, int64_t timeout_ms,
                                              rankcall_ps_message *message, rankcall_error *error) {
    USE_CLIENT(client, error);
    RC_OUTPUT(rankcall_ps_message, message, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_ps_client_next_message(service->object, &wait, message, error));
}

rankcall_code rankcall_ps_client_answer(rankcall_ps_client *client, uint64_t id, const char *failure,
                                        rankcall_error *error) {
    USE_CLIENT(client, error);
    return RC_GO(error, rc_go_ps_client_answer(service->object, id, (char *)failure, error));
}

static rankcall_code perform(rankcall_ps_client *client, rc_ps_work *request, int64_t timeout_ms,
                             rankcall_future **future, rankcall_error *error) {
    rc_future_clear(future);
    USE_CLIENT(client, error);
    if (request->op == RC_PS_PULL_GEO_PARAM || request->op == RC_PS_TABLE_STAT ||
        request->op == RC_PS_IS_INITIAL) {
        RC_NEED(future, error);
    }
    RC_RETURN_WORK(service, timeout_ms, future, error,
                   rc_go_ps_client_perform(service->object, &wait, request, error));
}

/* Takes the op, and then fields of an rc_ps_work. */
#define PERFORM(...) perform(client, &(rc_ps_work){.op = __VA_ARGS__}, timeout_ms, future, error)

rankcall_code rankcall_ps_client_pull_dense(rankcall_ps_client *client, uint32_t table,
                                            const rankcall_ps_region *regions, size_t region_count,
                                            int64_t timeout_ms, rankcall_future **future,
                                            rankcall_error *error) {
    return PERFORM(RC_PS_PULL_DENSE, .table = table, .items = regions, .count = region_count);
}

rankcall_code rankcall_ps_client_push_dense(rankcall_ps_client *client, uint32_t table,
                                            const rankcall_ps_region *regions, size_t region_count,
                                            int64_t timeout_ms, rankcall_future **future,
                                            rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_DENSE, .table = table, .items = regions, .count = region_count);
}

rankcall_code rankcall_ps_client_push_dense_param(rankcall_ps_client *client, uint32_t table,
                                                  const rankcall_ps_region *regions, size_t region_count,
                                                  int64_t timeout_ms, rankcall_future **future,
                                                  rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_DENSE_PARAM, .table = table, .items = regions, .count = region_count);
}

rankcall_code rankcall_ps_client_pull_sparse(rankcall_ps_client *client, uint32_t table,
                                             const rankcall_ps_rows *rows, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_PULL_SPARSE, .table = table, .rows = rows);
}

rankcall_code rankcall_ps_client_push_sparse(rankcall_ps_client *client, uint32_t table,
                                             const rankcall_ps_rows *rows, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_SPARSE, .table = table, .rows = rows);
}

rankcall_code rankcall_ps_client_push_sparse_partial(rankcall_ps_client *client, uint32_t table,
                                                     int32_t server, const rankcall_ps_rows *rows,
                                                     int64_t timeout_ms, rankcall_future **future,
                                                     rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_SPARSE_PARTIAL, .table = table, .peer = server, .rows = rows);
}

rankcall_code rankcall_ps_client_push_sparse_param(rankcall_ps_client *client, uint32_t table,
                                                   const rankcall_ps_rows *rows, int64_t timeout_ms,
                                                   rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_SPARSE_PARAM, .table = table, .rows = rows);
}

rankcall_code rankcall_ps_client_pull_geo_param(rankcall_ps_client *client, uint32_t table, int32_t server,
                                                int64_t timeout_ms, rankcall_future **future,
                                                rankcall_error *error) {
    return PERFORM(RC_PS_PULL_GEO_PARAM, .table = table, .peer = server);
}

rankcall_code rankcall_ps_client_push_global_step(rankcall_ps_client *client, uint32_t table, int64_t steps,
                                                  int64_t timeout_ms, rankcall_future **future,
                                                  rankcall_error *error) {
    return PERFORM(RC_PS_PUSH_GLOBAL_STEP, .table = table, .number = steps);
}

rankcall_code rankcall_ps_client_flush(rankcall_ps_client *client, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_FLUSH);
}

rankcall_code rankcall_ps_client_drain(rankcall_ps_client *client, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_DRAIN);
}

rankcall_code rankcall_ps_client_finalize(rankcall_ps_client *client, int64_t timeout_ms,
                                          rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_FINALIZE);
}

rankcall_code rankcall_ps_client_barrier(rankcall_ps_client *client, uint32_t table, int32_t type,
                                         int64_t timeout_ms, rankcall_future **future,
                                         rankcall_error *error) {
    return PERFORM(RC_PS_BARRIER, .table = table, .number = type);
}

rankcall_code rankcall_ps_client_shrink(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                        rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_SHRINK, .table = table);
}

rankcall_code rankcall_ps_client_save(rankcall_ps_client *client, uint32_t table, const char *path,
                                      int32_t mode, int64_t timeout_ms, rankcall_future **future,
                                      rankcall_error *error) {
    return PERFORM(RC_PS_SAVE, .table = table, .path = path, .number = mode);
}

rankcall_code rankcall_ps_client_load(rankcall_ps_client *client, uint32_t table, const char *path,
                                      int64_t timeout_ms, rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_LOAD, .table = table, .path = path);
}

rankcall_code rankcall_ps_client_merge(rankcall_ps_client *client, uint32_t table, const char *path,
                                       int64_t timeout_ms, rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_MERGE, .table = table, .path = path);
}

rankcall_code rankcall_ps_client_is_initial(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                            rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_IS_INITIAL, .table = table);
}

rankcall_code rankcall_ps_client_clear(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_CLEAR, .table = table);
}

rankcall_code rankcall_ps_client_recv_and_save_table(rankcall_ps_client *client, uint32_t table,
                                                     const char *directory, int64_t timeout_ms,
                                                     rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_RECV_AND_SAVE_TABLE, .table = table, .path = directory);
}

rankcall_code rankcall_ps_client_table_stat(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                            rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_TABLE_STAT, .table = table);
}

rankcall_code rankcall_ps_client_start_profiler(rankcall_ps_client *client, int64_t timeout_ms,
                                                rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_START_PROFILER);
}

rankcall_code rankcall_ps_client_stop_profiler(rankcall_ps_client *client, int64_t timeout_ms,
                                               rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_STOP_PROFILER);
}

rankcall_code rankcall_ps_client_stop_server(rankcall_ps_client *client, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_STOP_SERVER);
}

rankcall_code rankcall_ps_client_send_to_client(rankcall_ps_client *client, int32_t to, uint32_t type,
                                                const void *data, size_t size, int64_t timeout_ms,
                                                rankcall_future **future, rankcall_error *error) {
    return PERFORM(RC_PS_SEND_TO_CLIENT, .peer = to, .number = type, .items = data, .count = size);
}
