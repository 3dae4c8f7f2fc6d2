// Faults and exceptions in the host's code end up where they would without the library.
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <stdexcept>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

void Fault() {
    void *page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    *static_cast<volatile char *>(page) = 1;
}

sigjmp_buf afterFault;

void Recover(int) {
    siglongjmp(afterFault, 1);
}

void FaultAndRecover() {
    if (sigsetjmp(afterFault, 1) == 0) {
        Fault();
        CHECK(!"the page is protected");
    }
}

void RemoveHandler() {
    Install(SIGSEGV, SIG_DFL); // The address sanitizer has one.
}

bool HasHandler() {
    struct sigaction action;
    CHECK(sigaction(SIGSEGV, nullptr, &action) == 0);
    return action.sa_handler != SIG_DFL;
}

bool DiesOfFault(const std::function<void()> &body) {
    const int status = InChild(body);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

// On a thread that Go has never seen, within an action, after one, and in a child.
void HandlerSeesFaults() {
    Load();
    std::thread(FaultAndRecover).join();
    LoopbackEngine loopback(1);
    loopback.onSend = FaultAndRecover;
    loopback.ActAndFormatReport();
    FaultAndRecover();
    loopback.ActAndFormatReport();
    CHECK(InChild(FaultAndRecover) == 0);
}

void LateHandlerSeesFaults() {
    Load();
    Install(SIGSEGV, Recover);
    HandlerSeesFaults();
}

void OneShotHandlerRunsOnce() {
    Load();
    LoopbackEngine(1).ActAndFormatReport();
    FaultAndRecover();
    CHECK(!HasHandler());
}

void UnhandledFaultKills() {
    CHECK(DiesOfFault([] {
        Load();
        LoopbackEngine loopback(1);
        loopback.onSend = Fault;
        loopback.Act();
    }));
}

// Go's handler hangs fewer than one crashing child in a hundred, so this checks that it is gone.
void UnhandledFaultKillsChild() {
    Load();
    LoopbackEngine(1).ActAndFormatReport();
    CHECK(DiesOfFault([] {
        CHECK(!HasHandler());
        Fault();
    }));
}

void ExceptionReachesCaller() {
    Load();
    LoopbackEngine loopback(1);
    loopback.onSend = [] { throw std::runtime_error("from the host"); };
    bool caught = false;
    try {
        loopback.Act();
    } catch (const std::runtime_error &) {
        caught = true;
    }
    CHECK(caught);
    loopback.onSend = nullptr;
    loopback.ActAndFormatReport();
}

} // namespace

const Case CASES[] = {
    {"early_handler", HandlerSeesFaults, [] { Install(SIGSEGV, Recover); }},
    {"late_handler", LateHandlerSeesFaults},
    {"one_shot_handler", OneShotHandlerRunsOnce, [] { Install(SIGSEGV, Recover, SA_RESETHAND); }},
    {"no_handler", UnhandledFaultKills, RemoveHandler},
    {"in_child", UnhandledFaultKillsChild, RemoveHandler},
    {"exception", ExceptionReachesCaller},
    {},
};

} // namespace guest
