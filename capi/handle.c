#include "handle.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

_Static_assert(sizeof(uintptr_t) == 8, "a handle needs 64 bits");

_Thread_local rc_thread rc_this_thread __attribute__((tls_model("initial-exec")));
rc_slot *_Atomic rc_slots[RC_SLOTS];

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* Guards these three. */
static rc_slot *free_slots;
static uint32_t slots_made;
static uintptr_t handles_opened;

static const char *const kind_names[] = {[RC_ENGINE] = "engine", [RC_REPORT] = "report"};

uint32_t rc_handle_next_stripe(void) {
    static atomic_uint threads;
    return atomic_fetch_add(&threads, 1) % RC_STRIPES;
}

rankcall_code rc_handle_unknown(const void *handle, rc_kind kind, rankcall_error *error) {
    return rc_failf(error, RANKCALL_ERR_HANDLE, "the %s handle is %s", kind_names[kind],
                    handle == NULL ? "NULL" : "not open: it was destroyed, or never was one");
}

static rc_slot *take_slot(void) {
    rc_slot *slot = free_slots;
    if (slot != NULL) {
        free_slots = slot->next_free;
    } else if (slots_made < RC_SLOTS && (slot = aligned_alloc(_Alignof(rc_slot), sizeof *slot)) != NULL) {
        memset(slot, 0, sizeof *slot);
        slot->index = slots_made++;
        atomic_store(&rc_slots[slot->index], slot);
    }
    return slot;
}

rankcall_code rc_handle_open(rc_kind kind, void *object, void **handle, rankcall_error *error) {
    pthread_mutex_lock(&table_lock);
    rc_slot *slot = take_slot();
    uintptr_t serial = ++handles_opened * RC_SLOTS % ((uintptr_t)1 << RC_KIND_SHIFT);
    pthread_mutex_unlock(&table_lock);
    if (slot == NULL) {
        return rc_failf(error, RANKCALL_ERR_RESOURCE, "no room for another handle; the limit is %d",
                        RC_SLOTS);
    }
    uintptr_t number = (uintptr_t)kind << RC_KIND_SHIFT | serial | slot->index;
    slot->object = object;
    atomic_store(&slot->handle, number);
    *handle = (void *)number;
    return RANKCALL_OK;
}

static unsigned count_pins(rc_slot *slot) {
    unsigned pins = 0;
    for (int stripe = 0; stripe < RC_STRIPES; stripe++) {
        pins += atomic_load(&slot->pins[stripe].count);
    }
    return pins;
}

bool rc_handle_alone(const rc_pin *pin) {
    return count_pins(pin->slot) == 1;
}

rankcall_code rc_handle_close(const rc_pin *pin, const void *handle, rankcall_error *error) {
    uintptr_t number = (uintptr_t)handle;
    rc_kind kind = (rc_kind)(number >> RC_KIND_SHIFT);
    for (const rc_pin *outer = pin->outer; outer != NULL; outer = outer->outer) {
        if (outer->slot == pin->slot) {
            return rc_failf(
                error, RANKCALL_ERR_STATE,
                "wrong state: the %s cannot be destroyed from its own send function, hook or sink",
                kind_names[kind]);
        }
    }
    if (!atomic_compare_exchange_strong(&pin->slot->handle, &number, 0)) {
        return rc_handle_unknown(handle, kind, error);
    }
    return RANKCALL_OK;
}

void rc_handle_retire(rc_pin *pin) {
    rc_slot *slot = pin->slot;
    rc_handle_unpin(pin);
    /* Polling here spares every event a look at whether someone waits. */
    while (count_pins(slot) > 0) {
        nanosleep(&(struct timespec){.tv_nsec = 200 * 1000}, NULL);
    }
    pthread_mutex_lock(&table_lock);
    slot->next_free = free_slots;
    free_slots = slot;
    pthread_mutex_unlock(&table_lock);
}
