// A protocol of the caller's own: its ops, message types and parser, and what replies attach.
#include <algorithm>

#include "abi_fixture.h"

using namespace abi_test;

namespace {

constexpr int32_t kTypes = 300;
constexpr int32_t kOwnReply = kTypes - 1;
constexpr int32_t kNotYet = 42;

// Here a reply's tag points to its meaning, which lets a test say anything through the parser.
void ParseTag(void *calls, const rankcall_message *message, rankcall_reply *reply) {
    ++*static_cast<int *>(calls);
    CHECK_EQ(message->struct_size, sizeof *message);
    CHECK_EQ(reply->struct_size, sizeof *reply);
    CHECK(reply->status == 1 && reply->rank == -1 && reply->sn == 0);
    CHECK(reply->data == nullptr && reply->data_size == 0 && reply->error_text_size == 0);
    if (message->tag != nullptr) {
        *reply = *static_cast<const rankcall_reply *>(message->tag);
    }
}

rankcall_reply Meaning(int32_t rank, int32_t status, std::string_view data = {}, std::string_view text = {}) {
    return {
        sizeof(rankcall_reply), status, rank, kSn, {}, data.data(), data.size(), text.data(), text.size()};
}

struct OwnEngine {
    // The protocol is gone once this returns, so the library must have copied it.
    OwnEngine() {
        std::string name = "flush";
        std::vector<rankcall_op> ops(kOp + 1, {sizeof(rankcall_op), nullptr, 20});
        ops[kOp] = {sizeof(rankcall_op), name.c_str(), 123456};
        auto protocol = Blank<rankcall_protocol>();
        protocol.ops = ops.data();
        protocol.op_count = ops.size();
        protocol.message_types = kTypes;
        protocol.silent_status = kNotYet;
        protocol.parser = ParseTag;
        protocol.parser_user = &parserCalls;
        auto config = Blank<rankcall_engine_config>();
        config.protocol = &protocol;
        engine = std::make_unique<Engine>(4, &config);
        std::fill(name.begin(), name.end(), '?');
    }

    rankcall_code Reply(rankcall_reply meaning, rankcall_error *error) const {
        return rankcall_engine_handle_reply(*engine, kOwnReply, nullptr, 0, &meaning, error);
    }

    int parserCalls = 0;
    std::unique_ptr<Engine> engine;
};

} // namespace

TEST(own_ops_have_their_names_and_limits) {
    OwnEngine own;
    Action action({0});
    auto running = own.engine->StartUnanswered(action);
    CHECK_OK(own.Reply(Meaning(0, 0), error));
    const Report report = Await(running).report;
    CHECK_EQ(report.Summary().limit_ms, 123456);
    CHECK_CONTAINS(report.Json(), R"("name":"flush")");

    action.op = 0;
    const Report brief = own.engine->Process(action).report;
    CHECK_EQ(brief.Summary().limit_ms, 20);
    CHECK_EQ(brief.Text(), "silent 0");

    action.op = kOp + 1;
    CHECK_REFUSED(ARGUMENT, "op 4", rankcall_engine_process(*own.engine, &action, nullptr, error));
}

TEST(only_the_protocols_silent_status_leaves_a_rank_silent) {
    OwnEngine own;
    const Action action({0, 1});
    auto running = own.engine->StartUnanswered(action);
    CHECK_OK(own.Reply(Meaning(0, 11), error));
    CHECK_OK(own.Reply(Meaning(1, kNotYet), error));
    CHECK_EQ(Await(running).report.Text(), "failed 0 (status 11), silent 1");
}

TEST(the_protocols_parser_sees_every_type_without_one_of_its_own) {
    OwnEngine own;
    CHECK_EQ(own.Reply(Meaning(0, 0), nullptr), RANKCALL_ERR_STALE);
    CHECK_EQ(rankcall_engine_handle_reply(*own.engine, 0, "junk", 4, nullptr, nullptr),
             RANKCALL_ERR_ARGUMENT);
    CHECK_EQ(own.parserCalls, 2);

    int typeParserCalls = 0;
    CHECK_OK(rankcall_engine_register_parser(*own.engine, kOwnReply, ParseTag, &typeParserCalls, error));
    CHECK_EQ(own.Reply(Meaning(0, 0), nullptr), RANKCALL_ERR_STALE);
    CHECK_REFUSED(ARGUMENT, "type",
                  rankcall_engine_handle_reply(*own.engine, kTypes, nullptr, 0, nullptr, error));
    CHECK_EQ(typeParserCalls, 1);
    CHECK_EQ(own.parserCalls, 2);
}

TEST(a_reply_hook_sees_the_first_message_as_it_was_given) {
    OwnEngine own;
    rankcall_reply meaning = Meaning(0, 0);
    const char body[] = "hello";
    int hookCalls = 0;
    own.engine->OnReply([&](const rankcall_message &message) {
        CHECK(message.type == kReply && message.body == body && message.body_size == 5 &&
              message.tag == &meaning);
        hookCalls++;
    });
    const Action action({0});
    auto running = own.engine->StartUnanswered(action);
    for (int repeat = 0; repeat < 2; repeat++) {
        CHECK_OK(rankcall_engine_handle_reply(*own.engine, kReply, body, 5, &meaning, error));
    }
    CHECK_EQ(Await(running).code, RANKCALL_OK);
    CHECK_EQ(hookCalls, 1);
}

