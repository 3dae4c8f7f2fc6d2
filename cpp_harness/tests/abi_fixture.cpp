#include "abi_fixture.h"

#include <cstring>

namespace abi_test {
namespace {

template <typename Function, typename... Arguments>
std::string Fetch(Function function, Arguments... arguments) {
    size_t size = 0;
    function(arguments..., nullptr, 0, &size, nullptr);
    std::string bytes(size, '?');
    CHECK_OK(function(arguments..., bytes.data(), size, nullptr, error));
    return bytes;
}

std::string WithoutNul(const std::string &text) {
    CHECK(!text.empty() && text.find('\0') == text.size() - 1);
    return text.c_str();
}

void CheckCode(rankcall_code got, rankcall_code want, const std::string &message, const char *file,
               int line) {
    if (got != want) {
        check::Fail(file, line,
                    std::string("got ") + rankcall_code_name(got) + " (" + message + "), not " +
                        rankcall_code_name(want));
    }
}

} // namespace

void CheckOk(const Call &call, const char *file, int line) {
    rankcall_error error = {-1, "untouched"};
    const rankcall_code code = call(&error);
    CheckCode(code, RANKCALL_OK, error.message, file, line);
    check::Equal(error.code, -1, "after a success, the error's code", file, line);
}

void CheckRefused(const Call &call, rankcall_code code, const std::string &cause, const char *file,
                  int line) {
    rankcall_error error;
    std::memset(&error, '?', sizeof error); // It needs no initialising.
    const rankcall_code got = call(&error);
    const std::string message(error.message, strnlen(error.message, sizeof error.message));
    CheckCode(got, code, got == RANKCALL_OK ? "" : message, file, line);
    check::Equal(error.code, code, "the error's code", file, line);
    check::Contains(message, cause, file, line);
    if (message.size() == sizeof error.message || message.find('\n') != std::string::npos) {
        check::Fail(file, line, "the message is not one terminated line: " + message);
    }
    CheckCode(call(nullptr), code, "with no error to fill", file, line);
}

Action::Action(Ranks targets, uint16_t serial)
    : rankcall_action(Blank<rankcall_action>()), ranks(std::move(targets)) {
    group.type = kRequest;
    group.ranks = ranks.data();
    group.rank_count = ranks.size();
    groups = &group;
    group_count = 1;
    op = kOp;
    sn = serial;
}

Report::Report(rankcall_report *handle)
    : handle_(handle, [](rankcall_report *done) { rankcall_report_destroy(done, nullptr); }) {}

rankcall_summary Report::Summary() const {
    auto summary = Blank<rankcall_summary>();
    CHECK_OK(rankcall_report_summary(Handle(), &summary, error));
    return summary;
}

rankcall_rank_report Report::Rank(size_t index) const {
    auto rank = Blank<rankcall_rank_report>();
    CHECK_OK(rankcall_report_rank(Handle(), index, &rank, error));
    return rank;
}

std::string Report::Data(size_t index) const {
    return Fetch(rankcall_report_rank_data, Handle(), index);
}

std::string Report::ErrorText(size_t index) const {
    return WithoutNul(Fetch(rankcall_report_rank_error, Handle(), index));
}

std::string Report::Id() const {
    return WithoutNul(Fetch(rankcall_report_id, Handle()));
}

std::string Report::Text() const {
    return WithoutNul(Fetch(rankcall_report_text, Handle()));
}

std::string Report::Json() const {
    return WithoutNul(Fetch(rankcall_report_json, Handle()));
}

Engine::Engine(int32_t world, const rankcall_engine_config *config) {
    send = [this](const rankcall_offer &offer) {
        for (size_t i = 0; i < offer.count; i++) {
            CHECK_EQ(Callback(offer.ranks[i], offer.sn), RANKCALL_OK);
            CHECK_EQ(Reply(offer.ranks[i], 0, offer.sn), RANKCALL_OK);
        }
        return 0;
    };
    const rankcall_status_hook recordBlame = [](void *user, const int32_t *ranks, size_t count) {
        Engine &self = *static_cast<Engine *>(user);
        self.blamed.emplace_back(ranks, ranks + count);
        if (self.onStatus) {
            self.onStatus();
        }
    };
    CHECK_OK(rankcall_engine_create(config, &handle_, error));
    CHECK_OK(rankcall_engine_register_status_hook(handle_, recordBlame, this, error));
    if (world != kNotInitialised) {
        CHECK_OK(Initialize(world, error));
    }
}

rankcall_code Engine::Initialize(int32_t world, rankcall_error *error) {
    const rankcall_send forward = [](void *user, const rankcall_offer *offer) {
        Engine &self = *static_cast<Engine *>(user);
        const int32_t result = self.send(*offer);
        self.offers++;
        return result;
    };
    return rankcall_engine_initialize(handle_, forward, this, world, error);
}

rankcall_code Engine::Callback(int32_t rank, uint16_t sn, rankcall_error *error) const {
    const rankcall_context context = {rank, sn, 0};
    return rankcall_engine_handle_callback(handle_, RANKCALL_SENT, &context, sizeof context, error);
}

rankcall_code Engine::Reply(int32_t rank, int32_t status, uint16_t sn, rankcall_error *error) const {
    const ReplyBody body = {status, sn, rank};
    return rankcall_engine_handle_reply(handle_, kReply, &body, sizeof body, nullptr, error);
}

Outcome Engine::Process(const rankcall_action &action) const {
    rankcall_report *report = nullptr;
    rankcall_error error = {RANKCALL_OK, ""};
    const rankcall_code code = rankcall_engine_process(handle_, &action, &report, &error);
    if (report == nullptr) {
        check::Fail(__FILE__, __LINE__, std::string("the action has no report: ") + error.message);
    }
    CHECK_EQ(error.code, code);
    return {code, error.message, Report(report)};
}

Report Engine::Peek() const {
    rankcall_report *report = nullptr;
    CHECK_OK(rankcall_engine_report(handle_, &report, error));
    return Report(report);
}

void Engine::AnswerWith(std::vector<int32_t> statuses) {
    send = [this, statuses](const rankcall_offer &offer) {
        for (size_t i = 0; i < offer.count; i++) {
            const size_t rank = offer.ranks[i];
            CHECK_OK(Callback(rank, offer.sn, error));
            if (rank < statuses.size() && statuses[rank] != kNoAnswer) {
                CHECK_EQ(Reply(rank, statuses[rank], offer.sn), RANKCALL_OK);
            }
        }
        return 0;
    };
}

std::future<Outcome> Engine::StartUnanswered(const rankcall_action &action) {
    AnswerWith({});
    const int before = offers;
    auto running = InBackground([this, &action] { return Process(action); });
    WaitUntil([&] { return offers > before; });
    return running;
}

void Engine::OnReply(std::function<void(const rankcall_message &)> hook) {
    onReply_ = std::move(hook);
    const rankcall_reply_hook forward = [](void *user, const rankcall_message *message) {
        static_cast<Engine *>(user)->onReply_(*message);
    };
    CHECK_OK(rankcall_engine_register_reply_hook(handle_, kReply, forward, this, error));
}

int32_t NeverSend(void *, const rankcall_offer *) {
    check::Fail(__FILE__, __LINE__, "NeverSend was called");
}

void NeverHook(void *, const rankcall_message *) {
    check::Fail(__FILE__, __LINE__, "NeverHook was called");
}

void NeverParse(void *, const rankcall_message *, rankcall_reply *) {
    check::Fail(__FILE__, __LINE__, "NeverParse was called");
}

void NeverBlame(void *, const int32_t *, size_t) {
    check::Fail(__FILE__, __LINE__, "NeverBlame was called");
}

} // namespace abi_test
