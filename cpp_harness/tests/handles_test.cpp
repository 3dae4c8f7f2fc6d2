// Every function that takes a handle refuses one that is NULL, made up, freed or of another kind.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "abi_fixture.h"

using namespace abi_test;

namespace {

// Makes every call that takes an engine, with other arguments that are good.
std::vector<Call> EngineCalls(const void *handle) {
    static const Action action({0});
    static const rankcall_context context = {0, kSn, 0};
    static const ReplyBody body = {0, kSn, 0};
    static rankcall_report *report;
    auto *engine = static_cast<rankcall_engine *>(const_cast<void *>(handle));
    return {
        [=](auto *error) { return rankcall_engine_initialize(engine, NeverSend, nullptr, 4, error); },
        [=](auto *error) {
            return rankcall_engine_register_reply_hook(engine, kReply, NeverHook, nullptr, error);
        },
        [=](auto *error) {
            return rankcall_engine_register_parser(engine, kReply, NeverParse, nullptr, error);
        },
        [=](auto *error) { return rankcall_engine_register_status_hook(engine, NeverBlame, nullptr, error); },
        [=](auto *error) { return rankcall_engine_process(engine, &action, &report, error); },
        [=](auto *error) { return rankcall_engine_cancel(engine, error); },
        [=](auto *error) { return rankcall_engine_report(engine, &report, error); },
        [=](auto *error) {
            return rankcall_engine_handle_callback(engine, 0, &context, sizeof context, error);
        },
        [=](auto *error) {
            return rankcall_engine_handle_reply(engine, kReply, &body, sizeof body, nullptr, error);
        },
        [=](auto *error) { return rankcall_engine_declare_lost(engine, 0, error); },
        [=](auto *error) { return rankcall_engine_declare_back(engine, 0, error); },
        [=](auto *error) { return rankcall_engine_link_down(engine, 0, 0, error); },
        [=](auto *error) { return rankcall_engine_link_up(engine, 0, error); },
        [=](auto *error) { return rankcall_engine_destroy(engine, error); },
    };
}

std::vector<Call> ReportCalls(const void *handle) {
    static auto summary = Blank<rankcall_summary>();
    static auto rank = Blank<rankcall_rank_report>();
    static char text[4096];
    auto *report = static_cast<rankcall_report *>(const_cast<void *>(handle));
    return {
        [=](auto *error) { return rankcall_report_summary(report, &summary, error); },
        [=](auto *error) { return rankcall_report_rank(report, 0, &rank, error); },
        [=](auto *error) { return rankcall_report_rank_data(report, 0, text, sizeof text, nullptr, error); },
        [=](auto *error) { return rankcall_report_rank_error(report, 0, text, sizeof text, nullptr, error); },
        [=](auto *error) { return rankcall_report_text(report, text, sizeof text, nullptr, error); },
        [=](auto *error) { return rankcall_report_json(report, text, sizeof text, nullptr, error); },
        [=](auto *error) { return rankcall_report_destroy(report, error); },
    };
}

void CheckAllRefused(const std::vector<Call> &calls, const char *cause) {
    for (const Call &call : calls) {
        CHECK_REFUSED(HANDLE, cause, call(error));
    }
}

} // namespace

TEST(null_handles_are_refused) {
    CheckAllRefused(EngineCalls(nullptr), "engine handle is NULL");
    CheckAllRefused(ReportCalls(nullptr), "report handle is NULL");
}

TEST(made_up_handles_are_refused) {
    const Engine engine(4);
    const Report report = engine.Process(Action({0})).report;
    const auto engineNumber = reinterpret_cast<uintptr_t>(static_cast<rankcall_engine *>(engine));
    const auto reportNumber = reinterpret_cast<uintptr_t>(report.Handle());

    std::vector<uintptr_t> numbers = {1, 0xdeadbeef, UINTPTR_MAX, reinterpret_cast<uintptr_t>(&engine)};
    for (int bit = 0; bit < 64; bit++) {
        numbers.push_back(engineNumber ^ uintptr_t{1} << bit);
        numbers.push_back(reportNumber ^ uintptr_t{1} << bit);
    }
    for (const uintptr_t number : numbers) {
        CheckAllRefused(EngineCalls(reinterpret_cast<void *>(number)), "engine handle");
        CheckAllRefused(ReportCalls(reinterpret_cast<void *>(number)), "report handle");
    }
}

TEST(freed_handles_stay_dead_when_new_ones_are_made) {
    const Engine freed(4);
    const Report freedReport = freed.Process(Action({0})).report;
    CHECK_OK(rankcall_report_destroy(freedReport.Handle(), error));
    CHECK_OK(rankcall_engine_destroy(freed, error));
    for (int heirs = 0; heirs < 10; heirs++) {
        const Engine heir(4);
        const Report report = heir.Process(Action({0})).report;
        CheckAllRefused(EngineCalls(freed), "destroyed");
        CheckAllRefused(ReportCalls(freedReport.Handle()), "destroyed");
        CHECK_EQ(report.Text(), "ok 0");
    }
}

TEST(handles_of_another_kind_are_refused) {
    const Engine engine(4);
    const Report report = engine.Process(Action({0})).report;
    CheckAllRefused(EngineCalls(report.Handle()), "engine handle");
    CheckAllRefused(ReportCalls(engine), "report handle");
    CHECK_EQ(report.Text(), engine.Peek().Text());
}

TEST(handles_run_out_at_the_stated_limit) {
    constexpr size_t kMaxHandles = 65536;
    const Engine engine(1);
    const Action action({0});
    CHECK_OK(rankcall_engine_process(engine, &action, nullptr, error));
    std::vector<Report> reports;
    while (reports.size() < kMaxHandles - 1) {
        reports.push_back(engine.Peek());
    }

    rankcall_engine *another = nullptr;
    rankcall_report *report = nullptr;
    CHECK_REFUSED(RESOURCE, "65536", rankcall_engine_create(nullptr, &another, error));
    CHECK_REFUSED(RESOURCE, "65536", rankcall_engine_report(engine, &report, error));
    report = reports[0].Handle();
    CHECK_OK(rankcall_engine_process(engine, &action, &report, error));
    CHECK(report == nullptr);

    reports.pop_back();
    CHECK_EQ(engine.Peek().Text(), "ok 0");
}

TEST(a_forked_child_is_refused_at_once) {
    const Engine engine(4);
    const Report report = engine.Process(Action({0})).report;
    rankcall_engine *another = nullptr;
    int32_t policy = 0;
    const std::vector<Call> others = {
        [&](auto *error) { return rankcall_engine_create(nullptr, &another, error); },
        [&](auto *error) { return rankcall_policy_parse("isolate", &policy, error); },
        [&](auto *error) { return rankcall_set_parallelism(2, error); },
    };

    const pid_t child = fork();
    if (child == 0) {
        alarm(kWaitLimit.count());
        for (const auto &calls : {EngineCalls(engine), ReportCalls(report.Handle()), others}) {
            for (const Call &call : calls) {
                CHECK_REFUSED(FORKED, "fork", call(error));
            }
        }
        std::_Exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
    CHECK_EQ(engine.Process(Action({1})).report.Text(), "ok 1");
}
