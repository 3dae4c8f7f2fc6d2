#include "engine_status_table.h"

#include <stdlib.h>
#include <string.h>

rc_status_table *rc_table_new(int32_t world) {
    rc_status_table *table = calloc(1, sizeof *table + (size_t)world * sizeof(rc_cell));
    if (table != NULL) {
        table->world = world;
        table->cells = (rc_cell *)(table + 1);
    }
    return table;
}

void rc_table_free(rc_status_table *table) {
    while (table != NULL) {
        rc_status_table *replaced = table->replaced;
        rc_attachments_free(table->attachments);
        free(table);
        table = replaced;
    }
}

rc_attachment *rc_attachment_new(const void *data, size_t data_size, const char *text, size_t text_size) {
    rc_attachment *attachment = malloc(sizeof *attachment + data_size + text_size);
    if (attachment == NULL) {
        return NULL;
    }
    *attachment = (rc_attachment){.data_size = data_size, .text_size = text_size};
    if (data_size > 0) {
        memcpy(attachment + 1, data, data_size);
    }
    if (text_size > 0) {
        memcpy((char *)(attachment + 1) + data_size, text, text_size);
    }
    return attachment;
}

void rc_attachments_free(rc_attachment *list) {
    while (list != NULL) {
        rc_attachment *next = list->next;
        free(list);
        list = next;
    }
}
