// The scripted send function, and the events that it runs at once or later.
#include "player.h"

#include <algorithm>

using namespace ock::ttp;

namespace parity {
namespace {

SendTrace DescribeSend(int16_t type, const AccDataBufferPtr &body, const std::vector<int32_t> &ranks,
                       const std::vector<AccDataBufferPtr> &contexts) {
    SendTrace send;
    send.type = type;
    send.body = body != nullptr && body->DataLen() > 0 ? body->DataPtr()[0] : -1;
    send.ranks = ranks;
    for (const AccDataBufferPtr &context : contexts) {
        const CallbackCtx decoded = DecodeContext(context);
        send.contexts.push_back({decoded.rank, decoded.sn});
    }
    return send;
}

} // namespace

TResult Player::Send(int16_t type, const AccDataBufferPtr &body, std::vector<int32_t> &ranks,
                     const std::vector<AccDataBufferPtr> &contexts) {
    const Action &action = *action_;
    const bool controller = !scenario_.plainSender;
    const size_t send = trace_.Record([&](StepTrace &now) {
        now.sends.push_back(DescribeSend(type, body, ranks, contexts));
        return now.sends.size() - 1;
    });

    bool refused = false;
    size_t slots = 0;
    std::map<std::chrono::milliseconds, std::vector<ScheduledEvent>> eventsByDelay;
    for (size_t i = 0; i < ranks.size(); i++) {
        if (controller && ranks[i] == INVALID_RANK_ID) {
            continue;
        }
        const Attempt &attempt = NextAttempt(action.script, ranks[i]);
        if (attempt.refuse) {
            refused = true;
            if (controller) {
                continue;
            }
            break;
        }
        for (const Event &event : attempt.events) {
            const ScheduledEvent scheduled{
                &event, {type, ranks[i], action.sn, contexts.at(i)}, send, slots++};
            trace_.Record([&](StepTrace &now) { now.sends[send].events.emplace_back(); });
            if (event.delay) {
                eventsByDelay[*event.delay].push_back(scheduled);
            } else {
                Fire(scheduled);
            }
        }
        if (controller) {
            ranks[i] = INVALID_RANK_ID;
        }
    }
    for (auto &[delay, batch] : eventsByDelay) {
        FireLater(delay, std::move(batch));
    }
    return refused ? TTP_ERROR : TTP_OK;
}

const Attempt &Player::NextAttempt(const Script &script, int32_t rank) {
    const auto own = script.byRank.find(rank);
    const std::vector<Attempt> &attempts = own != script.byRank.end() ? own->second : script.others;
    const std::lock_guard<std::mutex> lock(mutex_);
    return attempts[std::min(offersByRank_[rank]++, attempts.size() - 1)];
}

void Player::Fire(const ScheduledEvent &scheduled) {
    int32_t value = 0;
    if (const auto *message = std::get_if<Message>(&scheduled.event->what)) {
        value = Deliver(*server_.Get(), *message, scheduled.outgoing);
    } else if (const auto *command = std::get_if<Command>(&scheduled.event->what)) {
        value = Execute(*command);
    } else {
        value = ProcessNested(std::get<Call>(scheduled.event->what));
    }
    trace_.Record([&](StepTrace &now) { now.sends[scheduled.send].events[scheduled.slot] = value; });
}

void Player::FireLater(std::chrono::milliseconds delay, std::vector<ScheduledEvent> batch) {
    // Counted from here, so that a thread that is slow to start does not fall behind a later one.
    const auto due = std::chrono::steady_clock::now() + delay;
    const std::lock_guard<std::mutex> lock(mutex_);
    delayed_.emplace_back([this, due, batch = std::move(batch)] {
        std::this_thread::sleep_until(due);
        for (const ScheduledEvent &scheduled : batch) {
            Fire(scheduled);
        }
    });
}

// A delayed event can start an action, and so further delayed events.
void Player::AwaitDelayedEvents() {
    std::unique_lock<std::mutex> lock(mutex_);
    while (!delayed_.empty()) {
        std::thread thread = std::move(delayed_.back());
        delayed_.pop_back();
        lock.unlock();
        thread.join();
        lock.lock();
    }
}

} // namespace parity
