/* The C twin of engine/action/board: the same memory, and the same events on it.
 *
 * Go reads these structs too, so their shared fields are plain integers, used through the __atomic builtins.
 */
#ifndef RC_EVENTS_H
#define RC_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* board.Cell */
typedef struct rc_cell {
    uint64_t word;
    int64_t replied_at_ns;
} rc_cell;

/* board.Signals */
typedef struct rc_signals {
    uint32_t watch;
    char apart[124];
    int32_t countdown;
    uint32_t bell; /* A futex. */
    char after[120];
} rc_signals;

/* board.Note. The data and then the text follow the struct. */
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

/* board.Outcome */
typedef enum rc_outcome { RC_FIRST, RC_REPEAT, RC_NEGATIVE, RC_OUTSIDE, RC_STALE } rc_outcome;

/* Events, in events.c. Each is documented at its Go reference. */
rc_outcome rc_board_callback(rc_board *board, int32_t rank, uint16_t sn, int32_t result);
rc_outcome rc_board_reply(rc_board *board, int32_t rank, uint16_t sn, int32_t status, int64_t now_ns,
                          uint64_t *replied);
void rc_board_attach(rc_board *board, rc_note *note);
void rc_board_settle(rc_board *board, int32_t rank, uint64_t replied);
rc_outcome rc_board_declare_lost(rc_board *board, int32_t rank);
rc_outcome rc_board_declare_back(rc_board *board, int32_t rank);

/* Memory and sleep, in board.c. The two that allocate give NULL when they cannot. */
rc_board *rc_board_new(int32_t world);
void rc_boards_free(rc_board *board); /* With those that it replaced. */
rc_note *rc_note_new(const void *data, size_t data_size, const char *text, size_t text_size);
void rc_notes_free(rc_note *list);
void rc_board_ring(rc_board *board);
/* Sleeps until the bell has rung more than `rings` times, rc_now_ns reaches until_ns, or a signal comes. */
void rc_board_sleep(rc_board *board, uint32_t rings, int64_t until_ns);
int64_t rc_now_ns(void);

#pragma GCC visibility pop

#endif
