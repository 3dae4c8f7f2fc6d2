// Children forked before and after Go started.
#include <dlfcn.h>
#include <sys/wait.h>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

constexpr int CHILDREN = 20;

// Every function in the headers that returns a rankcall_code.
const char *const FALLIBLE_FUNCTIONS[] = {
#include "fallible_functions.inc"
};

// In these calling conventions the caller removes the arguments, so a function may be given more zeros than
// it takes.
rankcall_code CallWithZeros(void *function) {
    using Zero = uintptr_t;
    using Padded = rankcall_code (*)(Zero, Zero, Zero, Zero, Zero, Zero, Zero, Zero, Zero, Zero, Zero, Zero);
    return reinterpret_cast<Padded>(function)(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
}

// Forks while two threads keep Go and its collector running.
void InChildrenOfBusyParent(const std::function<void()> &body) {
    LoopbackEngine one(5000), other(5000);
    const Repeater first([&] { one.ActAndFormatReport(); }), second([&] { other.ActAndFormatReport(); });
    for (int child = 0; child < CHILDREN; child++) {
        CHECK(InChild(body) == 0);
    }
}

void EveryFunctionRefuses() {
    void *library = Load();
    std::vector<std::pair<const char *, void *>> functions;
    for (const char *name : FALLIBLE_FUNCTIONS) {
        functions.emplace_back(name, dlsym(library, name));
        CHECK(functions.back().second != nullptr);
    }
    InChildrenOfBusyParent([&] {
        for (const auto &[name, function] : functions) {
            check::Equal(CallWithZeros(function), +RANKCALL_ERR_FORKED, name, __FILE__, __LINE__);
        }
    });
}

// An open handle takes a quicker path than NULL does, so that path is checked too.
void InheritedHandlesRefuse() {
    Load();
    LoopbackEngine loopback(4);
    rankcall_report *report = nullptr;
    CHECK(loopback.Act(&report) == RANKCALL_OK);
    InChildrenOfBusyParent([&] {
        CHECK(loopback.Reply(0) == RANKCALL_ERR_FORKED);
        CHECK(loopback.Act() == RANKCALL_ERR_FORKED);
        CHECK(api.report_destroy(report, nullptr) == RANKCALL_ERR_FORKED);
        rankcall_error error;
        CHECK(api.engine_destroy(loopback.engine, &error) == RANKCALL_ERR_FORKED);
        CHECK(error.code == RANKCALL_ERR_FORKED && strstr(error.message, "forked") != nullptr);
    });
    loopback.ActAndFormatReport();
    CHECK(api.report_destroy(report, nullptr) == RANKCALL_OK);
}

// The child starts inside a call that has already passed rc_guard_check.
void ForkInSendFunction() {
    Load();
    LoopbackEngine loopback(4);
    pid_t child = -1;
    loopback.onSend = [&] { child = fork(); };
    const rankcall_code code = loopback.Act();
    if (child == 0) {
        CHECK(code == RANKCALL_ERR_FORKED);
        exit(0);
    }
    CHECK(code == RANKCALL_OK);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

void EarlierChildHasFullUse() {
    const auto use = [] {
        Load();
        LoopbackEngine loopback(5000);
        for (int i = 0; i < 20; i++) {
            loopback.ActAndFormatReport();
        }
    };
    CHECK(InChild(use) == 0);
    use();
}

} // namespace

const Case CASES[] = {
    {"every_function", EveryFunctionRefuses},
    {"inherited_handles", InheritedHandlesRefuse},
    {"in_send_function", ForkInSendFunction},
    {"before_loading", EarlierChildHasFullUse},
    {},
};

} // namespace guest
