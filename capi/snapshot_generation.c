/* A generation's public calls. snapshot_rank.c opens its handle. */
#include "_cgo_export.h"
#include "service.h"

#define USE_GENERATION(handle, error) RC_USE_SERVICE(handle, RC_SNAPSHOT_GENERATION, error)

rankcall_code rankcall_snapshot_generation_destroy(rankcall_snapshot_generation *generation,
                                                   rankcall_error *error) {
    return rc_service_destroy(generation, RC_SNAPSHOT_GENERATION, error);
}

rankcall_code rankcall_snapshot_generation_cancel(rankcall_snapshot_generation *generation,
                                                  rankcall_error *error) {
    return rc_service_cancel(generation, RC_SNAPSHOT_GENERATION, error);
}

rankcall_code rankcall_snapshot_generation_step(rankcall_snapshot_generation *generation, int64_t *step,
                                                rankcall_error *error) {
    USE_GENERATION(generation, error);
    RC_NEED(step, error);
    int32_t world_size;
    return RC_GO(error, rc_go_snapshot_generation_describe(service->object, step, &world_size, error));
}

rankcall_code rankcall_snapshot_generation_world_size(rankcall_snapshot_generation *generation,
                                                      int32_t *world_size, rankcall_error *error) {
    USE_GENERATION(generation, error);
    RC_NEED(world_size, error);
    int64_t step;
    return RC_GO(error, rc_go_snapshot_generation_describe(service->object, &step, world_size, error));
}

rankcall_code rankcall_snapshot_generation_wait(rankcall_snapshot_generation *generation, int64_t timeout_ms,
                                                rankcall_error *error) {
    USE_GENERATION(generation, error);
    return RC_AWAIT(service, work, timeout_ms, error,
                    rc_go_snapshot_generation_wait(service->object, &wait, error));
}

rankcall_code rankcall_snapshot_generation_pieces(rankcall_snapshot_generation *generation, int32_t rank,
                                                  int64_t timeout_ms,
                                                  const rankcall_snapshot_piece_info **pieces, size_t *count,
                                                  rankcall_error *error) {
    USE_GENERATION(generation, error);
    RC_NEED(pieces, error);
    RC_NEED(count, error);
    rankcall_snapshot_piece_info *first = NULL;
    *count = 0;
    rankcall_code code =
        RC_AWAIT(service, work, timeout_ms, error,
                 rc_go_snapshot_generation_pieces(service->object, &wait, rank, &first, count, error));
    *pieces = first;
    return code;
}

rankcall_code rankcall_snapshot_generation_read(rankcall_snapshot_generation *generation, int32_t rank,
                                                const char *name, void *buffer, size_t size,
                                                int64_t timeout_ms, rankcall_error *error) {
    USE_GENERATION(generation, error);
    RC_NEED(name, error);
    return RC_AWAIT(
        service, work, timeout_ms, error,
        rc_go_snapshot_generation_read(service->object, &wait, rank, (char *)name, buffer, size, error));
}
