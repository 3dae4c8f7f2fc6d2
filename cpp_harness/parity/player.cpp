// The steps of a scenario, apart from hooks.
#include "player.h"

#include <cmath>
#include <iterator>

#include "rankcall/mindio.hpp"

using namespace ock::ttp;

namespace parity {
namespace {

std::vector<ActionInfo> MakeGroups(const Call &call) {
    std::vector<ActionInfo> groups;
    for (const Group &group : call.groups) {
        const auto payload = static_cast<uint8_t>(groups.size());
        groups.push_back({group.type, AccDataBuffer::Create(&payload, sizeof payload), group.ranks});
    }
    return groups;
}

template <typename Handlers>
std::vector<int32_t> TypesHandled(const Handlers &handlers) {
    std::vector<int32_t> types;
    for (size_t type = 0; type < std::size(handlers); type++) {
        if (handlers[type]) {
            types.push_back(static_cast<int32_t>(type));
        }
    }
    return types;
}

} // namespace

void Player::Play(size_t index) {
    stepIndex_ = static_cast<int32_t>(index);
    offersByRank_.clear();
    try {
        std::visit([this](const auto &step) { Run(step); }, scenario_.steps[index]);
    } catch (...) {
        trace_.Record([](StepTrace &now) { now.failure = "throw"; });
    }
    AwaitDelayedEvents();
}

void Player::Run(const InitStep &step) {
    ActionMsgSend send;
    if (!step.nullSend) {
        send = [this](auto &&...arguments) { return Send(arguments...); };
    }
    const int32_t result = engine_->Initialize(server_.Get(), send, step.world);
    trace_.Record([&](StepTrace &now) {
        now.result = result;
        if (step.listTypes) {
            now.sentTypes = TypesHandled(server_->onSent);
            now.replyTypes = TypesHandled(server_->onRequest);
        }
    });
}

void Player::Run(const ProcessStep &step) {
    std::vector<ActionInfo> groups = MakeGroups(step.call);
    const auto start = std::chrono::steady_clock::now();
    std::optional<int32_t> result;
    try {
        result = Process(step.call, step.script, groups);
    } catch (...) {
        trace_.Record([](StepTrace &now) { now.failure = "throw"; });
    }
    const int32_t openHooks = sleepyHooksRunning_;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const auto report = step.report ? std::optional(rankcall::mindio::Report(engine_.Get())) : std::nullopt;

    trace_.Record([&](StepTrace &now) {
        now.result = result;
        now.openHooks = openHooks;
        now.seconds = std::llround(elapsed.count());
        now.report = report;
        now.callerRanks.emplace();
        for (const ActionInfo &group : groups) {
            now.callerRanks->push_back(group.targetRanks);
        }
    });
}

void Player::Run(const Message &step) {
    const int32_t result = Deliver(*server_.Get(), step, Outgoing());
    trace_.Record([&](StepTrace &now) { now.result = result; });
}

void Player::Run(const Command &step) {
    const int32_t result = Execute(step);
    trace_.Record([&](StepTrace &now) { now.result = result; });
}

int32_t Player::Process(const Call &call, const Script &script, std::vector<ActionInfo> &groups) {
    struct RestoreOuter {
        const Action *outer;
        ~RestoreOuter() { action_ = outer; }
    };
    const Action action{script, call.sn};
    const RestoreOuter restore{std::exchange(action_, &action)};
    return engine_->Process(static_cast<ActionOp>(call.op), groups, call.wait, call.sn, call.retry);
}

// Such a call should be refused. If it is not, its ranks are healthy and its sends show in the trace.
int32_t Player::ProcessNested(const Call &call) {
    std::vector<ActionInfo> groups = MakeGroups(call);
    return Process(call, call.wait ? healthyWaiting_ : healthyNotWaiting_, groups);
}

int32_t Player::Execute(const Command &command) {
    namespace mindio = rankcall::mindio;
    bool done = false;
    switch (command.kind) {
    case Command::kGone:
        done = mindio::LinkGone(engine_.Get(), command.rank);
        break;
    case Command::kLost:
        done = mindio::DeclareLost(engine_.Get(), command.rank);
        break;
    case Command::kBack:
        done = mindio::DeclareBack(engine_.Get(), command.rank);
        break;
    case Command::kCancel:
        done = mindio::Cancel(engine_.Get());
        break;
    }
    return done ? TTP_OK : TTP_ERROR;
}

} // namespace parity
