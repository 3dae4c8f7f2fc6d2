// Drives one engine through a scenario's steps and records what it does.
#ifndef RANKCALL_HARNESS_PARITY_PLAYER_H
#define RANKCALL_HARNESS_PARITY_PLAYER_H

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "scenario.h"
#include "trace.h"
#include "wire.h"

namespace parity {

class Player {
public:
    // Both arguments must outlive the player.
    Player(const Scenario &scenario, Trace &trace) : scenario_(scenario), trace_(trace) {}

    // Plays a step, and records it as the trace's last. Returns when its delayed events have run too.
    void Play(size_t index);

private:
    // An event of one call of the send function, and its place in the trace.
    struct ScheduledEvent {
        const Event *event;
        Outgoing outgoing;
        size_t send;
        size_t slot;
    };

    // A call of Process in progress.
    struct Action {
        const Script &script;
        uint16_t sn;
    };

    // The steps: player.cpp.
    void Run(const InitStep &step);
    void Run(const ProcessStep &step);
    void Run(const Message &step);
    void Run(const Command &step);
    int32_t Process(const Call &call, const Script &script, std::vector<ock::ttp::ActionInfo> &groups);
    int32_t ProcessNested(const Call &call);
    int32_t Execute(const Command &command);

    // The hooks: hooks.cpp.
    void Run(const HookStep &step);
    void RecordHook(int32_t id, const AccTcpRequestContext &request);
    void MakeCall(const HookStep &hook);
    ock::ttp::TResult OnStatus(const HookStep &hook, const std::vector<int32_t> &ranks);
    ock::ttp::TResult OnReply(const HookStep &hook, int32_t id, const AccTcpRequestContext &request);
    ock::ttp::TResult OnParse(const HookStep &hook, int32_t id, const AccTcpRequestContext &request,
                              ock::ttp::TTPReplyMsg &reply);

    // The send function: sender.cpp.
    ock::ttp::TResult Send(int16_t type, const AccDataBufferPtr &body, std::vector<int32_t> &ranks,
                           const std::vector<AccDataBufferPtr> &contexts);
    const Attempt &NextAttempt(const Script &script, int32_t rank);
    void Fire(const ScheduledEvent &scheduled);
    void FireLater(std::chrono::milliseconds delay, std::vector<ScheduledEvent> batch);
    void AwaitDelayedEvents();

    // The send function runs on the thread in Process, which is how it finds its action.
    static inline thread_local const Action *action_ = nullptr;

    const Scenario &scenario_;
    Trace &trace_;
    const Script healthyWaiting_ = HealthyScript(true);
    const Script healthyNotWaiting_ = HealthyScript(false);
    int32_t stepIndex_ = 0;
    std::atomic<int32_t> sleepyHooksRunning_{0};

    std::mutex mutex_; // Guards the next two. Never held while calling the engine.
    std::map<int32_t, size_t> offersByRank_;
    std::vector<std::thread> delayed_;

    ock::ttp::Ref<harness::MemoryServer> server_ = ock::ttp::MakeRef<harness::MemoryServer>();
    ock::ttp::ActionEnginePtr engine_ = ock::ttp::MakeRef<ock::ttp::ActionEngine>();
};

} // namespace parity

#endif
