// Reports: what they say, live and final, and how they fill the caller's buffers.
#include "abi_fixture.h"

using namespace abi_test;

namespace {

using Fill = std::function<rankcall_code(char *buffer, size_t capacity, size_t *needed, rankcall_error *)>;

void CheckBufferRules(const Fill &fill, const std::string &content) {
    size_t needed = 0;
    CHECK_REFUSED(BUFFER, "too short", fill(nullptr, 0, &needed, error));
    CHECK_EQ(needed, content.size());

    const std::string untouched(content.size() + 1, '#');
    std::string buffer = untouched;
    needed = 0;
    CHECK_REFUSED(BUFFER, std::to_string(content.size()),
                  fill(buffer.data(), content.size() - 1, &needed, error));
    CHECK_EQ(needed, content.size());
    CHECK_EQ(buffer, untouched);

    needed = 0;
    CHECK_OK(fill(buffer.data(), content.size(), &needed, error));
    CHECK_EQ(needed, content.size());
    CHECK_EQ(buffer, content + '#');
}

// Rank 0 attaches "zero", rank 1 nothing, rank 2 "two" and rank 3 "three".
Report ReportWithData() {
    const Engine engine(4);
    const rankcall_parser attach = [](void *, const rankcall_message *message, rankcall_reply *reply) {
        static const std::string data[] = {"zero", "", "two", "three"};
        int32_t rank;
        memcpy(&rank, static_cast<const char *>(message->body) + 8, sizeof rank);
        *reply = {sizeof *reply, 0, rank, kSn, {}, data[rank].data(), data[rank].size(), nullptr, 0};
    };
    CHECK_OK(rankcall_engine_register_parser(engine, kReply, attach, nullptr, error));
    return engine.Process(Action({0, 1, 2, 3})).report;
}

std::string Take(const Report &report, size_t index, size_t count) {
    char buffer[64];
    size_t size = SIZE_MAX;
    CHECK_OK(rankcall_report_take_data(report.Handle(), index, count, buffer, sizeof buffer, &size, error));
    return std::string(buffer, size);
}

std::string MetadataJson(const Report &report) {
    char text[1024];
    CHECK_OK(rankcall_report_metadata_json(report.Handle(), text, sizeof text, nullptr, error));
    return text;
}

} // namespace

TEST(a_report_has_each_rank_once_in_the_order_listed) {
    Engine engine(8);
    engine.AnswerWith({0, 0, 3, Engine::kNoAnswer});
    CHECK_OK(rankcall_engine_declare_lost(engine, 7, error));
    Action action({2, 7, 0, 3, 1, 0});
    action.limit_ms = 10;
    const Report report = engine.Process(action).report;
    CHECK_EQ(report.Text(), "ok 0-1, failed 2 (status 3), silent 3, lost 7");

    const rankcall_summary summary = report.Summary();
    CHECK(summary.op == kOp && summary.sn == kSn);
    CHECK_EQ(summary.policy, RANKCALL_POLICY_ISOLATE);
    CHECK_EQ(summary.result, RANKCALL_RESULT_FAILED);
    CHECK_EQ(summary.rank_count, 5u);
    CHECK_EQ(Ranks(summary.counts, summary.counts + 16),
             Ranks{0, 2, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});

    Ranks ranks, statuses;
    std::vector<std::string> states;
    for (size_t index = 0; index < summary.rank_count; index++) {
        const rankcall_rank_report line = report.Rank(index);
        ranks.push_back(line.rank);
        statuses.push_back(line.status);
        states.push_back(rankcall_rank_state_name(line.state));
        CHECK(line.status < 0 ? line.reply_ns == -1
                              : line.reply_ns >= 0 && line.reply_ns <= summary.elapsed_ns);
    }
    CHECK_EQ(ranks, Ranks{2, 7, 0, 3, 1});
    CHECK_EQ(statuses, Ranks{3, -1, 0, -1, 0});
    CHECK_EQ(states, std::vector<std::string>{"failed", "lost", "ok", "silent", "ok"});
    CHECK_CONTAINS(report.Json(), R"("result":"failed")");
    CHECK_CONTAINS(report.Json(), R"({"rank":2,"state":"failed","status":3)");
}

