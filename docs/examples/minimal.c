/* The smallest complete use of rankcall: one action on four ranks that live in this process.
 *
 *   cc -std=c99 minimal.c -lrankcall
 */
#include <stdio.h>

#include <rankcall.h>

enum { REQUEST = 9, REPLY = 10, OP_COLLECTION = 1 }; /* From the default protocol, MindIO's. */

/* The transport. A real one would write to sockets, and deliver both events later from its own threads. */
static int32_t send_to_ranks(void *engine, const rankcall_offer *offer) {
    for (size_t i = 0; i < offer->count; i++) {
        const rankcall_context *context = &offer->contexts[i];
        rankcall_engine_handle_callback(engine, RANKCALL_SENT, context, sizeof *context, NULL);

        struct {
            int32_t status;
            uint16_t sn;
            int32_t rank;
        } reply = {0, context->sn, context->rank};
        rankcall_engine_handle_reply(engine, REPLY, &reply, sizeof reply, NULL, NULL);
    }
    return 0;
}

int main(void) {
    const int32_t ranks[] = {0, 1, 2, 3};
    const rankcall_group group = {
        .struct_size = sizeof group, .type = REQUEST, .ranks = ranks, .rank_count = 4};
    const rankcall_action action = {
        .struct_size = sizeof action, .op = OP_COLLECTION, .sn = 1, .groups = &group, .group_count = 1};

    rankcall_engine *engine = NULL;
    rankcall_report *report = NULL;
    rankcall_error error;
    char text[256];
    const int failed = rankcall_engine_create(NULL, &engine, &error) ||
                       rankcall_engine_initialize(engine, send_to_ranks, engine, 4, &error) ||
                       rankcall_engine_process(engine, &action, &report, &error) ||
                       rankcall_report_text(report, text, sizeof text, NULL, &error);
    puts(failed ? error.message : text); /* ok 0-3 */

    rankcall_report_destroy(report, NULL);
    rankcall_engine_destroy(engine, NULL);
    return failed;
}
