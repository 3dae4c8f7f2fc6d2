/* The public calls of a rank and of a client. Go reads and checks their structs. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "service.h"

#define USE_RANK(handle, error) RC_USE_SERVICE(handle, RC_SNAPSHOT_RANK, error)

_Alignas(64) char rc_snapshot_no_bytes;

/* The next two serve a rank and a client alike. */

static rankcall_code hold(void *handle, rc_kind kind, int which, int64_t timeout_ms,
                          rankcall_snapshot_generation **generation, rankcall_error *error) {
    if (generation != NULL) {
        *generation = NULL;
    }
    RC_USE_SERVICE(handle, kind, error);
    RC_NEED(generation, error);
    rc_service *held;
    RC_TRY(rc_service_allocate(NULL, NULL, &held, error));
    rankcall_code code =
        RC_AWAIT(service, work, timeout_ms, error,
                 rc_go_snapshot_hold(service->object, &wait, which, &held->futexes, &held->object, error));
    void *opened;
    code = rc_service_open(held, code, RC_SNAPSHOT_GENERATION, &opened, error);
    *generation = opened;
    return code;
}

static rankcall_code status_json(void *handle, rc_kind kind, int64_t timeout_ms, char *buffer,
                                 size_t capacity, size_t *needed, rankcall_error *error) {
    RC_USE_SERVICE(handle, kind, error);
    if (capacity > 0) {
        RC_NEED(buffer, error);
    }
    rc_buffer out = {buffer, capacity, 0};
    rankcall_code code = RC_AWAIT(service, work, timeout_ms, error,
                                  rc_go_snapshot_status(service->object, &wait, &out, error));
    if (needed != NULL) {
        *needed = out.size_needed;
    }
    return code;
}

rankcall_code rankcall_snapshot_rank_create(const rankcall_snapshot_rank_config *config,
                                            rankcall_snapshot_rank **rank, rankcall_error *error) {
    RC_RETURN_CREATED(rank, RC_SNAPSHOT_RANK, error, RC_INPUT(rankcall_snapshot_rank_config, config, error),
                      rc_service_allocate(NULL, NULL, &service, error),
                      rc_go_snapshot_rank_create((rankcall_snapshot_rank_config *)config, &service->futexes,
                                                 &service->object, error));
}

rankcall_code rankcall_snapshot_rank_destroy(rankcall_snapshot_rank *rank, rankcall_error *error) {
    return rc_service_destroy(rank, RC_SNAPSHOT_RANK, error);
}

rankcall_code rankcall_snapshot_rank_leave(rankcall_snapshot_rank *rank, rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_GO(error, rc_go_snapshot_rank_leave(service->object, error));
}

rankcall_code rankcall_snapshot_rank_cancel(rankcall_snapshot_rank *rank, rankcall_error *error) {
    return rc_service_cancel(rank, RC_SNAPSHOT_RANK, error);
}

rankcall_code rankcall_snapshot_rank_wait_joined(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                                 rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_rank_wait_joined(service->object, &wait, error));
}

rankcall_code rankcall_snapshot_rank_newest(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                            rankcall_snapshot_generation **generation,
                                            rankcall_error *error) {
    return hold(rank, RC_SNAPSHOT_RANK, RC_NEWEST, timeout_ms, generation, error);
}

rankcall_code rankcall_snapshot_rank_discard(rankcall_snapshot_rank *rank, rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_GO(error, rc_go_snapshot_rank_discard(service->object, error));
}

rankcall_code rankcall_snapshot_rank_begin(rankcall_snapshot_rank *rank, int64_t step, int32_t force,
                                           int64_t timeout_ms, int32_t *recorded, rankcall_error *error) {
    USE_RANK(rank, error);
    RC_NEED(recorded, error);
    rc_snapshot_step call = {.number = step, .force = force != 0};
    rankcall_code code = RC_AWAIT(service, work, timeout_ms, error,
                                  rc_go_snapshot_rank_begin(service->object, &wait, &call, error));
    *recorded = call.recorded;
    return code;
}

