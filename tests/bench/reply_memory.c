/* The C controller of reply_memory.py. Its arguments are "read" or "take", the ranks, and the actions. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rankcall.h>

#define OR_DIE(call)                                                                                         \
    do {                                                                                                     \
        rankcall_error error;                                                                                \
        if ((call) != RANKCALL_OK) {                                                                         \
            fprintf(stderr, "%s\n", error.message);                                                          \
            exit(1);                                                                                         \
        }                                                                                                    \
    } while (0)

/* Copies one reply after another into the same buffer, and returns how many bytes they had. */
static size_t read_each(const rankcall_report *report, int32_t world) {
    size_t size = 0, total = 0;
    (void)rankcall_report_rank_data(report, 0, NULL, 0, &size, NULL);
    void *buffer = malloc(size);
    for (int32_t index = 0; index < world; index++) {
        OR_DIE(rankcall_report_rank_data(report, (size_t)index, buffer, size, &size, &error));
        total += size;
    }
    free(buffer);
    return total;
}

/* Moves all replies into one buffer, and returns how many bytes they had. */
static size_t take_all(rankcall_report *report) {
    size_t total = 0;
    (void)rankcall_report_take_data(report, 0, SIZE_MAX, NULL, 0, &total, NULL);
    void *buffer = malloc(total);
    OR_DIE(rankcall_report_take_data(report, 0, SIZE_MAX, buffer, total, &total, &error));
    free(buffer);
    return total;
}

/* Prints a line, and waits until the other end has looked at this process's memory. */
static void pause_after(const char *line) {
    puts(line);
    fflush(stdout);
    (void)getchar();
}

int main(int count, char **arguments) {
    if (count != 4) {
        return 2;
    }
    rankcall_controller_config config = {.struct_size = sizeof config,
                                         .listen = "127.0.0.1:0",
                                         .world_size = atoi(arguments[2]),
                                         .heartbeat_timeout_ms = 600000};
    rankcall_controller *controller;
    char line[64];
    OR_DIE(rankcall_controller_create(&config, &controller, &error));
    OR_DIE(rankcall_controller_address(controller, line, sizeof line, NULL, &error));
    pause_after(line);
    OR_DIE(rankcall_controller_wait_for_world(controller, 60000, NULL, 0, NULL, &error));
    pause_after("joined");

    rankcall_call_group everyone = {.struct_size = sizeof everyone, .everyone = 1};
    rankcall_call call = {.struct_size = sizeof call, .name = "state", .groups = &everyone, .group_count = 1};
    size_t total = 0;
    for (int left = atoi(arguments[3]); left > 0; left--) {
        rankcall_report *report;
        OR_DIE(rankcall_controller_call(controller, &call, &report, &error));
        total += strcmp(arguments[1], "take") == 0 ? take_all(report) : read_each(report, config.world_size);
        OR_DIE(rankcall_report_destroy(report, &error));
    }
    snprintf(line, sizeof line, "%zu", total);
    pause_after(line);
    OR_DIE(rankcall_controller_destroy(controller, &error));
    return 0;
}
