/* The library's controller, through the C ABI, with a report of each action. */
#include <stdlib.h>

#include "controller_bench.h"
#include "rankcall.h"

static rankcall_controller *controller;
static rankcall_error error;

static void check(rankcall_code code) {
    require(code == RANKCALL_OK, error.message);
}

int controller_listen(int ranks) {
    rankcall_controller_config config;
    RANKCALL_INIT(&config);
    config.listen = "127.0.0.1:0";
    config.world_size = ranks;
    config.heartbeat_timeout_ms = 120000; /* The benchmark's workers do not beat. */
    char address[64];
    check(rankcall_controller_create(&config, &controller, &error));
    check(rankcall_controller_address(controller, address, sizeof address, NULL, &error));
    return atoi(strchr(address, ':') + 1);
}

void controller_await_world(void) {
    check(rankcall_controller_wait_for_world(controller, -1, NULL, 0, NULL, &error));
}

void controller_act(void) {
    rankcall_mindio_request clean = {.struct_size = sizeof clean, .op = RANKCALL_OP_DEVICE_CLEAN};
    rankcall_call_group everyone = {.struct_size = sizeof everyone, .mindio = &clean, .everyone = 1};
    rankcall_call call = {.struct_size = sizeof call, .groups = &everyone, .group_count = 1};
    rankcall_report *report;
    check(rankcall_controller_call(controller, &call, &report, &error));
    check(rankcall_report_destroy(report, &error));
}
