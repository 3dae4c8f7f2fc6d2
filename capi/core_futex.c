#include "core_futex.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NS_PER_SECOND INT64_C(1000000000)
#define SPIN_NS 50000

void rc_futex_wake(uint32_t *futex) {
    __atomic_add_fetch(futex, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, futex, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void rc_futex_wait(uint32_t *futex, uint32_t wakeups, int64_t until_ns) {
    struct timespec until = {.tv_sec = until_ns / NS_PER_SECOND, .tv_nsec = until_ns % NS_PER_SECOND};
    syscall(SYS_futex, futex, FUTEX_WAIT_BITSET_PRIVATE, wakeups, until_ns == INT64_MAX ? NULL : &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

bool rc_futex_spin(const uint32_t *futex, uint32_t wakeups) {
    for (int64_t end_ns = rc_now_ns() + SPIN_NS; rc_futex_wakeups(futex) == wakeups; sched_yield()) {
        if (rc_now_ns() >= end_ns) {
            return false;
        }
    }
    return true;
}
