/* Handles: numbers that name the library's objects, and are safe to use while another thread closes them. */
#ifndef RC_HANDLE_H
#define RC_HANDLE_H

#include <stdatomic.h>

#include "guard.h"

#pragma GCC visibility push(hidden)

typedef enum rc_kind { RC_ENGINE = 1, RC_REPORT } rc_kind;

/* A handle is, from the top: 8 bits of kind, 40 that count the handles ever opened, and 16 of slot. */
enum { RC_SLOTS = 1 << 16, RC_KIND_SHIFT = 56, RC_STRIPES = 16 };

/* Slots are reused and never freed, so a stale handle can always be looked up. */
typedef struct rc_slot {
    _Atomic uintptr_t handle; /* 0 unless open. */
    void *object;
    struct rc_slot *next_free;
    uint32_t index;
    /* Calls in progress. Each thread counts on one stripe, so that events share no cache line here. */
    struct {
        _Alignas(64) atomic_uint count;
    } pins[RC_STRIPES];
} rc_slot;

/* Keeps an object from being freed during one call. It lives on that call's stack. */
typedef struct rc_pin {
    rc_slot *slot;
    atomic_uint *count; /* NULL unless pinned. */
    struct rc_pin *outer;
} rc_pin;

typedef struct rc_thread {
    rc_pin *innermost;
    uint32_t stripe; /* Plus one; 0 until the thread's first call. */
} rc_thread;

/* Go's own thread-local variable already puts all of this library's in static storage, so keep this small. */
extern _Thread_local rc_thread rc_this_thread __attribute__((tls_model("initial-exec")));
extern rc_slot *_Atomic rc_slots[RC_SLOTS];

uint32_t rc_handle_next_stripe(void);
__attribute__((cold)) rankcall_code rc_handle_unknown(const void *handle, rc_kind kind,
                                                      rankcall_error *error);

/* Declares a pin that is released however its scope ends, by an exception from the host's code too. */
#define RC_PIN(name) __attribute__((cleanup(rc_handle_unpin))) rc_pin name = {0}

static inline void rc_handle_unpin(rc_pin *pin) {
    if (pin->count != NULL) {
        rc_this_thread.innermost = pin->outer;
        atomic_fetch_sub_explicit(pin->count, 1, memory_order_release);
        pin->count = NULL;
    }
}

/* On success the object is pin->slot->object. */
static inline rankcall_code rc_handle_pin(rc_pin *pin, const void *handle, rc_kind kind,
                                          rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    uintptr_t number = (uintptr_t)handle;
    rc_slot *slot = atomic_load_explicit(&rc_slots[number % RC_SLOTS], memory_order_acquire);
    /* Looking before counting keeps a flood of stale calls from holding up the slot's next closer. */
    if (slot == NULL || number >> RC_KIND_SHIFT != kind || atomic_load(&slot->handle) != number) {
        return rc_handle_unknown(handle, kind, error);
    }
    rc_thread *thread = &rc_this_thread;
    if (thread->stripe == 0) {
        thread->stripe = rc_handle_next_stripe() + 1;
    }
    *pin = (rc_pin){slot, &slot->pins[thread->stripe - 1].count, thread->innermost};
    thread->innermost = pin;
    atomic_fetch_add(pin->count, 1);
    /* A closer clears the handle and then reads the counts, so it sees this pin or this sees the closing. */
    if (atomic_load(&slot->handle) != number) {
        rc_handle_unpin(pin);
        return rc_handle_unknown(handle, kind, error);
    }
    return RANKCALL_OK;
}

rankcall_code rc_handle_open(rc_kind kind, void *object, void **handle, rankcall_error *error);

/* Whether no other call has the object pinned. */
bool rc_handle_alone(const rc_pin *pin);

/* Turns new calls away. It fails if another thread closed the handle first, or if this thread is within
 * another call on it. On success the caller ends what the calls in progress wait for, then retires it. */
rankcall_code rc_handle_close(const rc_pin *pin, const void *handle, rankcall_error *error);

/* Unpins, and waits for the other calls to return. The object is then the caller's to free. */
void rc_handle_retire(rc_pin *pin);

#pragma GCC visibility pop

#endif
