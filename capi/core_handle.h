/* Handles: numbers that name the library's objects, and are safe to use while another thread closes them.
 *
 * An object is never freed while a call has its handle pinned. A call pins a handle by writing it into its
 * thread's own record and then checking that the handle is still open. A thread that destroys the object
 * closes the handle and then waits until no record holds it. Each side needs a memory barrier between its
 * write and its read. An engine has many events and is closed once, so the closing thread has the kernel
 * run the barrier on every thread (membarrier), and an event's pin costs no atomic instruction.
 */
#ifndef RC_CORE_HANDLE_H
#define RC_CORE_HANDLE_H

#include <stdatomic.h>

#include "core_guard.h"

#pragma GCC visibility push(hidden)

typedef enum rc_kind {
    RC_ENGINE = 1,
    RC_REPORT,
    RC_CONTROLLER,
    RC_WORKER,
    RC_DGL_SENDER,
    RC_DGL_RECEIVER,
    RC_FUTURE,
    RC_BUS,
    RC_RPC,
    RC_PS_CLIENT,
    RC_PS_SERVER,
    RC_SNAPSHOT_KEEPER,
    RC_SNAPSHOT_RANK,
    RC_SNAPSHOT_CLIENT,
    RC_SNAPSHOT_GENERATION,
    RC_RELAY,
    RC_DGL_NODE
} rc_kind;

/* A handle is, from the top: 8 bits of kind, 40 that count the handles ever opened, and 16 of slot. */
enum { RC_SLOTS = 1 << 16, RC_KIND_SHIFT = 56 };

typedef struct rc_slot {
    _Atomic uintptr_t handle; /* 0 unless open. */
    void *object;             /* While the slot is free, the next free slot. */
} rc_slot;

extern rc_slot rc_slots[RC_SLOTS];

/* The place in a thread's record that holds a handle for one call. NULL if the handle could not be pinned. */
typedef _Atomic uintptr_t *rc_pin;

/* This thread's first place; NULL before its first call, and always where the kernel has no membarrier. */
extern _Thread_local rc_pin rc_first_pin __attribute__((tls_model("initial-exec")));

static inline void rc_handle_unpin(rc_pin *pin) {
    if (*pin != NULL) {
        atomic_store_explicit(*pin, 0, memory_order_release);
    }
}

/* Pins with a barrier of its own, or says why it cannot. */
rankcall_code rc_handle_pin_slowly(rc_pin *pin, const void *handle, rc_kind kind, rankcall_error *error);

/* Pins an engine without a barrier, or returns NULL if the slow way is needed. It tries the record's first
 * two places, because an event may come from within the send function, whose call holds the first. */
static inline rc_pin rc_handle_pin_quickly(const void *handle, rc_kind kind) {
    uintptr_t number = (uintptr_t)handle;
    rc_pin pin = rc_first_pin;
    if (kind != RC_ENGINE || pin == NULL || rc_guard_forked || number >> RC_KIND_SHIFT != kind) {
        return NULL;
    }
    if (atomic_load_explicit(pin, memory_order_relaxed) != 0 &&
        atomic_load_explicit(++pin, memory_order_relaxed) != 0) {
        return NULL;
    }
    atomic_store_explicit(pin, number, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&rc_slots[number % RC_SLOTS].handle, memory_order_acquire) != number) {
        rc_handle_unpin(&pin);
        return NULL;
    }
    return pin;
}

/* Declares `pin`, which holds the handle until the scope ends, even if the host's code throws; or returns
 * the error. */
#define RC_PIN(handle, kind, error)                                                                          \
    __attribute__((cleanup(rc_handle_unpin))) rc_pin pin = rc_handle_pin_quickly(handle, kind);              \
    if (__builtin_expect(pin == NULL, false)) {                                                              \
        rc_pin slow_pin;                                                                                     \
        RC_TRY(rc_handle_pin_slowly(&slow_pin, handle, kind, error));                                        \
        pin = slow_pin;                                                                                      \
    }

/* The object of a pinned handle. */
static inline void *rc_handle_object(const void *handle) {
    return rc_slots[(uintptr_t)handle % RC_SLOTS].object;
}

rankcall_code rc_handle_open(rc_kind kind, void *object, void **handle, rankcall_error *error);

/* Returns whether no other call has the handle pinned. A call that pins it later sees all that this thread
 * has written. */
bool rc_handle_is_only_pin(rc_pin pin);

/* Makes new calls on the handle fail. It fails itself if another thread closed the handle first, or if
 * this thread is within another call on it. On success the caller must wake the calls in progress, and
 * then call rc_handle_retire. */
rankcall_code rc_handle_close(rc_pin pin, rankcall_error *error);

/* Waits for the other calls on the handle to return. The caller may then free the object. */
void rc_handle_retire(rc_pin pin);

#pragma GCC visibility pop

#endif
