/* A controller and a worker in one process. In a job each rank has the worker's half, and one process the
 * controller's. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <rankcall.h>

#define OR_DIE(call)                                                                                         \
    do {                                                                                                     \
        rankcall_error error;                                                                                \
        if ((call) != RANKCALL_OK) {                                                                         \
            fprintf(stderr, "%s\n", error.message);                                                          \
            exit(1);                                                                                         \
        }                                                                                                    \
    } while (0)

static void *run_worker(void *address) {
    rankcall_worker_config config = {.struct_size = sizeof config, .connect = address, .rank = 0};
    rankcall_worker *worker;
    OR_DIE(rankcall_worker_create(&config, &worker, &error));
    OR_DIE(rankcall_worker_handle(worker, "checkpoint", &error));
    OR_DIE(rankcall_worker_start(worker, &error));

    rankcall_request request = {.struct_size = sizeof request};
    OR_DIE(rankcall_worker_next_request(worker, -1, &request, &error));
    printf("rank 0 saves %.*s\n", (int)request.payload_size, (const char *)request.payload);
    OR_DIE(rankcall_worker_reply(worker, request.id, 0, "saved", 5, &error));
    OR_DIE(rankcall_worker_destroy(worker, &error));
    return NULL;
}

int main(void) {
    rankcall_controller_config config = {
        .struct_size = sizeof config, .listen = "127.0.0.1:0", .world_size = 1};
    rankcall_controller *controller;
    char address[64], line[256];
    OR_DIE(rankcall_controller_create(&config, &controller, &error));
    OR_DIE(rankcall_controller_address(controller, address, sizeof address, NULL, &error));

    pthread_t rank;
    pthread_create(&rank, NULL, run_worker, address);
    OR_DIE(rankcall_controller_wait_for_world(controller, 60000, NULL, 0, NULL, &error));

    rankcall_call_group everyone = {
        .struct_size = sizeof everyone, .payload = "step-1200", .payload_size = 9, .everyone = 1};
    rankcall_call call = {
        .struct_size = sizeof call, .name = "checkpoint", .groups = &everyone, .group_count = 1};
    rankcall_report *report;
    OR_DIE(rankcall_controller_call(controller, &call, &report, &error));
    OR_DIE(rankcall_report_text(report, line, sizeof line, NULL, &error));
    puts(line);

    pthread_join(rank, NULL);
    OR_DIE(rankcall_report_destroy(report, &error));
    OR_DIE(rankcall_controller_destroy(controller, &error));
    return 0;
}