rankcall_code rankcall_snapshot_rank_reserve(rankcall_snapshot_rank *rank,
                                             const rankcall_snapshot_piece *pieces, size_t count,
                                             int64_t timeout_ms, rankcall_snapshot_span *spans,
                                             rankcall_error *error) {
    USE_RANK(rank, error);
    if (count > 0) {
        RC_NEED(spans, error);
    }
    rc_snapshot_step call = {.pieces = pieces, .count = count, .spans = spans};
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_rank_reserve(service->object, &wait, &call, error));
}

rankcall_code rankcall_snapshot_rank_commit(rankcall_snapshot_rank *rank, rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_GO(error, rc_go_snapshot_rank_commit(service->object, error));
}

rankcall_code rankcall_snapshot_rank_abort(rankcall_snapshot_rank *rank, rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_GO(error, rc_go_snapshot_rank_abort(service->object, error));
}

rankcall_code rankcall_snapshot_rank_save(rankcall_snapshot_rank *rank, int64_t step, int32_t force,
                                          const rankcall_snapshot_piece *pieces, const void *const *data,
                                          size_t count, int64_t timeout_ms, int32_t *recorded,
                                          rankcall_error *error) {
    USE_RANK(rank, error);
    rc_snapshot_step call = {
        .number = step, .force = force != 0, .pieces = pieces, .count = count, .data = data};
    rankcall_code code = RC_AWAIT(service, work, timeout_ms, error,
                                  rc_go_snapshot_rank_save(service->object, &wait, &call, error));
    if (recorded != NULL) {
        *recorded = call.recorded;
    }
    return code;
}

rankcall_code rankcall_snapshot_rank_hold(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                          rankcall_snapshot_generation **generation, rankcall_error *error) {
    return hold(rank, RC_SNAPSHOT_RANK, RC_LAST_COMMIT, timeout_ms, generation, error);
}

rankcall_code rankcall_snapshot_rank_status_json(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                                 char *buffer, size_t capacity, size_t *needed,
                                                 rankcall_error *error) {
    return status_json(rank, RC_SNAPSHOT_RANK, timeout_ms, buffer, capacity, needed, error);
}

rankcall_code rankcall_snapshot_rank_finish(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                            rankcall_error *error) {
    USE_RANK(rank, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_rank_finish(service->object, &wait, error));
}

rankcall_code rankcall_snapshot_client_create(const char *job, const char *machine,
                                              rankcall_snapshot_client **client, rankcall_error *error) {
    RC_RETURN_CREATED(client, RC_SNAPSHOT_CLIENT, error, RC_NEED(job, error),
                      rc_service_allocate(NULL, NULL, &service, error),
                      rc_go_snapshot_client_create((char *)job, (char *)machine, &service->futexes,
                                                   &service->object, error));
}

rankcall_code rankcall_snapshot_client_destroy(rankcall_snapshot_client *client, rankcall_error *error) {
    return rc_service_destroy(client, RC_SNAPSHOT_CLIENT, error);
}

rankcall_code rankcall_snapshot_client_cancel(rankcall_snapshot_client *client, rankcall_error *error) {
    return rc_service_cancel(client, RC_SNAPSHOT_CLIENT, error);
}

rankcall_code rankcall_snapshot_client_status_json(rankcall_snapshot_client *client, int64_t timeout_ms,
                                                   char *buffer, size_t capacity, size_t *needed,
                                                   rankcall_error *error) {
    return status_json(client, RC_SNAPSHOT_CLIENT, timeout_ms, buffer, capacity, needed, error);
}

rankcall_code rankcall_snapshot_client_newest(rankcall_snapshot_client *client, int64_t timeout_ms,
                                              rankcall_snapshot_generation **generation,
                                              rankcall_error *error) {
    return hold(client, RC_SNAPSHOT_CLIENT, RC_NEWEST, timeout_ms, generation, error);
}

rankcall_code rankcall_snapshot_client_stop(rankcall_snapshot_client *client, int64_t timeout_ms,
                                            rankcall_error *error) {
    RC_USE_SERVICE(client, RC_SNAPSHOT_CLIENT, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_client_stop(service->object, &wait, error));
}
