/* RC_GO, the only way to call Go. docs/architecture.md lists the hazards that it guards against. */
#ifndef RC_CORE_GUARD_H
#define RC_CORE_GUARD_H

#include <signal.h>
#include <stdbool.h>

#include "core_base.h"

#pragma GCC visibility push(hidden)

/* Calls a Go export that returns a rankcall_code. No export may be called in any other way.
 *
 * The export runs on the host's thread with signals blocked. So it must not wait for a peer; and it may write
 * to a socket only with MSG_NOSIGNAL, or the host gets the SIGPIPE. */
#define RC_GO(error, call)                                                                                   \
    ({                                                                                                       \
        sigset_t host_mask;                                                                                  \
        rankcall_code go_code = rc_guard_check(error);                                                       \
        if (go_code == RANKCALL_OK) {                                                                        \
            rc_guard_block_signals(&host_mask);                                                              \
            go_code = (call);                                                                                \
            rc_guard_restore_signals(&host_mask);                                                            \
        }                                                                                                    \
        go_code;                                                                                             \
    })

extern bool rc_guard_forked;

/* Refuses a call in a forked child, where Go's threads are gone and any lock may be held for ever. Every
 * public function starts with this, or with RC_PIN, which calls it. */
static inline rankcall_code rc_guard_check(rankcall_error *error) {
    if (__builtin_expect(rc_guard_forked, false)) {
        return rc_fail(error, RANKCALL_ERR_FORKED,
                       "rankcall was loaded before this process was forked, and cannot run here; start the "
                       "process with spawn or exec instead");
    }
    return RANKCALL_OK;
}

void rc_guard_block_signals(sigset_t *host_mask);
void rc_guard_restore_signals(const sigset_t *host_mask);

#pragma GCC visibility pop

#endif