TEST(another_thread_may_copy_the_report_of_a_running_action) {
    Engine engine(4);
    rankcall_report *none = nullptr;
    CHECK_REFUSED(STATE, "no action", rankcall_engine_report(engine, &none, error));

    const Action action({0, 1, 2});
    auto running = engine.StartUnanswered(action);
    const Report early = engine.Peek();
    CHECK_OK(engine.Reply(0, 0, kSn, error));
    CHECK_OK(engine.Reply(2, 4, kSn, error));
    const Report later = engine.Peek();
    CHECK_OK(engine.Reply(1, 0, kSn, error));
    const Report last = Await(running).report;
    CHECK_EQ(engine.Peek().Json(), last.Json());

    // Each is a copy, which outlives the engine.
    CHECK_OK(rankcall_engine_destroy(engine, error));
    CHECK_EQ(early.Text(), "pending 0-2");
    CHECK_EQ(later.Text(), "ok 0, failed 2 (status 4), pending 1");
    CHECK_EQ(later.Summary().result, RANKCALL_RESULT_RUNNING);
    CHECK_EQ(last.Text(), "ok 0-1, failed 2 (status 4)");
}

// An action's size follows from its sn, so a copy that mixed two actions would show.
TEST(live_reports_are_never_torn) {
    const Engine engine(64);
    const auto sizeOf = [](uint32_t sn) { return 1 + sn % 64; };
    engine.Process(Action(FirstRanks(sizeOf(0)), 0));
    std::atomic<int> copies{0};
    const Racers readers(2, [&](int) {
        const rankcall_summary summary = engine.Peek().Summary();
        const uint32_t ok = summary.counts[RANKCALL_RANK_OK];
        CHECK_EQ(summary.rank_count, sizeOf(summary.sn));
        CHECK_EQ(ok + summary.counts[RANKCALL_RANK_PENDING], summary.rank_count);
        CHECK(summary.result == RANKCALL_RESULT_RUNNING || ok == summary.rank_count);
        copies++;
    });
    for (int round = 1; round < 2000 || copies < 200; round++) {
        const Action action(FirstRanks(sizeOf(round)), static_cast<uint16_t>(round));
        CHECK_OK(rankcall_engine_process(engine, &action, nullptr, error));
    }
}

TEST(a_report_may_be_destroyed_while_it_is_read) {
    const Engine engine(100);
    for (int round = 0; round < 30; round++) {
        const Report report = engine.Process(Action(FirstRanks(100))).report;
        const Racers readers(2, [&](int) {
            char text[16] = "";
            const rankcall_code code =
                rankcall_report_text(report.Handle(), text, sizeof text, nullptr, nullptr);
            CHECK(code == RANKCALL_OK || code == RANKCALL_ERR_HANDLE);
            CHECK_EQ(std::string(text), code == RANKCALL_OK ? "ok 0-99" : "");
        });
        CHECK_OK(rankcall_report_destroy(report.Handle(), error));
    }
}

TEST(short_buffers_are_left_alone) {
    const Engine engine(1);
    const rankcall_parser attach = [](void *, const rankcall_message *, rankcall_reply *reply) {
        *reply = {sizeof *reply, 0, 0, kSn, {}, "data", 4, "text", 4};
    };
    CHECK_OK(rankcall_engine_register_parser(engine, kReply, attach, nullptr, error));
    const Report owned = engine.Process(Action({0})).report;
    const rankcall_report *report = owned.Handle();
    const std::string nul(1, '\0');
    CheckBufferRules([&](auto... rest) { return rankcall_report_text(report, rest...); }, "ok 0" + nul);
    CheckBufferRules([&](auto... rest) { return rankcall_report_json(report, rest...); }, owned.Json() + nul);
    CheckBufferRules([&](auto... rest) { return rankcall_report_rank_data(report, 0, rest...); }, "data");
    CheckBufferRules([&](auto... rest) { return rankcall_report_rank_error(report, 0, rest...); },
                     "text" + nul);
}

TEST(the_metadata_has_sizes_in_place_of_data) {
    const Report report = ReportWithData();
    const std::string metadata = MetadataJson(report);
    CHECK_CONTAINS(metadata, R"("data_size":4},{"rank":1,)");
    CHECK_EQ(metadata.find(R"("data":)"), std::string::npos);
    CHECK_CONTAINS(report.Json(), R"("data":"emVybw=="},{"rank":1,)");
    CHECK_EQ(report.Json().find("data_size"), std::string::npos);
    CheckBufferRules([&](auto... rest) { return rankcall_report_metadata_json(report.Handle(), rest...); },
                     metadata + '\0');
}

