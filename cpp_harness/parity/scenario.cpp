#include "scenario.h"

#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>

#include "field.h"

namespace parity {
namespace {

constexpr int32_t kMaxLength = 10 << 20; // The host's largest body.
constexpr double kMaxCapSeconds = 86400;

std::chrono::milliseconds ReadMillis(const Field &field) {
    return std::chrono::milliseconds(field.Integer<int32_t>(0));
}

int32_t ReadRankKey(const std::string &key, const Field &owner) {
    int32_t rank = 0;
    const char *end = key.data() + key.size();
    const auto parsed = std::from_chars(key.data(), end, rank);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
        owner.Reject("has the key \"" + key + "\", which is not a rank");
    }
    return rank;
}

Call ReadCall(const Field &field) {
    field.AllowOnly({"process", "sn", "wait", "retry", "info", "script", "report", "at"});
    Call call;
    call.op = field["process"].Integer<uint32_t>();
    call.sn = field["sn"].Integer<uint16_t>();
    call.wait = field.Flag("wait", true);
    call.retry = field.OptionalInteger<uint32_t>("retry").value_or(0);
    for (const Field &item : field["info"].Items()) {
        item.AllowOnly({"type", "ranks"});
        Group &group = call.groups.emplace_back();
        group.type = item["type"].Integer<int16_t>();
        for (const Field &rank : item["ranks"].Items()) {
            group.ranks.push_back(rank.Integer<int32_t>());
        }
    }
    return call;
}

std::optional<Message> ReadMessage(const Field &field) {
    if (!field.Has("cb") && !field.Has("reply")) {
        return std::nullopt;
    }
    Message message;
    message.kind = field.Has("cb") ? Message::kCallback : Message::kReply;
    const char *key = message.kind == Message::kCallback ? "cb" : "reply";
    field.AllowOnly({key, "type", "rank", "sn", "len", "at"});
    message.value = field[key].Integer<int32_t>();
    message.type = field.OptionalInteger<int16_t>("type");
    message.rank = field.OptionalInteger<int32_t>("rank");
    message.sn = field.OptionalInteger<uint16_t>("sn");
    if (field.Has("len")) {
        message.length = field["len"].Integer<int32_t>(Message::kNullBuffer, kMaxLength);
    }
    return message;
}

std::optional<Command> ReadCommand(const Field &field) {
    if (field.Flag("cancel")) {
        field.AllowOnly({"cancel", "at"});
        return Command{Command::kCancel};
    }
    for (const auto &[key, kind] : {std::pair{"gone", Command::kGone}, std::pair{"lost", Command::kLost},
                                    std::pair{"back", Command::kBack}}) {
        if (field.Has(key)) {
            field.AllowOnly({key, "at"});
            return Command{kind, field[key].Integer<int32_t>()};
        }
    }
    return std::nullopt;
}

Event ReadEvent(const Field &field) {
    Event event;
    if (field.Has("process")) {
        event.what = ReadCall(field);
    } else if (const auto message = ReadMessage(field)) {
        event.what = *message;
    } else if (const auto command = ReadCommand(field)) {
        event.what = *command;
    } else {
        field.Reject("is none of cb, reply, process, gone, lost, back and cancel");
    }
    if (field.Has("at")) {
        event.delay = ReadMillis(field["at"]);
    }
    return event;
}

std::vector<Attempt> ReadAttempts(const Field &field) {
    std::vector<Attempt> attempts;
    for (const Field &item : field.Items()) {
        Attempt &attempt = attempts.emplace_back();
        if (!item.IsText()) {
            for (const Field &event : item.Items()) {
                attempt.events.push_back(ReadEvent(event));
            }
        } else if (item.Text() == "refuse") {
            attempt.refuse = true;
        } else {
            item.Reject("must be \"refuse\" or a list of events");
        }
    }
    if (attempts.empty()) {
        field.Reject("needs at least one attempt");
    }
    return attempts;
}

ProcessStep ReadProcess(const Field &field) {
    ProcessStep step;
    step.call = ReadCall(field);
    step.report = field.Flag("report");
    step.script = HealthyScript(step.call.wait);
    if (field.Has("script")) {
        for (const auto &[key, attempts] : field["script"].Members()) {
            auto &slot =
                key == "*" ? step.script.others : step.script.byRank[ReadRankKey(key, field["script"])];
            slot = ReadAttempts(attempts);
        }
    }
    return step;
}

HookStep::Kind ReadHookKind(const Field &field) {
    const std::string name = field.Text();
    if (name == "status") {
        return HookStep::kStatus;
    }
    if (name == "reply") {
        return HookStep::kReply;
    }
    if (name == "parser") {
        return HookStep::kParser;
    }
    field.Reject("must be \"status\", \"reply\" or \"parser\"");
}

void ReadFill(const Field &field, HookStep &step) {
    step.fillStatus = step.fillSn = step.fillRank = false;
    for (const Field &item : field.Items()) {
        const std::string name = item.Text();
        if (name == "status") {
            step.fillStatus = true;
        } else if (name == "sn") {
            step.fillSn = true;
        } else if (name == "rank") {
            step.fillRank = true;
        } else {
            item.Reject("must be \"status\", \"sn\" or \"rank\"");
        }
    }
}

HookStep ReadHook(const Field &field) {
    field.AllowOnly({"hook", "type", "null", "ret", "call", "sleep", "fill", "force"});
    HookStep step;
    step.kind = ReadHookKind(field["hook"]);
    if (step.kind != HookStep::kStatus) {
        step.type = field["type"].Integer<int16_t>();
    }
    step.null = field.Flag("null");
    step.result = field.OptionalInteger<int32_t>("ret").value_or(0);
    step.forcedStatus = field.OptionalInteger<int32_t>("force");
    if (field.Has("call")) {
        step.call = ReadCall(field["call"]);
    }
    if (field.Has("sleep")) {
        step.sleepByRank.emplace();
        for (const auto &[key, millis] : field["sleep"].Members()) {
            (*step.sleepByRank)[ReadRankKey(key, field["sleep"])] = ReadMillis(millis);
        }
    }
    if (field.Has("fill")) {
        ReadFill(field["fill"], step);
    }
    return step;
}

Step ReadStep(const Field &field) {
    if (field.Has("init")) {
        field.AllowOnly({"init", "null", "list"});
        return InitStep{field["init"].Integer<int32_t>(), field.Flag("null"), field.Flag("list")};
    }
    if (field.Has("process")) {
        return ReadProcess(field);
    }
    if (field.Has("hook")) {
        return ReadHook(field);
    }
    if (const auto message = ReadMessage(field)) {
        if (!message->type || !message->rank || !message->sn) {
            field.Reject("comes between actions, so it needs type, rank and sn");
        }
        return *message;
    }
    if (const auto command = ReadCommand(field)) {
        return *command;
    }
    field.Reject("is none of init, process, hook, cb, reply, gone, lost, back and cancel");
}

// The recorded traces are dropped while parsing, so nothing in the player can depend on them.
nlohmann::json ParseWithoutAnswers(std::istream &input) {
    using Json = nlohmann::json;
    return Json::parse(input, [](int depth, Json::parse_event_t event, const Json &value) {
        return depth != 1 || event != Json::parse_event_t::key || (value != "expect" && value != "original");
    });
}

} // namespace

Script HealthyScript(bool wait) {
    Attempt attempt;
    attempt.events.push_back({Message{Message::kCallback}});
    if (wait) {
        attempt.events.push_back({Message{Message::kReply}});
    }
    return {{}, {attempt}};
}

Scenario ReadScenario(const std::string &path) {
    std::ifstream file(path);
    if (!file) {
        throw std::runtime_error(std::strerror(errno));
    }
    const nlohmann::json document = ParseWithoutAnswers(file);
    const Field root(document);

    Scenario scenario;
    scenario.timeLimit = root.OptionalText("env");
    scenario.policy = root.OptionalText("policy");
    const std::string sender = root.OptionalText("sender").value_or("controller");
    if (sender != "controller" && sender != "plain") {
        root["sender"].Reject("must be \"controller\" or \"plain\"");
    }
    scenario.plainSender = sender == "plain";
    if (root.Has("cap")) {
        scenario.cap = std::chrono::duration<double>(root["cap"].Number(0, kMaxCapSeconds));
    }
    for (const Field &step : root["steps"].Items()) {
        scenario.steps.push_back(ReadStep(step));
    }
    return scenario;
}

} // namespace parity
