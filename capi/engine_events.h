/* The event fast path: a compare-and-swap on the rank's status word, and a countdown.
 *
 * It is in C so that a host's network threads never enter Go. It only records events, and makes no
 * decisions. Its reference is engine/action/statustable/events.go, where each function is documented, and
 * engine_twin_test.go checks that the two agree. It is a header so that it is inlined into the public
 * calls.
 */
#ifndef RC_ENGINE_EVENTS_H
#define RC_ENGINE_EVENTS_H

#include "engine_status_table.h"

/* statustable.Outcome */
typedef enum rc_outcome { RC_FIRST, RC_REPEAT, RC_NEGATIVE, RC_OUTSIDE, RC_STALE, RC_UNSTEADY } rc_outcome;

/* statustable.ChangesPerRank */
#define CHANGES_PER_RANK 4

/* statustable.Word */
#define STATUS_MASK ((UINT64_C(1) << 31) - 1)
#define SN_SHIFT 31
#define CALLBACK_AWAITED (UINT64_C(1) << 47)
#define CALLBACK_SENT (UINT64_C(2) << 47)
#define CALLBACK_FAILED (UINT64_C(3) << 47)
#define CALLBACK_MASK (UINT64_C(3) << 47)
#define REPLY_AWAITED (UINT64_C(1) << 49)
#define REPLY_IN_HOOK (UINT64_C(2) << 49)
#define REPLY_SETTLED (UINT64_C(3) << 49)
#define REPLY_MASK (UINT64_C(3) << 49)
#define DOWN (UINT64_C(1) << 51)
#define LOST (UINT64_C(1) << 52)
#define LINK_SHIFT 53
#define LINK_MASK (UINT64_C(3) << LINK_SHIFT)
#define LINK_CHANGED (UINT64_C(1) << 55)
#define GENERATION_MASK (UINT64_C(0xff) << 56)

/* statustable.Link */
typedef enum rc_link {
    RC_LINK_UP,
    RC_LINK_DOWN_EXIT_UNKNOWN,
    RC_LINK_DOWN_EXIT_LIKELY,
    RC_LINK_DOWN_EXIT_CERTAIN
} rc_link;

/* statustable.Watch */
enum {
    FIRST_EVENTS = 1,
    FIRST_CALLBACKS = 2,
    FIRST_FAILURES = 4,
    SETTLED_REPLIES = 8,
    FAILED_CALLBACKS = 16,
    FAILED_REPLIES = 32,
    COUNTED = FIRST_EVENTS | FIRST_CALLBACKS | FIRST_FAILURES | SETTLED_REPLIES,
    BLOCK_SHIFT = 6,      /* A block is 64 neighbouring ranks, to which a watch can be narrowed. */
    WATCH_BLOCK_SHIFT = 8 /* From this bit up, a watch holds its block's number plus one, or 0 for all. */
};

static inline uint64_t with(uint64_t word, uint64_t mask, uint64_t bits) {
    return (word & ~mask) | bits;
}

static inline uint16_t sn_of(uint64_t word) {
    return (uint16_t)(word >> SN_SHIFT);
}

/* The bit of REPLY_IN_HOOK is set in REPLY_SETTLED too. */
static inline bool answered(uint64_t word) {
    return (word & REPLY_IN_HOOK) != 0;
}

static inline bool awaits_both(uint64_t word) {
    return (word & (CALLBACK_MASK | REPLY_MASK)) == (CALLBACK_AWAITED | REPLY_AWAITED);
}

static inline bool in_world(const rc_status_table *table, int32_t rank) {
    return (uint32_t)rank < (uint32_t)table->world;
}

static inline uint64_t load(const rc_cell *cell) {
    return __atomic_load_n(&cell->word, __ATOMIC_SEQ_CST);
}

