// Runs one action, which asks for no reply, with an installed rankcall.
#include <iostream>

#include <rankcall.h>

static int32_t Send(void *engine, const rankcall_offer *offer) {
    for (size_t i = 0; i < offer->count; i++) {
        rankcall_engine_handle_callback(static_cast<rankcall_engine *>(engine), RANKCALL_SENT,
                                        &offer->contexts[i], sizeof(rankcall_context), nullptr);
    }
    return 0;
}

int main() {
    const int32_t ranks[] = {0, 1, 2};
    rankcall_group group;
    RANKCALL_INIT(&group);
    group.ranks = ranks;
    group.rank_count = 3;
    rankcall_action action;
    RANKCALL_INIT(&action);
    action.groups = &group;
    action.group_count = 1;
    action.no_reply = 1;

    rankcall_engine *engine = nullptr;
    rankcall_report *report = nullptr;
    rankcall_error error;
    char text[64];
    const bool failed = rankcall_engine_create(nullptr, &engine, &error) ||
                        rankcall_engine_initialize(engine, Send, engine, 3, &error) ||
                        rankcall_engine_process(engine, &action, &report, &error) ||
                        rankcall_report_text(report, text, sizeof text, nullptr, &error);
    std::cout << rankcall_version_string() << ": " << (failed ? error.message : text) << '\n';
    return failed;
}
