#include "engine_status_table.h"

#include <stdlib.h>
#include <string.h>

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
