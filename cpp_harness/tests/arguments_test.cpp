// NULL pointers, malformed values and values past a limit are refused, with a message that names the cause.
#include "abi_fixture.h"

using namespace abi_test;

namespace {

// A refused action leaves no report, sends nothing and calls no hook.
void CheckActionRefused(const Engine &engine, const rankcall_action *action, const char *cause) {
    const int offers = engine.offers;
    int notAReport = 0;
    auto *report = reinterpret_cast<rankcall_report *>(&notAReport);
    CHECK_REFUSED(ARGUMENT, cause, rankcall_engine_process(engine, action, &report, error));
    CHECK(report == nullptr);
    CHECK_EQ(engine.offers.load(), offers);
    CHECK(engine.blamed.empty());
}

void CheckSpoiltAction(const char *cause, const std::function<void(Action &)> &spoil) {
    const Engine engine(4);
    Action action({0, 1});
    spoil(action);
    CheckActionRefused(engine, &action, cause);
    CHECK_EQ(engine.Process(Action({0, 1})).report.Text(), "ok 0-1");
}

struct OwnProtocol {
    OwnProtocol() {
        protocol.ops = &op;
        protocol.op_count = 1;
        config.protocol = &protocol;
    }

    rankcall_op op = {sizeof op, nullptr, 1};
    rankcall_protocol protocol = Blank<rankcall_protocol>();
    rankcall_engine_config config = Blank<rankcall_engine_config>();
};

void CheckSpoiltConfig(const char *cause, const std::function<void(OwnProtocol &)> &spoil) {
    OwnProtocol own;
    spoil(own);
    rankcall_engine *engine = nullptr;
    CHECK_REFUSED(ARGUMENT, cause, rankcall_engine_create(&own.config, &engine, error));
    CHECK(engine == nullptr);
}

} // namespace

