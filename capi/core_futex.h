/* Futexes that count their wake-ups, and the clock that their timeouts use.
 *
 * A waiter reads the count, then checks its condition, and only then waits with the count that it read. A
 * wake-up in between has changed the count, so the wait returns at once and the wake-up is not lost.
 */
#ifndef RC_CORE_FUTEX_H
#define RC_CORE_FUTEX_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#pragma GCC visibility push(hidden)

/* Adds one to the count, and wakes every waiter. */
void rc_futex_wake(uint32_t *futex);

static inline uint32_t rc_futex_wakeups(const uint32_t *futex) {
    return __atomic_load_n(futex, __ATOMIC_SEQ_CST);
}

/* Sleeps until the count differs from `wakeups`, rc_now_ns reaches until_ns, or a signal comes. INT64_MAX
 * means no deadline. */
void rc_futex_wait(uint32_t *futex, uint32_t wakeups, int64_t until_ns);

/* Yields the CPU for up to 50 microseconds, and returns whether the count has changed from `wakeups`.
 * Where a wake-up usually comes that soon, this costs less than being put to sleep and woken. */
bool rc_futex_spin(const uint32_t *futex, uint32_t wakeups);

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
