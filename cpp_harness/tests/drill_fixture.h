// A job of four ranks on the stand-in host, for drills. All ranks but one answer at once. That one, the
// subject, does what real processors were seen to do, and its callback runs until the test lets it return.
#ifndef RANKCALL_HARNESS_TESTS_DRILL_FIXTURE_H
#define RANKCALL_HARNESS_TESTS_DRILL_FIXTURE_H

#include <optional>
#include <string>

#include "../support/linked_controller.h"
#include "check.h"
#include "rankcall/mindio.hpp"
#include "waiting.h"

namespace drill {

using namespace ock::ttp;
using namespace std::chrono_literals;
using Ranks = std::vector<int32_t>;

constexpr int32_t kWorld = 4;
constexpr int32_t kSubject = 1;
constexpr bool kTls = true, kPlain = false;

// The engine's graces, which its own tests measure on fake time. Here they only tell one verdict from
// another.
constexpr auto kExitGrace = 1500ms;
constexpr auto kReconnectGrace = 9s;

class Job {
public:
    harness::LinkedController controller;
    // A frozen process reads nothing, as when it is dumping core.
    bool subjectIsFrozen = false;

    explicit Job(bool tls) : tls_(tls) {
        controller.onMessage = [this](int32_t rank, uint16_t sn) { Receive(rank, sn); };
        CHECK_EQ(controller.Start(kWorld, tls), TTP_OK);
        controller.engine->RankStatusRegister([this](const Ranks &ranks) {
            blamed_ = ranks;
            return TTP_OK;
        });
        for (int32_t rank = 0; rank < kWorld; rank++) {
            links_[rank] = controller.Connect(rank);
            controller.Register(rank);
        }
    }

    // Starts an action, and returns when the subject's link has taken the message.
    void Begin(ActionOp op, const Ranks &ranks = {0, 1, 2, 3}) {
        const int before = messages_;
        op_ = op;
        runs_ = 0;
        blamed_.clear();
        result_ = InBackground([this, op, ranks, sn = ++sn_] {
            std::vector<ActionInfo> groups = {{TTP_MSG_OP_DEVICE_STOP, AccDataBuffer::Create(1), ranks}};
            return controller.engine->Process(op, groups, true, sn);
        });
        WaitUntil([&] { return messages_ > before; });
    }

    bool EndsWithin(std::chrono::milliseconds time) const {
        return result_.wait_for(time) == std::future_status::ready;
    }

    // Waits for the action, and checks its report and the ranks that the controller was told to give up.
    void ExpectEnd(const std::string &report, const Ranks &blamed = {}) {
        CHECK_EQ(Await(result_), blamed.empty() ? TTP_OK : TTP_ERROR);
        CHECK_EQ(rankcall::mindio::Report(controller.engine.Get()), report);
        CHECK_EQ(blamed_, blamed);
    }

    // How often the subject's callback has begun in this action, and how many messages its links have taken.
    int Runs() const { return runs_; }
    int Messages() const { return messages_; }

    void Heartbeat() {
        std::this_thread::sleep_for(30ms); // The kernel tells times apart only by its tick.
        const Guard lock(controller.Lock());
        links_[kSubject]->WriteToController();
    }

    void Kill(int32_t rank = kSubject) { EndLink(rank, &harness::LoopbackLink::Close); }

    // These end a live subject's link. A processor that is not inside a callback dials again at once, and it
    // runs `pause` on a thread of its own.
    void Reset() { Interrupt(&harness::LoopbackLink::Reset); }
    void CloseAtAProxy() { Interrupt(&harness::LoopbackLink::Close); }

    void Redial() {
        const Guard lock(controller.Lock());
        links_[kSubject] = controller.Connect(kSubject);
    }

    // A new process has none of the subject's state, and so fails every action.
    void Restart() {
        const Guard lock(controller.Lock());
        restarted_ = true;
        Redial();
        controller.Register(kSubject);
    }

    // With TLS, a failed write dials again and is repeated. Without, the reply is lost and the reader dials.
    void FinishCallback() {
        const Guard lock(controller.Lock());
        const bool linked = links_[kSubject]->Established();
        answered_ = std::exchange(running_, std::nullopt);
        if (!linked) {
            Redial();
        }
        if (linked || tls_) {
            controller.Reply(kSubject, *answered_);
        }
    }

    void TimeOutInPrelock() {
        const Guard lock(controller.Lock());
        controller.ReplyToPrelock(kSubject, *std::exchange(running_, std::nullopt), TTP_TIMEOUT);
    }

private:
    using Guard = std::lock_guard<std::recursive_mutex>;

    void Receive(int32_t rank, uint16_t sn) {
        if (rank != kSubject) {
            links_[rank]->ReadAtRank();
            controller.Reply(rank, sn);
            return;
        }
        if (!subjectIsFrozen && (!running_ || op_ == ACTION_OP_PAUSE)) {
            links_[rank]->ReadAtRank();
            if (restarted_ || answered_ == sn) {
                controller.Reply(rank, sn, restarted_ ? TTP_ERROR : TTP_OK);
            } else {
                running_ = sn;
                runs_++;
            }
        }
        messages_++;
    }

    void EndLink(int32_t rank, void (harness::LoopbackLink::*end)()) {
        const Guard lock(controller.Lock());
        (links_[rank].Get()->*end)();
        if (tls_) {
            links_[rank]->WriteAlert();
        }
        controller.server->HandleLinkBroken(links_[rank].Get());
    }

    void Interrupt(void (harness::LoopbackLink::*end)()) {
        const Guard lock(controller.Lock());
        EndLink(kSubject, end);
        if (op_ == ACTION_OP_PAUSE) {
            Redial();
        }
    }

    const bool tls_;
    harness::LoopbackLinkPtr links_[kWorld];
    ActionOp op_ = ACTION_OP_BUTT;
    uint16_t sn_ = 0;
    Ranks blamed_;

    // The subject. The controller's lock guards what is not atomic.
    std::optional<uint16_t> running_, answered_;
    bool restarted_ = false;
    std::atomic<int> runs_{0}, messages_{0};

    std::future<TResult> result_;
};

} // namespace drill

#endif