TEST(null_pointers_are_named) {
    const Engine engine(4);
    int32_t policy = 0;
    CHECK_REFUSED(ARGUMENT, "text is NULL", rankcall_policy_parse(nullptr, &policy, error));
    CHECK_REFUSED(ARGUMENT, "policy is NULL", rankcall_policy_parse("mindio", nullptr, error));
    CHECK_REFUSED(ARGUMENT, "engine is NULL", rankcall_engine_create(nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "send is NULL", rankcall_engine_initialize(engine, nullptr, nullptr, 4, error));
    CHECK_REFUSED(ARGUMENT, "hook is NULL",
                  rankcall_engine_register_reply_hook(engine, kReply, nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "parser is NULL",
                  rankcall_engine_register_parser(engine, kReply, nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "hook is NULL",
                  rankcall_engine_register_status_hook(engine, nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "context is NULL", rankcall_engine_handle_callback(engine, 0, nullptr, 8, error));
    CHECK_REFUSED(ARGUMENT, "body is NULL",
                  rankcall_engine_handle_reply(engine, kReply, nullptr, 12, nullptr, error));
    CheckActionRefused(engine, nullptr, "action is NULL");

    const Report owned = engine.Process(Action({0})).report;
    const rankcall_report *report = owned.Handle();
    CHECK_REFUSED(ARGUMENT, "report is NULL", rankcall_engine_report(engine, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "summary is NULL", rankcall_report_summary(report, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "rank_report is NULL", rankcall_report_rank(report, 0, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL",
                  rankcall_report_rank_data(report, 0, nullptr, 99, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL",
                  rankcall_report_rank_error(report, 0, nullptr, 99, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL", rankcall_report_text(report, nullptr, 99, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "buffer is NULL", rankcall_report_json(report, nullptr, 99, nullptr, error));
}

TEST(empty_lists_may_be_null) {
    const Engine engine(4);
    Action action({});
    action.group.ranks = nullptr;
    CHECK_OK(rankcall_engine_process(engine, &action, nullptr, error));
    action.groups = nullptr;
    action.group_count = 0;
    CHECK_OK(rankcall_engine_process(engine, &action, nullptr, error));
    CHECK_EQ(engine.offers.load(), 0);
    CHECK_EQ(engine.Peek().Summary().rank_count, 0u);
}

TEST(a_world_outside_the_limits_changes_nothing) {
    const Engine engine(4);
    for (const int32_t world : {0, -1, INT32_MIN, RANKCALL_MAX_WORLD + 1, INT32_MAX}) {
        CHECK_REFUSED(ARGUMENT, "1048576",
                      rankcall_engine_initialize(engine, NeverSend, nullptr, world, error));
    }
    CHECK_EQ(engine.Process(Action({3})).report.Text(), "ok 3");
}

TEST(malformed_actions_are_refused) {
    CheckSpoiltAction("group is NULL", [](Action &action) { action.groups = nullptr; });
    CheckSpoiltAction("ranks is NULL", [](Action &action) { action.group.ranks = nullptr; });
    CheckSpoiltAction("body is NULL", [](Action &action) { action.group.body_size = 1; });
    CheckSpoiltAction("op 20", [](Action &action) { action.op = 20; });
    CheckSpoiltAction("op 4294967295", [](Action &action) { action.op = UINT32_MAX; });
    for (const int32_t rank : {4, -1, INT32_MAX}) {
        CheckSpoiltAction("outside the world", [=](Action &action) { action.ranks[1] = rank; });
    }
    for (const int32_t policy : {4, -1, 257}) {
        CheckSpoiltAction("policy", [=](Action &action) { action.policy = policy; });
    }
    for (const int64_t limit : {int64_t{-1}, int64_t{RANKCALL_MAX_LIMIT_MS + 1}, INT64_MAX, INT64_MIN}) {
        CheckSpoiltAction("limit", [=](Action &action) { action.limit_ms = limit; });
    }
}

TEST(actions_past_the_list_limit_are_refused_unread) {
    for (const size_t count : {size_t{RANKCALL_MAX_LISTED + 1}, SIZE_MAX}) {
        CheckSpoiltAction("4194304", [=](Action &action) { action.group_count = count; });
        CheckSpoiltAction("4194304", [=](Action &action) { action.group.rank_count = count; });
    }

    Action halves(Ranks(RANKCALL_MAX_LISTED / 2 + 1, 0));
    const rankcall_group groups[] = {halves.group, halves.group};
    halves.groups = groups;
    halves.group_count = 2;
    CheckActionRefused(Engine(4), &halves, "4194304");
}

TEST(malformed_configs_are_refused) {
    CheckSpoiltConfig("policy", [](OwnProtocol &own) { own.config.policy = 4; });
    CheckSpoiltConfig("log_level", [](OwnProtocol &own) { own.config.log_level = 3; });
    CheckSpoiltConfig("log_level", [](OwnProtocol &own) { own.config.log_level = -2; });
    CheckSpoiltConfig("op is NULL", [](OwnProtocol &own) { own.protocol.ops = nullptr; });
    CheckSpoiltConfig("silent status", [](OwnProtocol &own) { own.protocol.silent_status = -1; });
    for (const size_t count : {size_t{0}, size_t{RANKCALL_MAX_OPS + 1}, SIZE_MAX}) {
        CheckSpoiltConfig("65536 ops", [=](OwnProtocol &own) { own.protocol.op_count = count; });
    }
    for (const int32_t types : {-1, RANKCALL_MAX_MESSAGE_TYPES + 1}) {
        CheckSpoiltConfig("32768 message types",
                          [=](OwnProtocol &own) { own.protocol.message_types = types; });
    }
    for (const int64_t limit : {int64_t{0}, int64_t{-1}, int64_t{RANKCALL_MAX_LIMIT_MS + 1}, INT64_MAX}) {
        CheckSpoiltConfig("limit", [=](OwnProtocol &own) { own.op.limit_ms = limit; });
    }
}

TEST(values_at_the_limits_are_accepted) {
    OwnProtocol own;
    own.op.limit_ms = RANKCALL_MAX_LIMIT_MS;
    const std::vector<rankcall_op> ops(RANKCALL_MAX_OPS, own.op);
    own.protocol.ops = ops.data();
    own.protocol.op_count = ops.size();
    own.protocol.message_types = RANKCALL_MAX_MESSAGE_TYPES;
    const Engine engine(RANKCALL_MAX_WORLD, &own.config);
    CHECK_OK(rankcall_engine_register_reply_hook(engine, RANKCALL_MAX_MESSAGE_TYPES - 1, NeverHook, nullptr,
                                                 error));

    Action action({RANKCALL_MAX_WORLD - 1}, UINT16_MAX);
    action.op = RANKCALL_MAX_OPS - 1;
    action.retries = UINT32_MAX;
    const Report report = engine.Process(action).report;
    CHECK_EQ(report.Text(), "ok 1048575");
    CHECK_EQ(report.Summary().limit_ms, RANKCALL_MAX_LIMIT_MS);
}

TEST(message_types_outside_the_protocol_are_refused) {
    const Engine engine(4);
    const ReplyBody body = {0, kSn, 0};
    for (const int32_t type : {-1, 48, INT32_MAX, INT32_MIN}) {
        CHECK_REFUSED(ARGUMENT, "type",
                      rankcall_engine_register_reply_hook(engine, type, NeverHook, nullptr, error));
        CHECK_REFUSED(ARGUMENT, "type",
                      rankcall_engine_register_parser(engine, type, NeverParse, nullptr, error));
        CHECK_REFUSED(ARGUMENT, "type",
                      rankcall_engine_handle_reply(engine, type, &body, sizeof body, nullptr, error));
    }
}

TEST(rejected_events_change_nothing) {
    Engine engine(4);
    const Action action({0});
    auto running = engine.StartUnanswered(action);

    const rankcall_context contexts[2] = {{0, kSn, 0}};
    const ReplyBody bodies[2] = {{0, kSn, 0}};
    for (const size_t size : {0, 7, 9}) {
        CHECK_REFUSED(ARGUMENT, "8 bytes", rankcall_engine_handle_callback(engine, 1, contexts, size, error));
    }
    for (const size_t size : {0, 11, 13}) {
        CHECK_REFUSED(ARGUMENT, "12 bytes",
                      rankcall_engine_handle_reply(engine, kReply, bodies, size, nullptr, error));
    }
    CHECK_REFUSED(ARGUMENT, "negative", rankcall_engine_handle_callback(engine, -1, contexts, 8, error));
    CHECK_REFUSED(ARGUMENT, "negative", engine.Reply(0, -1, kSn, error));
    for (const int32_t rank : {-1, 4, INT32_MAX, INT32_MIN}) {
        CHECK_REFUSED(ARGUMENT, "outside the world", engine.Callback(rank, kSn, error));
        CHECK_REFUSED(ARGUMENT, "outside the world", engine.Reply(rank, 0, kSn, error));
        CHECK_REFUSED(ARGUMENT, "outside the world", rankcall_engine_declare_lost(engine, rank, error));
        CHECK_REFUSED(ARGUMENT, "outside the world", rankcall_engine_declare_back(engine, rank, error));
        CHECK_REFUSED(ARGUMENT, "outside the world", rankcall_engine_link_down(engine, rank, 0, error));
        CHECK_REFUSED(ARGUMENT, "outside the world", rankcall_engine_link_up(engine, rank, error));
    }
    for (const int32_t evidence : {-1, RANKCALL_EXIT_CERTAIN + 1}) {
        CHECK_REFUSED(ARGUMENT, "evidence", rankcall_engine_link_down(engine, 0, evidence, error));
    }
    CHECK_REFUSED(STALE, "expects", engine.Callback(0, kSn + 1, error));
    CHECK_REFUSED(STALE, "expects", engine.Callback(1, kSn, error));
    CHECK_REFUSED(STALE, "expects", engine.Reply(0, 0, kSn + 1, error));
    CHECK_REFUSED(STALE, "expects", engine.Reply(1, 0, kSn, error));

    CHECK_EQ(engine.Peek().Text(), "pending 0");
    CHECK_OK(engine.Reply(0, 0, kSn, error));
    CHECK_EQ(Await(running).report.Text(), "ok 0");
    CHECK_EQ(engine.offers.load(), 1);
}

TEST(policy_names_are_read_leniently) {
    const std::pair<const char *, int32_t> known[] = {
        {"", RANKCALL_POLICY_DEFAULT},
        {"mindio", RANKCALL_POLICY_MINDIO},
        {" ISOLATE\n", RANKCALL_POLICY_ISOLATE},
        {"fail_fast", RANKCALL_POLICY_FAIL_FAST},
        {"\"Fail-Fast\"", RANKCALL_POLICY_FAIL_FAST},
    };
    int32_t policy = -1;
    for (const auto &each : known) {
        CHECK_OK(rankcall_policy_parse(each.first, &policy, error));
        CHECK_EQ(policy, each.second);
    }
    CHECK_REFUSED(ARGUMENT, "isolated", rankcall_policy_parse("isolated", &policy, error));
    const std::string garbage = "two\nlines" + std::string(5000, '\xff');
    CHECK_REFUSED(ARGUMENT, "fail_fast", rankcall_policy_parse(garbage.c_str(), &policy, error));
}

TEST(parallelism_has_limits) {
    for (const int32_t threads : {0, -1, 1025}) {
        CHECK_REFUSED(ARGUMENT, "1 to 1024", rankcall_set_parallelism(threads, error));
    }
    for (const int32_t threads : {1024, 1}) {
        CHECK_OK(rankcall_set_parallelism(threads, error));
        CHECK_EQ(Engine(2).Process(Action({0, 1})).report.Text(), "ok 0-1");
    }
}