/* On failure *old becomes the word that is there. */
static inline bool swap(rc_cell *cell, uint64_t *old, uint64_t next) {
    return __atomic_compare_exchange_n(&cell->word, old, next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static inline void notify(rc_status_table *table, int32_t rank, uint32_t happened) {
    rc_signals *signals = &table->signals;
    uint32_t watch = __atomic_load_n(&signals->watch, __ATOMIC_SEQ_CST);
    uint32_t watched = happened & watch, block = watch >> WATCH_BLOCK_SHIFT;
    if (watched == 0 || (block != 0 && block != ((uint32_t)rank >> BLOCK_SHIFT) + 1)) {
        return;
    }
    bool last = (watched & COUNTED) && __atomic_sub_fetch(&signals->countdown, 1, __ATOMIC_SEQ_CST) == 0;
    if (last || (watched & ~COUNTED)) {
        rc_futex_wake(&table->signals.futex);
    }
}

static inline rc_outcome rc_table_callback(rc_status_table *table, int32_t rank, uint16_t sn,
                                           int32_t result) {
    if (result < 0) {
        return RC_NEGATIVE;
    }
    if (!in_world(table, rank)) {
        return RC_OUTSIDE;
    }
    rc_cell *cell = &table->cells[rank];
    uint64_t old = load(cell);
    do {
        if (sn_of(old) != sn || (old & CALLBACK_MASK) == 0) {
            return RC_STALE;
        }
    } while (!swap(cell, &old, with(old, CALLBACK_MASK, result > 0 ? CALLBACK_FAILED : CALLBACK_SENT)));

    uint32_t happened = result > 0 ? FAILED_CALLBACKS : 0;
    if ((old & CALLBACK_MASK) != CALLBACK_AWAITED) {
        notify(table, rank, happened);
        return RC_REPEAT;
    }
    happened |= (result > 0 ? FIRST_FAILURES : 0) | (awaits_both(old) ? FIRST_EVENTS : 0);
    notify(table, rank, happened | FIRST_CALLBACKS);
    return RC_FIRST;
}

/* Hands *owned over to the table, and sets it to NULL. */
static inline void attach(rc_status_table *table, int32_t rank, uint64_t word, rc_attachment **owned) {
    rc_attachment *attachment = *owned;
    *owned = NULL;
    attachment->rank = rank;
    attachment->word = word;
    attachment->next = __atomic_load_n(&table->attachments, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&table->attachments, &attachment->next, attachment, true,
                                        __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) {
    }
}

/* *attachment may be NULL. It is set to NULL if the table keeps it, and otherwise stays the caller's. */
__attribute__((always_inline)) static inline rc_outcome
rc_table_reply(rc_status_table *table, int32_t rank, uint16_t sn, int32_t status, int64_t now_ns,
               rc_attachment **attachment, uint64_t *replied) {
    if (status < 0) {
        return RC_NEGATIVE;
    }
    if (!in_world(table, rank)) {
        return RC_OUTSIDE;
    }
    rc_cell *cell = &table->cells[rank];
    uint64_t old = load(cell), next, attached = 0;
    do {
        if (sn_of(old) != sn || (old & REPLY_MASK) == 0 ||
            (attached != 0 && ((old ^ attached) & GENERATION_MASK) != 0)) {
            return RC_STALE;
        }
        next = with(old, STATUS_MASK, (uint64_t)status);
        if (!answered(old)) {
            next = with(next, REPLY_MASK, REPLY_IN_HOOK);
        } else if (*attachment != NULL && next != old) {
            if (__atomic_add_fetch(&table->signals.changes, 1, __ATOMIC_SEQ_CST) >
                CHANGES_PER_RANK * (int64_t)table->world) {
                return RC_UNSTEADY;
            }
            attach(table, rank, next, attachment);
            attached = next;
        }
    } while (!swap(cell, &old, next));
    *replied = next;

    uint32_t happened = status > 0 ? FAILED_REPLIES : 0;
    if (answered(old)) {
        notify(table, rank, happened);
        return RC_REPEAT;
    }
    __atomic_store_n(&cell->replied_at_ns, now_ns, __ATOMIC_RELAXED); /* rc_table_settle publishes it. */
    if (*attachment != NULL) {
        attach(table, rank, next, attachment);
    }
    notify(table, rank, happened | (awaits_both(old) ? FIRST_EVENTS : 0));
    return RC_FIRST;
}

static inline void rc_table_settle(rc_status_table *table, int32_t rank, uint64_t replied) {
    rc_cell *cell = &table->cells[rank];
    uint64_t old = load(cell);
    do {
        if ((old & REPLY_MASK) != REPLY_IN_HOOK || (old & GENERATION_MASK) != (replied & GENERATION_MASK)) {
            return; /* A later action has armed the rank again. */
        }
    } while (!swap(cell, &old, with(old, REPLY_MASK, REPLY_SETTLED)));
    notify(table, rank, SETTLED_REPLIES);
}

static inline rc_outcome rc_table_declare_lost(rc_status_table *table, int32_t rank) {
    if (!in_world(table, rank)) {
        return RC_OUTSIDE;
    }
    if (__atomic_fetch_or(&table->cells[rank].word, DOWN | LOST, __ATOMIC_SEQ_CST) & DOWN) {
        return RC_REPEAT;
    }
    rc_futex_wake(&table->signals.futex);
    return RC_FIRST;
}

static inline rc_outcome rc_table_declare_back(rc_status_table *table, int32_t rank) {
    if (!in_world(table, rank)) {
        return RC_OUTSIDE;
    }
    uint64_t old = __atomic_fetch_and(&table->cells[rank].word, ~DOWN, __ATOMIC_SEQ_CST);
    return (old & DOWN) ? RC_FIRST : RC_REPEAT;
}

static inline rc_outcome rc_table_set_link(rc_status_table *table, int32_t rank, rc_link link) {
    if (!in_world(table, rank)) {
        return RC_OUTSIDE;
    }
    rc_cell *cell = &table->cells[rank];
    uint64_t old = load(cell);
    while (!swap(cell, &old, with(old, LINK_MASK, (uint64_t)link << LINK_SHIFT) | LINK_CHANGED)) {
    }
    rc_futex_wake(&table->signals.futex);
    return RC_FIRST;
}

#endif
