/* Keeps the Go runtime and the host process from harming each other. */
#include "core_guard.h"

#include <pthread.h>

bool rc_guard_forked;

/* All signals except the faults, which kill the process if they happen while blocked. */
static sigset_t blockable;

/* The signal mask and the SIGURG action from before Go started. */
static sigset_t loader_mask;
static struct sigaction earlier_sigurg;

static bool go_is_starting;
static struct sigaction go_sigurg;

/* The faults for which Go puts its own handler in front of the host's. */
static struct {
    int signal;
    struct sigaction host_action, go_action;
} shared_faults[] = {{.signal = SIGSEGV}, {.signal = SIGBUS}, {.signal = SIGFPE}};
enum { SHARED_FAULTS = sizeof shared_faults / sizeof *shared_faults };

/* A handler without SA_ONSTACK that runs while its thread is in Go overruns a goroutine's small stack. */
void rc_guard_block_signals(sigset_t *host_mask) {
    pthread_sigmask(SIG_BLOCK, &blockable, host_mask);
}

/* The whole mask is put back, because a thread's first call into Go also unblocks some signals. */
void rc_guard_restore_signals(const sigset_t *host_mask) {
    pthread_sigmask(SIG_SETMASK, host_mask, NULL);
}

/* Go's fault handler can wait for a lock that a thread of the parent held, so a child that crashed would hang
 * instead of dying. A handler that was installed over Go's stays. */
static void give_back_faults(void) {
    for (size_t i = 0; i < SHARED_FAULTS; i++) {
        struct sigaction current;
        sigaction(shared_faults[i].signal, NULL, &current);
        if (current.sa_handler == shared_faults[i].go_action.sa_handler) {
            sigaction(shared_faults[i].signal, &shared_faults[i].host_action, NULL);
        }
    }
}

static void leave_go_in_child(void) {
    if (!rc_guard_forked) {
        rc_guard_forked = true;
        give_back_faults();
    }
}

static bool is_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void run_handler(const struct sigaction *action, int signal, siginfo_t *info, void *context) {
    if (action->sa_flags & SA_SIGINFO) {
        action->sa_sigaction(signal, info, context);
    } else {
        action->sa_handler(signal);
    }
}

/* Go preempts with SIGURG and passes none on, though the host or another Go runtime may need them too. */
static void chain_sigurg(int signal, siginfo_t *info, void *context) {
    run_handler(&go_sigurg, signal, info, context);
    run_handler(&earlier_sigurg, signal, info, context);
}

int __real_sigaction(int signal, const struct sigaction *action, struct sigaction *old);

/* The linker (--wrap=sigaction) sends this library's own calls here, including Go's. Correcting the
 * actions after Go has installed them would leave a moment in which a SIGURG is swallowed, and another Go
 * runtime that loses a SIGURG never preempts that thread again. */
int __wrap_sigaction(int signal, const struct sigaction *action, struct sigaction *old) {
    if (!go_is_starting || action == NULL) {
        return __real_sigaction(signal, action, old);
    }
    /* With Go's handler in its place, programs that the host starts would no longer inherit SIG_IGN. */
    if (signal == SIGPIPE) {
        return __real_sigaction(signal, NULL, old);
    }
    if (signal == SIGURG && is_handler(&earlier_sigurg) && action->sa_handler != earlier_sigurg.sa_handler) {
        struct sigaction chain = go_sigurg = *action;
        chain.sa_sigaction = chain_sigurg;
        return __real_sigaction(signal, &chain, old);
    }
    return __real_sigaction(signal, action, old);
}

static void run_one_shot_handler(int signal, siginfo_t *info, void *context) {
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    for (size_t i = 0; i < SHARED_FAULTS; i++) {
        if (shared_faults[i].signal == signal) {
            run_handler(&shared_faults[i].host_action, signal, info, context);
        }
    }
}

/* Go passes the host's faults on by calling its handler, which ignores SA_RESETHAND. A crash reporter that
 * counts on that flag would be run for ever, and the process would never die. */
static void keep_one_shot_handlers(void) {
    for (size_t i = 0; i < SHARED_FAULTS; i++) {
        const struct sigaction *host_action = &shared_faults[i].host_action;
        if (is_handler(host_action) && (host_action->sa_flags & SA_RESETHAND)) {
            struct sigaction wrapped = *host_action;
            wrapped.sa_sigaction = run_one_shot_handler;
            wrapped.sa_flags |= SA_SIGINFO;
            sigaction(shared_faults[i].signal, &wrapped, NULL);
        }
    }
}

/* Go starts in a constructor without a priority, and so after this constructor. Its threads keep the mask
 * that it starts with. That holds whether the library is linked, preloaded or opened with dlopen. */
__attribute__((constructor(101))) static void before_go_starts(void) {
    sigfillset(&blockable);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        sigdelset(&blockable, faults[i]);
    }
    rc_guard_block_signals(&loader_mask);
    sigaction(SIGURG, NULL, &earlier_sigurg);
    for (size_t i = 0; i < SHARED_FAULTS; i++) {
        sigaction(shared_faults[i].signal, NULL, &shared_faults[i].host_action);
    }
    keep_one_shot_handlers();
    pthread_atfork(NULL, NULL, leave_go_in_child);
    go_is_starting = true;
}

/* Constructors without a priority run in link order, and Go links its own object first. */
__attribute__((constructor)) static void after_go_starts(void) {
    go_is_starting = false;
    for (size_t i = 0; i < SHARED_FAULTS; i++) {
        sigaction(shared_faults[i].signal, NULL, &shared_faults[i].go_action);
    }
    rc_guard_restore_signals(&loader_mask);
}
