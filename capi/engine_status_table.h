/* The status table in C memory, with the layout of engine/action/statustable. engine_events.h records
 * events in it.
 *
 * Go reads these structs too, so their shared fields are plain integers, used through the __atomic
 * builtins.
 */
#ifndef RC_ENGINE_STATUS_TABLE_H
#define RC_ENGINE_STATUS_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core_futex.h"

#pragma GCC visibility push(hidden)

/* statustable.Cell */
typedef struct rc_cell {
    uint64_t word;
    int64_t replied_at_ns;
} rc_cell;

/* statustable.Signals */
typedef struct rc_signals {
    uint32_t watch;
    char padding_before[124];
    int32_t countdown;
    uint32_t futex;
    int64_t changes;
    char padding_after[112];
} rc_signals;

/* statustable.Attachment. The data and then the text follow the struct. */
typedef struct rc_attachment {
    struct rc_attachment *next;
    uint64_t word;
    size_t data_size;
    size_t text_size;
    int32_t rank;
} rc_attachment;

typedef struct rc_status_table {
    int32_t world;
    rc_cell *cells;
    /* An earlier table of the engine, which an event may still be using. */
    struct rc_status_table *replaced;
    rc_signals signals;
    rc_attachment *attachments; /* Newest first. Events push, and Go takes the whole list. */
} rc_status_table;

/* rc_table_new and rc_attachment_new return NULL if memory has run out. */
rc_status_table *rc_table_new(int32_t world);
void rc_table_free(rc_status_table *table); /* Also frees the tables that it replaced. */
rc_attachment *rc_attachment_new(const void *data, size_t data_size, const char *text, size_t text_size);
void rc_attachments_free(rc_attachment *list);

/* The time with which a reply is stamped. The precise clock costs as much as all the rest of a reply, so
 * large worlds use the kernel's tick instead. */
static inline int64_t rc_reply_time_ns(const rc_status_table *table) {
    return rc_read_clock(table->world <= 1024 ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE);
}

#pragma GCC visibility pop

#endif
