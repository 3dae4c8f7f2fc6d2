/* Reports. The handle's object is the Go report itself. */
#include "engine_report.h"

#include "_cgo_export.h"
#include "core_buffer.h"
#include "core_handle.h"
#include "core_structs.h"

/* Declares `report`, the Go object of a handle, pinned until the scope ends; or returns the error. */
#define USE_REPORT(handle, error)                                                                            \
    RC_PIN(handle, RC_REPORT, error)                                                                         \
    rc_object report = (rc_object)rc_handle_object(handle)

const char *rankcall_rank_state_name(int32_t state) {
    static const char *const names[] = {"pending", "ok",      "failed",      "silent",
                                        "lost",    "refused", "undelivered", "not_sent"};
    return (size_t)state < sizeof names / sizeof *names ? names[state] : "unknown";
}

rankcall_code rc_report_open(rc_object object, rankcall_report **report, rankcall_error *error) {
    void *handle = NULL;
    rankcall_code code = rc_handle_open(RC_REPORT, (void *)object, &handle, error);
    if (code != RANKCALL_OK) {
        (void)RC_GO(NULL, rc_go_report_destroy(object, NULL));
    }
    *report = handle;
    return code;
}

rankcall_code rankcall_report_summary(const rankcall_report *handle, rankcall_summary *summary,
                                      rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_OUTPUT(rankcall_summary, summary, error);
    return RC_GO(error, rc_go_report_summary(report, summary, error));
}

rankcall_code rankcall_report_rank(const rankcall_report *handle, size_t index, rankcall_rank_report *rank,
                                   rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_OUTPUT(rankcall_rank_report, rank, error);
    return RC_GO(error, rc_go_report_rank(report, index, rank, error));
}

static rankcall_code copy_part(const rankcall_report *handle, int part, size_t index, void *buffer,
                               size_t capacity, size_t *needed, rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error, rc_go_report_part(report, part, index, &out, error));
}

rankcall_code rankcall_report_rank_data(const rankcall_report *report, size_t index, void *buffer,
                                        size_t capacity, size_t *needed, rankcall_error *error) {
    return copy_part(report, RC_RANK_DATA, index, buffer, capacity, needed, error);
}

rankcall_code rankcall_report_take_data(rankcall_report *handle, size_t index, size_t count, void *buffer,
                                        size_t capacity, size_t *needed, rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error,
                     rc_go_report_take_data(report, index, count, &out, error));
}

rankcall_code rankcall_report_rank_error(const rankcall_report *report, size_t index, char *buffer,
                                         size_t capacity, size_t *needed, rankcall_error *error) {
    return copy_part(report, RC_RANK_ERROR, index, buffer, capacity, needed, error);
}

rankcall_code rankcall_report_id(const rankcall_report *report, char *buffer, size_t capacity, size_t *needed,
                                 rankcall_error *error) {
    return copy_part(report, RC_REPORT_ID, 0, buffer, capacity, needed, error);
}

rankcall_code rankcall_report_text(const rankcall_report *report, char *buffer, size_t capacity,
                                   size_t *needed, rankcall_error *error) {
    return copy_part(report, RC_REPORT_TEXT, 0, buffer, capacity, needed, error);
}

rankcall_code rankcall_report_json(const rankcall_report *report, char *buffer, size_t capacity,
                                   size_t *needed, rankcall_error *error) {
    return copy_part(report, RC_REPORT_JSON, 0, buffer, capacity, needed, error);
}

rankcall_code rankcall_report_metadata_json(const rankcall_report *handle, char *buffer, size_t capacity,
                                            size_t *needed, rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_RETURN_FILLED(buffer, capacity, needed, error, rc_go_report_metadata_json(report, &out, error));
}

rankcall_code rankcall_report_destroy(rankcall_report *handle, rankcall_error *error) {
    USE_REPORT(handle, error);
    RC_TRY(rc_handle_close(pin, error));
    rc_handle_retire(pin);
    return RC_GO(error, rc_go_report_destroy(report, error));
}
