// A parity scenario, as read from its file and checked.
#ifndef RANKCALL_HARNESS_PARITY_SCENARIO_H
#define RANKCALL_HARNESS_PARITY_SCENARIO_H

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace parity {

struct Group {
    int16_t type = 0;
    std::vector<int32_t> ranks;
};

// The arguments of one call of Process.
struct Call {
    uint32_t op = 0;
    uint16_t sn = 0;
    bool wait = true;
    uint32_t retry = 0;
    std::vector<Group> groups;
};

// A callback or a reply. What is absent is taken from the message being sent.
struct Message {
    enum Kind { kCallback, kReply };
    static constexpr int32_t kNullBuffer = -1;

    Kind kind = kCallback;
    int32_t value = 0; // The callback's result or the reply's status.
    std::optional<int16_t> type{};
    std::optional<int32_t> rank{};
    std::optional<uint16_t> sn{};
    std::optional<int32_t> length{};
};

// A call of one of the functions in rankcall/mindio.hpp.
struct Command {
    enum Kind { kGone, kLost, kBack, kCancel };

    Kind kind = kCancel;
    int32_t rank = 0;
};

struct Event {
    std::variant<Message, Command, Call> what;
    std::optional<std::chrono::milliseconds> delay{}; // Absent: inside the send function.
};

// What the send function does on one offer of one rank.
struct Attempt {
    bool refuse = false;
    std::vector<Event> events;
};

// Every list of attempts has at least one; the last repeats.
struct Script {
    std::map<int32_t, std::vector<Attempt>> byRank;
    std::vector<Attempt> others;
};

// The script in which every rank is sent to at once and, if the action waits for it, answers OK.
Script HealthyScript(bool wait);

struct InitStep {
    int32_t world = 0;
    bool nullSend = false;
    bool listTypes = false;
};

struct ProcessStep {
    Call call;
    Script script;
    bool report = false;
};

struct HookStep {
    enum Kind { kStatus, kReply, kParser };

    Kind kind = kStatus;
    int16_t type = 0;
    bool null = false;
    int32_t result = 0;
    std::optional<Call> call;
    std::optional<std::map<int32_t, std::chrono::milliseconds>> sleepByRank;
    bool fillStatus = true;
    bool fillSn = true;
    bool fillRank = true;
    std::optional<int32_t> forcedStatus;
};

using Step = std::variant<InitStep, ProcessStep, HookStep, Message, Command>;

struct Scenario {
    std::optional<std::string> timeLimit; // TTP_NORMAL_ACTION_TIME_LIMIT
    std::optional<std::string> policy;    // RANKCALL_POLICY
    bool plainSender = false;
    std::chrono::duration<double> cap{300};
    std::vector<Step> steps;
};

// Throws std::runtime_error, naming the place in the file and what is wrong there.
Scenario ReadScenario(const std::string &path);

} // namespace parity

#endif
