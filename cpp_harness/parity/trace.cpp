#include "trace.h"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace parity {
namespace {

using Object = nlohmann::ordered_json;

template <typename T>
void PutIfPresent(Object &object, const char *key, const std::optional<T> &value) {
    if (value) {
        object[key] = *value;
    }
}

template <typename List>
void PutIfAny(Object &object, const char *key, const List &list) {
    if (!list.empty()) {
        object[key] = list;
    }
}

Object Describe(const SendTrace &send) {
    Object events = Object::array();
    for (const auto &value : send.events) {
        events.push_back(value ? Object(*value) : Object());
    }
    return {{"type", send.type},
            {"body", send.body},
            {"ranks", send.ranks},
            {"ctx", send.contexts},
            {"events", events}};
}

Object Describe(const StepTrace &step) {
    Object object = Object::object();
    if (step.failure) {
        object["ret"] = *step.failure;
    } else {
        PutIfPresent(object, "ret", step.result);
    }
    if (step.failure != "hang") {
        PutIfPresent(object, "secs", step.seconds);
        PutIfPresent(object, "info", step.callerRanks);
    }
    PutIfPresent(object, "report", step.report);
    if (step.openHooks != 0) {
        object["open"] = step.openHooks;
    }
    for (const SendTrace &send : step.sends) {
        object["sends"].push_back(Describe(send));
    }
    auto hooks = step.hooks;
    std::sort(hooks.begin(), hooks.end());
    PutIfAny(object, "hooks", hooks);
    PutIfAny(object, "marked", step.marked);
    PutIfAny(object, "nested", step.nested);
    PutIfPresent(object, "sentTypes", step.sentTypes);
    PutIfPresent(object, "replyTypes", step.replyTypes);
    return object;
}

} // namespace

void Trace::BeginStep() {
    const std::lock_guard<std::mutex> lock(mutex_);
    steps_.emplace_back();
}

std::string Trace::Json() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::string text = "[";
    const char *separator = "\n";
    for (const StepTrace &step : steps_) {
        text += separator + Describe(step).dump();
        separator = ",\n";
    }
    return text + "\n]";
}

} // namespace parity
