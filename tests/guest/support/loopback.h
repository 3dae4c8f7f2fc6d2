// An engine whose ranks answer from within the send function, and threads that keep such engines busy.
#ifndef RANKCALL_GUEST_LOOPBACK_H
#define RANKCALL_GUEST_LOOPBACK_H

#include <atomic>
#include <functional>
#include <thread>
#include <vector>

#include "host.h"

namespace guest {

// MindIO's layout.
struct ReplyBody {
    int32_t status;
    uint16_t sn, padding;
    int32_t rank;
};

class LoopbackEngine {
public:
    explicit LoopbackEngine(int32_t worldSize);
    ~LoopbackEngine();
    LoopbackEngine(const LoopbackEngine &) = delete;

    // Runs one action on every rank.
    rankcall_code Act(rankcall_report **report = nullptr);

    // Runs an action that succeeds and formats its report, which keeps Go and its garbage collector busy.
    void ActAndFormatReport();

    // Answers the running action for one rank.
    rankcall_code Reply(int32_t rank);

    rankcall_engine *engine = nullptr;
    std::function<void()> onSend; // Runs first in the send function.
    bool answers = true;
    int32_t status = 0;
    int64_t limitMs = 0;

private:
    static int32_t Send(void *self, const rankcall_offer *offer);

    std::vector<int32_t> ranks_;
    std::atomic<uint16_t> sn_{0};
};

// Repeats `work` on a thread of its own for as long as it lives.
class Repeater {
public:
    // Returns once `work` has run.
    explicit Repeater(std::function<void()> work);
    ~Repeater();

    long Rounds() const { return rounds_; }

private:
    std::atomic<long> rounds_{0};
    std::atomic<bool> stopping_{false};
    std::thread thread_;
};

} // namespace guest

#endif
