#include "loopback.h"

#include <numeric>

#include "process.h"

namespace guest {

LoopbackEngine::LoopbackEngine(int32_t worldSize) : ranks_(worldSize) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    CHECK(api.engine_create(nullptr, &engine, nullptr) == RANKCALL_OK);
    CHECK(api.engine_initialize(engine, Send, this, worldSize, nullptr) == RANKCALL_OK);
}

LoopbackEngine::~LoopbackEngine() {
    CHECK(api.engine_destroy(engine, nullptr) == RANKCALL_OK);
}

rankcall_code LoopbackEngine::Act(rankcall_report **report) {
    rankcall_group group;
    RANKCALL_INIT(&group);
    group.ranks = ranks_.data();
    group.rank_count = ranks_.size();
    rankcall_action action;
    RANKCALL_INIT(&action);
    action.groups = &group;
    action.group_count = 1;
    action.limit_ms = limitMs;
    action.sn = ++sn_;
    return api.engine_process(engine, &action, report, nullptr);
}

void LoopbackEngine::ActAndFormatReport() {
    rankcall_report *report = nullptr;
    CHECK(Act(&report) == RANKCALL_OK);
    CHECK(api.report_json(report, nullptr, 0, nullptr, nullptr) == RANKCALL_ERR_BUFFER);
    CHECK(api.report_destroy(report, nullptr) == RANKCALL_OK);
}

rankcall_code LoopbackEngine::Reply(int32_t rank) {
    const ReplyBody body = {status, sn_, 0, rank};
    return api.engine_handle_reply(engine, 0, &body, sizeof body, nullptr, nullptr);
}

int32_t LoopbackEngine::Send(void *self, const rankcall_offer *offer) {
    LoopbackEngine &loopback = *static_cast<LoopbackEngine *>(self);
    if (loopback.onSend) {
        loopback.onSend();
    }
    for (size_t i = 0; i < offer->count; i++) {
        api.engine_handle_callback(loopback.engine, RANKCALL_SENT, &offer->contexts[i],
                                   sizeof(rankcall_context), nullptr);
        if (loopback.answers) {
            loopback.Reply(offer->ranks[i]);
        }
    }
    return 0;
}

Repeater::Repeater(std::function<void()> work)
    : thread_([this, work] {
          for (; !stopping_; rounds_++) {
              work();
          }
      }) {
    while (rounds_ == 0) {
        SleepMs(1);
    }
}

Repeater::~Repeater() {
    stopping_ = true;
    thread_.join();
}

} // namespace guest
