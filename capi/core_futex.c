#include "core_futex.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NS_PER_SECOND INT64_C(1000000000)
#define LINGER_NS 50000

void rc_bell_ring(uint32_t *bell) {
    __atomic_add_fetch(bell, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

void rc_bell_sleep(uint32_t *bell, uint32_t rings, int64_t until_ns) {
    struct timespec until = {.tv_sec = until_ns / NS_PER_SECOND, .tv_nsec = until_ns % NS_PER_SECOND};
    syscall(SYS_futex, bell, FUTEX_WAIT_BITSET_PRIVATE, rings, until_ns == INT64_MAX ? NULL : &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

bool rc_bell_linger(const uint32_t *bell, uint32_t rings) {
    for (int64_t end_ns = rc_now_ns() + LINGER_NS; rc_bell_rings(bell) == rings; sched_yield()) {
        if (rc_now_ns() >= end_ns) {
            return false;
        }
    }
    return true;
}
