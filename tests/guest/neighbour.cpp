// A second Go runtime in the process. A runtime that has lost its SIGURG makes these cases hang.
#include <dlfcn.h>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

using Collect = void (*)();

Collect OpenSpinner(const char *path) {
    void *spinner = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    CHECK(spinner != nullptr);
    const auto collect = reinterpret_cast<Collect>(dlsym(spinner, "collect_past_busy_loop"));
    CHECK(collect != nullptr);
    return collect;
}

// Both runtimes are busy on threads of their own, and share one thread with nested calls.
void RunSideBySide(Collect collect) {
    LoopbackEngine apart(5000), nested(5000);
    const Repeater ours([&] { apart.ActAndFormatReport(); }), theirs(collect);
    nested.onSend = collect;
    for (int i = 0; i < 3; i++) {
        nested.ActAndFormatReport();
    }
}

void LoadedBeforeOurs() {
    // Where the library is linked or preloaded, the spinner is too, and starts first.
    CHECK(IsLoaded(SPINNER) == IsLoaded(RANKCALL_SONAME));
    const Collect collect = OpenSpinner(SPINNER);
    Load();
    RunSideBySide(collect);
}

void LoadedAfterOurs() {
    CHECK(!IsLoaded(SPINNER));
    Load();
    RunSideBySide(OpenSpinner(SPINNER));
}

// The library has no endless loop to show that its own runtime still preempts, so a spinner is linked with
// the guard.
void GuardedRuntimePreempts() {
    OpenSpinner(GUARDED_SPINNER)();
}

} // namespace

const Case CASES[] = {
    {"before_ours", LoadedBeforeOurs},
    {"after_ours", LoadedAfterOurs},
    {"guard_keeps_preemption", GuardedRuntimePreempts, [] { Install(SIGURG, [](int) {}); }},
    {},
};

} // namespace guest