TEST(taken_data_leaves_the_report) {
    const Report report = ReportWithData();
    CHECK_EQ(Take(report, 0, 0), "");
    CHECK_EQ(Take(report, 1, 2), "two");
    CHECK_EQ(Take(report, 2, 1), "");
    CHECK_EQ(Take(report, 4, 1), "");
    CHECK_REFUSED(ARGUMENT, "index",
                  rankcall_report_take_data(report.Handle(), 5, 0, nullptr, 0, nullptr, error));
    CheckBufferRules(
        [&](auto... rest) { return rankcall_report_take_data(report.Handle(), 0, SIZE_MAX, rest...); },
        "zerothree");
    CHECK_EQ(Take(report, 3, SIZE_MAX), "");
    CHECK_EQ(report.Text(), "ok 0-3");
}

TEST(json_that_was_sized_before_a_take_lacks_the_taken_data) {
    const Report report = ReportWithData();
    CHECK_REFUSED(BUFFER, "too short", rankcall_report_json(report.Handle(), nullptr, 0, nullptr, error));
    CHECK_EQ(Take(report, 0, SIZE_MAX), "zerotwothree");
    CHECK_EQ(report.Json().find("data"), std::string::npos);
}

TEST(racing_threads_take_each_byte_once) {
    for (int round = 0; round < 30; round++) {
        const Report report = ReportWithData();
        const auto takeAll = [&] { return Take(report, 0, SIZE_MAX); };
        auto other = InBackground(takeAll);
        const std::string mine = takeAll();
        CHECK_EQ(mine + Await(other), "zerotwothree");
    }
}

TEST(an_index_past_the_report_is_refused) {
    const Report owned = Engine(4).Process(Action({2, 3})).report;
    const rankcall_report *report = owned.Handle();
    auto rank = Blank<rankcall_rank_report>();
    char text[8];
    for (const size_t index : {size_t{2}, SIZE_MAX}) {
        CHECK_REFUSED(ARGUMENT, "index", rankcall_report_rank(report, index, &rank, error));
        CHECK_REFUSED(ARGUMENT, "index",
                      rankcall_report_rank_data(report, index, text, sizeof text, nullptr, error));
        CHECK_REFUSED(ARGUMENT, "index",
                      rankcall_report_rank_error(report, index, text, sizeof text, nullptr, error));
    }
}

TEST(a_long_error_message_is_cut_but_the_report_is_whole) {
    Engine engine(100000);
    engine.AnswerWith({});
    Ranks scattered;
    for (int32_t rank = 0; rank < 100000; rank += 50) {
        scattered.push_back(rank);
    }
    Action action(scattered);
    action.limit_ms = 1;
    const Outcome outcome = engine.Process(action);
    CHECK_CONTAINS(outcome.message, "silent 0,50,100");
    CHECK(outcome.message.size() < sizeof(rankcall_error::message));
    CHECK_CONTAINS(outcome.report.Text(), ",99900,99950");
}

TEST(codes_and_states_have_names) {
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_BUSY)), "busy");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_INTERNAL)), "internal");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_REFUSED)), "refused");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_SUPERSEDED)), "superseded");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_PEER)), "peer");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_PENDING)), "pending");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_FILE)), "file");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_NO_SNAPSHOT)), "no_snapshot");
    CHECK_EQ(std::string(rankcall_code_name(RANKCALL_ERR_KEEPER_STOPPED)), "keeper_stopped");
    CHECK_EQ(std::string(rankcall_rank_state_name(RANKCALL_RANK_NOT_SENT)), "not_sent");
    for (const int32_t unknown :
         {-1, RANKCALL_ERR_KEEPER_STOPPED + 1, 3400, 3405, 3407, INT32_MAX, INT32_MIN}) {
        CHECK_EQ(std::string(rankcall_code_name(unknown)), "unknown");
        CHECK_EQ(std::string(rankcall_rank_state_name(unknown)), "unknown");
    }
}
