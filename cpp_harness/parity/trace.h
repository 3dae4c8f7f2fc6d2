// What the player saw, step by step.
#ifndef RANKCALL_HARNESS_PARITY_TRACE_H
#define RANKCALL_HARNESS_PARITY_TRACE_H

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace parity {

struct SendTrace {
    int16_t type = 0;
    int32_t body = 0;
    std::vector<int32_t> ranks;
    std::vector<std::array<int32_t, 2>> contexts; // rank, sn
    std::vector<std::optional<int32_t>> events;   // Absent until the event has run.
};

struct StepTrace {
    std::optional<int32_t> result;
    std::optional<std::string> failure; // "throw" or "hang", in place of the result.
    std::optional<int64_t> seconds;
    std::optional<std::vector<std::vector<int32_t>>> callerRanks;
    std::optional<std::string> report;
    int32_t openHooks = 0;
    std::vector<SendTrace> sends;
    std::vector<std::array<int32_t, 6>> hooks; // id, type, length, status, sn, rank
    std::vector<std::vector<int32_t>> marked;
    std::vector<int32_t> nested;
    std::optional<std::vector<int32_t>> sentTypes;
    std::optional<std::vector<int32_t>> replyTypes;
};

// Any thread may write to the current step.
class Trace {
public:
    void BeginStep();

    // `change` runs under the trace's lock, so it must not call the engine.
    template <typename Change>
    auto Record(Change change) {
        const std::lock_guard<std::mutex> lock(mutex_);
        return change(steps_.back());
    }

    // A JSON array with one step per line.
    std::string Json() const;

private:
    mutable std::mutex mutex_;
    std::vector<StepTrace> steps_;
};

} // namespace parity

#endif
