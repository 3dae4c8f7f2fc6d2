#include "board.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NS_PER_SECOND INT64_C(1000000000)

enum { SMALL_WORLD = 256, YIELD_NS = 50000 };

rc_board *rc_board_new(int32_t world) {
    rc_board *board = calloc(1, sizeof *board + (size_t)world * sizeof(rc_cell));
    if (board != NULL) {
        board->world = world;
        board->cells = (rc_cell *)(board + 1);
    }
    return board;
}

void rc_boards_free(rc_board *board) {
    while (board != NULL) {
        rc_board *replaced = board->replaced;
        rc_notes_free(board->notes);
        free(board);
        board = replaced;
    }
}

rc_note *rc_note_new(const void *data, size_t data_size, const char *text, size_t text_size) {
    rc_note *note = malloc(sizeof *note + data_size + text_size);
    if (note == NULL) {
        return NULL;
    }
    *note = (rc_note){.data_size = data_size, .text_size = text_size};
    if (data_size > 0) {
        memcpy(note + 1, data, data_size);
    }
    if (text_size > 0) {
        memcpy((char *)(note + 1) + data_size, text, text_size);
    }
    return note;
}

void rc_notes_free(rc_note *list) {
    while (list != NULL) {
        rc_note *next = list->next;
        free(list);
        list = next;
    }
}

void rc_board_ring(rc_board *board) {
    __atomic_add_fetch(&board->signals.bell, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &board->signals.bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void rc_board_sleep(rc_board *board, uint32_t rings, int64_t until_ns) {
    /* Being put to sleep and woken costs more than a small action, so the first moments are spent yielding.
     */
    for (int64_t end_ns = board->world <= SMALL_WORLD ? rc_now_ns() + YIELD_NS : 0; rc_now_ns() < end_ns;
         sched_yield()) {
        if (__atomic_load_n(&board->signals.bell, __ATOMIC_SEQ_CST) != rings) {
            return;
        }
    }
    struct timespec until = {.tv_sec = until_ns / NS_PER_SECOND, .tv_nsec = until_ns % NS_PER_SECOND};
    syscall(SYS_futex, &board->signals.bell, FUTEX_WAIT_BITSET_PRIVATE, rings,
            until_ns == INT64_MAX ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
}
