// Thin C++ wrappers of the C ABI, so that each test shows only what it is about.
#ifndef RANKCALL_HARNESS_TESTS_ABI_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_ABI_FIXTURE_H

#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "../../capi/struct_sizes.h"
#include "check.h"
#include "rankcall.h"
#include "waiting.h"

// Both declare `error`, for the call to pass as its last argument.
#define CHECK_OK(...)                                                                                        \
    abi_test::CheckOk([&](rankcall_error *error) { return __VA_ARGS__; }, __FILE__, __LINE__)

// The call must give RANKCALL_ERR_<code> with or without an error to fill, and the message must name `cause`.
#define CHECK_REFUSED(code, cause, ...)                                                                      \
    abi_test::CheckRefused([&](rankcall_error *error) { return __VA_ARGS__; }, RANKCALL_ERR_##code, cause,   \
                           __FILE__, __LINE__)

// The largest aligned size that is below that of a struct's first version.
#define TOO_SHORT(type) (RC_FIRST_SIZE_##type - sizeof(size_t))

namespace abi_test {

using Call = std::function<rankcall_code(rankcall_error *)>;
void CheckOk(const Call &call, const char *file, int line);
void CheckRefused(const Call &call, rankcall_code code, const std::string &cause, const char *file, int line);

using Ranks = std::vector<int32_t>;

// In MindIO's protocol. The op's limit is 180 s, which no test waits out.
constexpr uint32_t kOp = 3;
constexpr int32_t kRequest = 13;
constexpr int32_t kReply = 14;
constexpr uint16_t kSn = 7;

constexpr int32_t kPolicies[] = {RANKCALL_POLICY_MINDIO, RANKCALL_POLICY_ISOLATE, RANKCALL_POLICY_FAIL_FAST};

struct ReplyBody {
    int32_t status;
    uint16_t sn;
    int32_t rank;
};

template <typename Struct>
Struct Blank() {
    Struct value;
    RANKCALL_INIT(&value);
    return value;
}

inline Ranks FirstRanks(int32_t count) {
    Ranks ranks(count);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
}

// An action of one group.
struct Action : rankcall_action {
    explicit Action(Ranks targets, uint16_t serial = kSn);
    Action(const Action &) = delete;

    Ranks ranks;
    rankcall_group group = Blank<rankcall_group>();
};

class Report {
public:
    explicit Report(rankcall_report *handle);

    rankcall_report *Handle() const { return handle_.get(); }
    rankcall_summary Summary() const;
    rankcall_rank_report Rank(size_t index) const;
    std::string Data(size_t index) const;
    std::string ErrorText(size_t index) const;
    std::string Id() const;
    std::string Text() const;
    std::string Json() const;

private:
    std::shared_ptr<rankcall_report> handle_;
};

// Of an action that ran.
struct Outcome {
    rankcall_code code;
    std::string message;
    Report report;
};

// An engine whose send function and hooks are its members. By default every rank answers OK at once.
class Engine {
public:
    static constexpr int32_t kNotInitialised = 0;

    explicit Engine(int32_t world, const rankcall_engine_config *config = nullptr);
    Engine(const Engine &) = delete;
    ~Engine() { rankcall_engine_destroy(handle_, nullptr); }

    operator rankcall_engine *() const { return handle_; }

    rankcall_code Initialize(int32_t world, rankcall_error *error);
    rankcall_code Callback(int32_t rank, uint16_t sn = kSn, rankcall_error *error = nullptr) const;
    rankcall_code Reply(int32_t rank, int32_t status = 0, uint16_t sn = kSn,
                        rankcall_error *error = nullptr) const;
    Outcome Process(const rankcall_action &action) const;
    Report Peek() const;

    // Every message leaves, and rank r answers with statuses[r]: not at all if that is kNoAnswer or missing.
    static constexpr int32_t kNoAnswer = -1;
    void AnswerWith(std::vector<int32_t> statuses);

    // Runs the action on another thread, and returns once every message has left. No rank answers.
    std::future<Outcome> StartUnanswered(const rankcall_action &action);

    // Registers `hook` as the reply hook of kReply.
    void OnReply(std::function<void(const rankcall_message &)> hook);

    std::function<int32_t(const rankcall_offer &)> send;
    std::function<void()> onStatus;
    std::atomic<int> offers{0};
    std::vector<Ranks> blamed; // One entry per call of the status hook.

private:
    rankcall_engine *handle_ = nullptr;
    std::function<void(const rankcall_message &)> onReply_;
};

// For tests that must pass some function, which is then never to be called.
int32_t NeverSend(void *, const rankcall_offer *);
void NeverHook(void *, const rankcall_message *);
void NeverParse(void *, const rankcall_message *, rankcall_reply *);
void NeverBlame(void *, const int32_t *, size_t);

} // namespace abi_test

#endif