TEST(attachments_are_copied_from_the_first_reply) {
    OwnEngine own;
    const Action action({0, 1, 2});
    auto running = own.engine->StartUnanswered(action);
    const std::string binary("a\0\xff", 3);
    std::string scratch = binary;
    CHECK_OK(own.Reply(Meaning(0, 0, scratch), error));
    std::fill(scratch.begin(), scratch.end(), '?');
    CHECK_OK(own.Reply(Meaning(0, 0, "a repeat"), error));
    CHECK_OK(own.Reply(Meaning(1, 5, "both", std::string_view("disk \"full\" and more", 11)), error));
    CHECK_EQ(own.engine->Peek().Data(0), binary);
    CHECK_OK(own.Reply(Meaning(2, 0), error));

    const Report report = Await(running).report;
    CHECK_EQ(report.Data(0), binary);
    CHECK_EQ(report.ErrorText(0), "");
    CHECK_EQ(report.Data(1), "both");
    CHECK_EQ(report.ErrorText(1), "disk \"full\"");
    CHECK_EQ(report.Data(2), "");
    CHECK_CONTAINS(report.Json(), R"("disk \"full\"")");
}

TEST(a_repeat_that_changes_the_status_brings_its_own_attachments) {
    OwnEngine own;
    const Action action({0, 1, 2});
    auto running = own.engine->StartUnanswered(action);
    CHECK_OK(own.Reply(Meaning(0, 5, "", "disk full"), error));
    CHECK_OK(own.Reply(Meaning(0, 0, "saved"), error));
    CHECK_OK(own.Reply(Meaning(1, 0, "saved"), error));
    CHECK_OK(own.Reply(Meaning(1, 5, "", "disk full"), error));
    CHECK_OK(own.Reply(Meaning(2, 0), error));

    const Report report = Await(running).report;
    CHECK_EQ(report.Data(0), "saved");
    CHECK_EQ(report.ErrorText(0), "");
    CHECK_EQ(report.Data(1), "");
    CHECK_EQ(report.ErrorText(1), "disk full");

    for (int32_t change = 3; change <= 16; change++) { // The world has 4 ranks.
        CHECK_OK(own.Reply(Meaning(0, change, "late"), error));
    }
    CHECK_REFUSED(ARGUMENT, "more than 4 times", own.Reply(Meaning(0, 1, "late"), error));
    CHECK_EQ(own.engine->Peek().Data(0), "saved");
}

TEST(a_reply_can_be_recorded_without_a_parser) {
    OwnEngine own;
    const Action action({0});
    auto running = own.engine->StartUnanswered(action);
    rankcall_reply reply = Meaning(0, 0, "as read");
    reply.struct_size = 0;
    CHECK_REFUSED(ARGUMENT, "struct_size", rankcall_engine_record_reply(*own.engine, &reply, error));
    reply.struct_size = sizeof reply;
    CHECK_OK(rankcall_engine_record_reply(*own.engine, &reply, error));
    CHECK_EQ(Await(running).report.Data(0), "as read");
    CHECK_EQ(own.parserCalls, 0);
}

TEST(attachments_do_not_reach_the_next_action) {
    OwnEngine own;
    const Action action({0});
    for (const char *data : {"first", "", "third"}) {
        auto running = own.engine->StartUnanswered(action);
        CHECK_EQ(own.engine->Peek().Data(0), "");
        CHECK_OK(own.Reply(Meaning(0, 0, data), error));
        CHECK_EQ(Await(running).report.Data(0), data);
    }
}

TEST(attachments_have_a_limit) {
    OwnEngine own;
    const Action action({0});
    auto running = own.engine->StartUnanswered(action);
    const std::string largest(RANKCALL_MAX_ATTACHMENT, 'x');
    CHECK_REFUSED(ARGUMENT, "10485760", own.Reply(Meaning(0, 0, largest, "!"), error));

    rankcall_reply wrapping = Meaning(0, 0, "ab", "c");
    wrapping.error_text_size = SIZE_MAX;
    CHECK_REFUSED(ARGUMENT, "10485760", own.Reply(wrapping, error));

    rankcall_reply noData = Meaning(0, 0), noText = Meaning(0, 0);
    noData.data_size = noText.error_text_size = 1;
    CHECK_REFUSED(ARGUMENT, "NULL", own.Reply(noData, error));
    CHECK_REFUSED(ARGUMENT, "NULL", own.Reply(noText, error));

    CHECK_EQ(own.engine->Peek().Text(), "pending 0");
    CHECK_OK(own.Reply(Meaning(0, 0, largest), error));
    CHECK(Await(running).report.Data(0) == largest);
}
