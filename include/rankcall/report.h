/* The report of an action: what became of each rank.
 *
 * A report is a copy, which outlives its engine. Only rankcall_report_take_data changes it.
 *
 * Functions that fill a buffer store the size that it needs in *needed (may be NULL), which for text
 * includes the NUL. If `capacity` is less, they give RANKCALL_ERR_BUFFER and leave the buffer alone; pass
 * NULL and 0 to learn the size.
 */
#ifndef RANKCALL_REPORT_H
#define RANKCALL_REPORT_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rankcall_report rankcall_report;

enum {
    RANKCALL_RESULT_RUNNING = 0,
    RANKCALL_RESULT_OK = 1,
    RANKCALL_RESULT_FAILED = 2,
    RANKCALL_RESULT_CANCELLED = 3
};

enum {
    RANKCALL_RANK_PENDING = 0,     /* Still had time to answer. Never to blame. */
    RANKCALL_RANK_OK = 1,          /* Replied with status 0; with no reply asked for, was sent to. */
    RANKCALL_RANK_FAILED = 2,      /* Replied with another status. */
    RANKCALL_RANK_SILENT = 3,      /* Was sent the message and did not answer within the limit. */
    RANKCALL_RANK_LOST = 4,        /* Was declared lost, or its link stayed down, before it answered. */
    RANKCALL_RANK_REFUSED = 5,     /* The send function would not take it. */
    RANKCALL_RANK_UNDELIVERED = 6, /* The send function took it, but its callback failed or never came. */
    RANKCALL_RANK_NOT_SENT = 7     /* The action ended before its turn. */
};

/* A state's name as static text, such as "not_sent"; "unknown" for any other number. */
const char *rankcall_rank_state_name(int32_t state);

typedef struct rankcall_summary {
    size_t struct_size;
    uint32_t op;
    uint32_t sn;
    int32_t policy; /* RANKCALL_POLICY_*, never DEFAULT. */
    int32_t result; /* RANKCALL_RESULT_* */
    int64_t limit_ms;
    int64_t elapsed_ns;
    size_t rank_count;   /* Distinct ranks that the action targeted. */
    uint32_t counts[16]; /* Ranks per state, indexed by RANKCALL_RANK_*. */
} rankcall_summary;

typedef struct rankcall_rank_report {
    size_t struct_size;
    int32_t rank;
    int32_t state;    /* RANKCALL_RANK_* */
    int32_t status;   /* Of its last reply, or -1 if it has none. */
    uint32_t sends;   /* How often the send function was asked to send to it. */
    int64_t reply_ns; /* From the start of the action to its reply, or -1 if it has none. */
    /* These are 1 or 0, and only for a call with an id. */
    int32_t recalled;  /* The reply is that of a run that an earlier call started. */
    int32_t restarted; /* Its process is younger than the id may be: an earlier one may have run it too. */
} rankcall_rank_report;

/* Fills *summary, whose struct_size must be set. */
rankcall_code rankcall_report_summary(const rankcall_report *report, rankcall_summary *summary,
                                      rankcall_error *error);

/* Fills *rank, whose struct_size must be set. `index` is below rank_count; the ranks stand in the order in
 * which the action first listed them. */
rankcall_code rankcall_report_rank(const rankcall_report *report, size_t index, rankcall_rank_report *rank,
                                   rankcall_error *error);

/* The bytes attached to the reply of the rank at `index`. None is a size of 0. */
rankcall_code rankcall_report_rank_data(const rankcall_report *report, size_t index, void *buffer,
                                        size_t capacity, size_t *needed, rankcall_error *error);

/* Moves the bytes of `count` ranks, from `index` on, into the buffer, end to end. A count that goes past the
 * last rank stops there, so 0 and SIZE_MAX take all. Afterwards those ranks have no bytes in this report, and
 * the library frees its memory as it goes, so large replies are not held twice. An error takes nothing. */
rankcall_code rankcall_report_take_data(rankcall_report *report, size_t index, size_t count, void *buffer,
                                        size_t capacity, size_t *needed, rankcall_error *error);

/* The error text attached to that reply. None is "". */
rankcall_code rankcall_report_rank_error(const rankcall_report *report, size_t index, char *buffer,
                                         size_t capacity, size_t *needed, rankcall_error *error);

/* The id of the controller's call. None is "". */
rankcall_code rankcall_report_id(const rankcall_report *report, char *buffer, size_t capacity, size_t *needed,
                                 rankcall_error *error);

/* One line, such as "ok 0-1021, failed 1022 (status 3), lost 1023". */
rankcall_code rankcall_report_text(const rankcall_report *report, char *buffer, size_t capacity,
                                   size_t *needed, rankcall_error *error);

/* The whole report as one JSON object, with the ranks' bytes in base64. Text that did not fit is kept for the
 * next call, so asking for the size first does not build it twice. */
rankcall_code rankcall_report_json(const rankcall_report *report, char *buffer, size_t capacity,
                                   size_t *needed, rankcall_error *error);

/* The same object, but each rank that has bytes has their number, "data_size", in place of "data". */
rankcall_code rankcall_report_metadata_json(const rankcall_report *report, char *buffer, size_t capacity,
                                            size_t *needed, rankcall_error *error);

/* Frees a report, once the calls that are reading it have returned. */
rankcall_code rankcall_report_destroy(rankcall_report *report, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
