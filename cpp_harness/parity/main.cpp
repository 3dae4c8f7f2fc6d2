// parity_player FILE plays one scenario through ock::ttp::ActionEngine and prints its trace as JSON.
// It exits with 0 if every step ended, 1 if one outlasted the scenario's cap, and 2 on a bad file.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <future>

#include "player.h"

namespace {

constexpr int kExitIncomplete = 1;
constexpr int kExitBadInput = 2;

void SetOrUnset(const char *variable, const std::optional<std::string> &value) {
    if (value) {
        setenv(variable, value->c_str(), 1);
    } else {
        unsetenv(variable);
    }
}

// Standard output is for the trace alone.
void LogToStderr(int level, const char *line) {
    if (level > ock::ttp::DEBUG_LEVEL) {
        std::fprintf(stderr, "%s\n", line);
    }
}

bool Print(const parity::Trace &trace) {
    return std::puts(trace.Json().c_str()) >= 0 && std::fflush(stdout) == 0;
}

int Play(const parity::Scenario &scenario) {
    SetOrUnset("TTP_NORMAL_ACTION_TIME_LIMIT", scenario.timeLimit);
    SetOrUnset("RANKCALL_POLICY", scenario.policy.value_or("mindio"));
    unsetenv("RANKCALL_LINK_GRACE");
    ock::ttp::OutLogger::Instance()->SetExternalLogFunction(LogToStderr);

    parity::Trace trace;
    parity::Player player(scenario, trace);
    for (size_t index = 0; index < scenario.steps.size(); index++) {
        trace.BeginStep();
        const auto step = std::async(std::launch::async, [&] { player.Play(index); });
        if (step.wait_for(scenario.cap) == std::future_status::timeout) {
            trace.Record([](parity::StepTrace &now) { now.failure = "hang"; });
            Print(trace);
            std::fprintf(stderr, "parity_player: step %zu did not end within %g s\n", index,
                         scenario.cap.count());
            std::_Exit(kExitIncomplete); // Any destructor would wait for that step.
        }
    }
    return Print(trace) ? EXIT_SUCCESS : kExitIncomplete;
}

} // namespace

int main(int argc, char **argv) {
    if (argc != 2) {
        std::fputs("usage: parity_player FILE\n", stderr);
        return kExitBadInput;
    }
    parity::Scenario scenario;
    try {
        scenario = parity::ReadScenario(argv[1]);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "parity_player: %s: %s\n", argv[1], error.what());
        return kExitBadInput;
    }
    return Play(scenario);
}
