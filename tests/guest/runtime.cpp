// What Go would otherwise decide for itself: its environment, its threads and its lifetime.
#include <dlfcn.h>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

constexpr size_t FEW_THREADS = 24;

int64_t LimitOfNewEngineMs() {
    LoopbackEngine loopback(1);
    rankcall_report *report = nullptr;
    CHECK(loopback.Act(&report) == RANKCALL_OK);
    rankcall_summary summary;
    RANKCALL_INIT(&summary);
    CHECK(api.report_summary(report, &summary, nullptr) == RANKCALL_OK);
    CHECK(api.report_destroy(report, nullptr) == RANKCALL_OK);
    return summary.limit_ms;
}

void LateVariablesAreSeen() {
    Load();
    LoopbackEngine(1).ActAndFormatReport();
    const char *variable = "TTP_NORMAL_ACTION_TIME_LIMIT";
    setenv(variable, "45", 1);
    CHECK(LimitOfNewEngineMs() == 45000);
    setenv(variable, "77", 1);
    CHECK(LimitOfNewEngineMs() == 77000);
    unsetenv(variable);
    CHECK(LimitOfNewEngineMs() == 180000);
}

// Go starts its threads for the collector, so this makes garbage.
size_t ThreadsAfterGarbage() {
    LoopbackEngine loopback(20000);
    for (int i = 0; i < 10; i++) {
        loopback.ActAndFormatReport();
    }
    return ThreadIds().size();
}

void FewThreadsUntilAsked() {
    const char *cores = getenv("GOMAXPROCS");
    CHECK(cores != nullptr && atoi(cores) >= 192);
    Load();
    const size_t threads = ThreadsAfterGarbage();
    dprintf(STDOUT_FILENO, "%zu threads\n", threads);
    CHECK(threads <= FEW_THREADS);
    CHECK(api.set_parallelism(192, nullptr) == RANKCALL_OK);
    for (int tries = 0; ThreadsAfterGarbage() <= FEW_THREADS; tries++) {
        CHECK(tries < 50);
    }
}

void SurvivesDlclose() {
    void *library = Load();
    LoopbackEngine loopback(5000);
    loopback.ActAndFormatReport();
    CHECK(dlclose(library) == 0);
    CHECK(IsLoaded(RANKCALL_SONAME));
    Load();
    loopback.ActAndFormatReport();
}

} // namespace

const Case CASES[] = {
    {"late_variables", LateVariablesAreSeen},
    {"many_cores", FewThreadsUntilAsked},
    {"dlclose", SurvivesDlclose},
    {},
};

} // namespace guest
