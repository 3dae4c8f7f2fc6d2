/* Keeps the Go runtime and the host process from harming each other. */
#include "guard.h"

#include <pthread.h>

bool rc_guard_forked;

/* All signals but the faults, which kill the process if they happen while blocked. */
static sigset_t blockable;

/* How the process stood before Go started. */
static sigset_t loader_mask;
static struct sigaction host_sigpipe, earlier_sigurg;

static struct sigaction go_sigurg;

/* A handler without SA_ONSTACK that runs while its thread is in Go overruns a goroutine's small stack. */
void rc_guard_block_signals(sigset_t *host_mask) {
    pthread_sigmask(SIG_BLOCK, &blockable, host_mask);
}

/* The whole mask is put back, because a thread's first call into Go also unblocks some signals. */
void rc_guard_restore_signals(const sigset_t *host_mask) {
    pthread_sigmask(SIG_SETMASK, host_mask, NULL);
}

static void mark_forked(void) {
    rc_guard_forked = true;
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

/* Go starts in a constructor without a priority, so after this one, and its threads keep the mask that it
 * starts with. That holds whether the library is linked, preloaded or opened with dlopen. */
__attribute__((constructor(101))) static void before_go_starts(void) {
    sigfillset(&blockable);
    const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        sigdelset(&blockable, faults[i]);
    }
    rc_guard_block_signals(&loader_mask);
    sigaction(SIGPIPE, NULL, &host_sigpipe);
    sigaction(SIGURG, NULL, &earlier_sigurg);
    pthread_atfork(NULL, NULL, mark_forked);
}

/* Constructors without a priority run in link order, and Go links its own object first. */
__attribute__((constructor)) static void after_go_starts(void) {
    /* With Go's handler in its place, programs that the host starts would no longer inherit SIG_IGN. */
    sigaction(SIGPIPE, &host_sigpipe, NULL);

    sigaction(SIGURG, NULL, &go_sigurg);
    if (is_handler(&earlier_sigurg) && go_sigurg.sa_handler != earlier_sigurg.sa_handler) {
        struct sigaction chain = go_sigurg;
        chain.sa_sigaction = chain_sigurg;
        sigaction(SIGURG, &chain, NULL);
    }
    rc_guard_restore_signals(&loader_mask);
}
