/* A board in C memory, laid out as engine/action/statustable lays out its own. engine_events.h records events
 * on it.
 *
 * Go reads these structs too, so their shared fields are plain integers, used through the __atomic builtins.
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
    char apart[124];
    int32_t countdown;
    uint32_t bell; /* A futex. */
    char after[120];
} rc_signals;

/* statustable.Note. The data and then the text follow the struct. */
typedef struct rc_note {
    struct rc_note *next;
    uint64_t word;
    size_t data_size;
    size_t text_size;
    int32_t rank;
} rc_note;

typedef struct rc_board {
    int32_t world;
    rc_cell *cells;
    struct rc_board *replaced; /* An earlier board of the engine, which an event may still be using. */
    rc_signals signals;
    rc_note *notes; /* Newest first. Events push, and Go takes the whole list. */
} rc_board;

/* The two that allocate give NULL when they cannot. */
rc_board *rc_board_new(int32_t world);
void rc_boards_free(rc_board *board); /* With those that it replaced. */
rc_note *rc_note_new(const void *data, size_t data_size, const char *text, size_t text_size);
void rc_notes_free(rc_note *list);

/* The precise clock costs as much as all the rest of a reply, so large worlds make do with the kernel's tick.
 */
static inline int64_t rc_reply_time_ns(const rc_board *board) {
    return rc_read_clock(board->world <= 1024 ? CLOCK_MONOTONIC : CLOCK_MONOTONIC_COARSE);
}

#pragma GCC visibility pop

#endif
