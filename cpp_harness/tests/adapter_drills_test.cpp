// The drills of docs/mindio.md: what the replacement class does, with no setting, when a link ends.
#include <cstdlib>

#include "drill_fixture.h"

using namespace drill;

namespace {

constexpr char kSubjectLost[] = "ok 0,2-3, lost 1";

void Kill(ActionOp op) {
    Job job(kPlain);
    job.Begin(op);
    job.Kill();
    CHECK(job.EndsWithin(kReconnectGrace - 1s));
    job.ExpectEnd(kSubjectLost, {kSubject});
}

// The callback outlasts every grace that a dead rank gets.
void Reset(ActionOp op, bool tls) {
    Job job(tls);
    job.Begin(op);
    if (!tls) {
        job.Heartbeat();
    }
    job.Reset();
    CHECK(!job.EndsWithin(kReconnectGrace + 1s));
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
    CHECK_EQ(job.Runs(), 1);
}

} // namespace

TEST(a_slow_rank_beside_a_dead_one_is_not_blamed) {
    Job job(kPlain);
    job.Kill(3);
    job.Begin(ACTION_OP_PRELOCK, {0, 1, 3});
    CHECK(!job.EndsWithin(11s));
    job.FinishCallback();
    job.ExpectEnd("ok 0-1, refused 3", {3});

    job.Begin(ACTION_OP_SAVECKPT, {0, 1});
    job.FinishCallback();
    job.ExpectEnd("ok 0-1");
}

// The controller would otherwise plan with it again, and save nothing when it timed out once more.
TEST(a_stuck_rank_beside_a_dead_one_is_given_up_too) {
    Job job(kPlain);
    job.Kill(3);
    job.Begin(ACTION_OP_PRELOCK, {0, 1, 3});
    job.TimeOutInPrelock();
    job.ExpectEnd("ok 0-1, refused 3", {3, kSubject});

    job.Begin(ACTION_OP_PRELOCK, {0, 1, 3});
    job.FinishCallback();
    job.ExpectEnd("ok 0-1, refused 3", {3});
}

TEST(the_mindio_policy_blames_that_slow_rank) {
    setenv("RANKCALL_POLICY", "mindio", 1);
    Job job(kPlain);
    job.Kill(3);
    job.Begin(ACTION_OP_PRELOCK, {0, 1, 3});
    job.ExpectEnd("ok 0, refused 3, pending 1", {1, 3});
}

TEST(kill_during_prelock) {
    Kill(ACTION_OP_PRELOCK);
}

TEST(reset_with_tls_during_prelock) {
    Reset(ACTION_OP_PRELOCK, kTls);
}

TEST(reset_without_tls_during_prelock) {
    Reset(ACTION_OP_PRELOCK, kPlain);
}

TEST(kill_during_pause) {
    Job job(kPlain);
    job.Begin(ACTION_OP_PAUSE);
    job.Kill();
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.ExpectEnd(kSubjectLost, {kSubject});
}

TEST(reset_with_tls_during_pause) {
    Reset(ACTION_OP_PAUSE, kTls);
}

TEST(reset_without_tls_during_pause) {
    Reset(ACTION_OP_PAUSE, kPlain);
}

TEST(kill_during_device_stop) {
    Kill(ACTION_OP_DEVICE_STOP);
}

TEST(reset_with_tls_during_device_stop) {
    Reset(ACTION_OP_DEVICE_STOP, kTls);
}

TEST(reset_without_tls_during_device_stop) {
    Reset(ACTION_OP_DEVICE_STOP, kPlain);
}

TEST(kill_during_repair) {
    Kill(ACTION_OP_REPAIR);
}

TEST(reset_with_tls_during_repair) {
    Reset(ACTION_OP_REPAIR, kTls);
}

TEST(reset_without_tls_during_repair) {
    Reset(ACTION_OP_REPAIR, kPlain);
}

TEST(reset_with_tls_during_saveckpt) {
    Reset(ACTION_OP_SAVECKPT, kTls);
}

TEST(reset_without_tls_during_saveckpt) {
    Reset(ACTION_OP_SAVECKPT, kPlain);
}

TEST(kill_during_saveckpt) {
    setenv("TTP_NORMAL_ACTION_TIME_LIMIT", "30", 1);
    Job job(kPlain);
    job.Begin(ACTION_OP_SAVECKPT);
    job.Kill();
    CHECK(!job.EndsWithin(kReconnectGrace + 1s));
    job.ExpectEnd(kSubjectLost, {kSubject});
}

TEST(kill_with_tls) {
    Job job(kTls);
    job.Begin(ACTION_OP_REPAIR);
    job.Kill();
    job.ExpectEnd(kSubjectLost, {kSubject});
}

TEST(kill_of_a_rank_that_had_not_read_the_message) {
    Job job(kPlain);
    job.subjectIsFrozen = true;
    job.Begin(ACTION_OP_REPAIR);
    job.Kill();
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.ExpectEnd(kSubjectLost, {kSubject});
}

TEST(a_proxy_closes_a_link_with_tls) {
    Job job(kTls);
    job.Begin(ACTION_OP_REPAIR);
    job.CloseAtAProxy();
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.Redial();
    CHECK(!job.EndsWithin(kReconnectGrace));
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
}

TEST(a_proxy_closes_a_link_during_saveckpt) {
    Job job(kPlain);
    job.Begin(ACTION_OP_SAVECKPT);
    job.CloseAtAProxy();
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
}

TEST(a_link_is_replaced_before_its_end_is_seen) {
    Job job(kPlain);
    job.subjectIsFrozen = true;
    job.Begin(ACTION_OP_REPAIR);
    {
        const std::lock_guard<std::recursive_mutex> lock(job.controller.Lock());
        job.subjectIsFrozen = false;
        job.Redial();
    }
    WaitUntil([&] { return job.Runs() == 1; });
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
}

// Its error reply would leave the rank unblamed, and the controller would go on planning with it.
TEST(a_restarted_rank_does_not_answer_for_the_dead_one) {
    Job job(kTls);
    job.Begin(ACTION_OP_PRELOCK);
    job.Kill();
    job.Restart();
    CHECK(job.EndsWithin(kReconnectGrace - 1s));
    job.ExpectEnd(kSubjectLost, {kSubject});
}

TEST(the_death_of_a_spare_process_costs_its_rank_nothing) {
    Job job(kPlain);
    job.Begin(ACTION_OP_DEVICE_STOP);
    job.controller.hotSwitch = true;
    const harness::LoopbackLinkPtr spare = job.controller.Connect(kSubject);
    job.controller.Register(kSubject);
    spare->Close();
    job.controller.server->HandleLinkBroken(spare.Get());
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
    CHECK_EQ(job.Messages(), 1);
}

TEST(a_host_that_calls_link_gone_still_saves) {
    Job job(kTls);
    job.controller.onLinkRemoved = [&](int32_t rank) {
        CHECK(rankcall::mindio::LinkGone(job.controller.engine.Get(), rank));
    };
    job.Begin(ACTION_OP_SAVECKPT);
    job.Reset();
    CHECK(!job.EndsWithin(2 * kExitGrace));
    job.FinishCallback();
    job.ExpectEnd("ok 0-3");
}

TEST(the_setting_shortens_the_grace_of_saveckpt_too) {
    setenv("RANKCALL_LINK_GRACE", " 0.2\r", 1);
    Job job(kTls);
    job.Begin(ACTION_OP_SAVECKPT);
    job.Reset();
    job.ExpectEnd(kSubjectLost, {kSubject});
}
