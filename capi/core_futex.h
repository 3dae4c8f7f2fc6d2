/* A bell is a futex that counts its rings. A waiter reads it, looks for what it wants, and only then sleeps.
 */
#ifndef RC_CORE_FUTEX_H
#define RC_CORE_FUTEX_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#pragma GCC visibility push(hidden)

void rc_bell_ring(uint32_t *bell);

static inline uint32_t rc_bell_rings(const uint32_t *bell) {
    return __atomic_load_n(bell, __ATOMIC_SEQ_CST);
}

/* Sleeps until the bell has rung more than `rings` times, rc_now_ns reaches until_ns, or a signal comes. */
void rc_bell_sleep(uint32_t *bell, uint32_t rings, int64_t until_ns);

/* Yields the CPU for a few microseconds, and says whether the bell has rung by then. Where it mostly has,
 * this costs less than being put to sleep and woken. */
bool rc_bell_linger(const uint32_t *bell, uint32_t rings);

static inline int64_t rc_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline int64_t rc_now_ns(void) {
    return rc_read_clock(CLOCK_MONOTONIC);
}

#pragma GCC visibility pop

#endif
