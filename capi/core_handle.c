#include "core_handle.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

_Static_assert(sizeof(uintptr_t) == 8, "a handle needs 64 bits");

/* The kernel headers that go with glibc 2.17 have none of these. */
#ifndef SYS_membarrier
#ifdef __x86_64__
#define SYS_membarrier 324
#else
#define SYS_membarrier 283
#endif
#endif
enum { BARRIER_ON_ALL_THREADS = 1 << 3, REGISTER_FOR_BARRIERS = 1 << 4 };

/* The pins that one thread can hold at once. With 14, its record fits 128 bytes. */
enum { MAX_DEPTH = 14 };

/* The handles that one thread's calls have pinned, outermost first. A record is never freed, so the list
 * can be read without a lock: when its thread ends, another thread reuses it. */
typedef struct pin_record {
    _Alignas(128) _Atomic uintptr_t pins[MAX_DEPTH];
    struct pin_record *next;
    atomic_bool taken;
} pin_record;

static pin_record *_Atomic records;
static pthread_key_t record_key;
static bool has_record_key, has_membarrier;

/* Go's runtime forces all thread-local variables of this library into static TLS, which is scarce, so there
 * is only this pointer. */
_Thread_local rc_pin rc_first_pin __attribute__((tls_model("initial-exec")));

rc_slot rc_slots[RC_SLOTS];

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER; /* Guards these three. */
static rc_slot *free_slots;
static uint32_t slots_used;
static uintptr_t handles_opened;

static const char *const kind_names[] = {[RC_ENGINE] = "engine",
                                         [RC_REPORT] = "report",
                                         [RC_CONTROLLER] = "controller",
                                         [RC_WORKER] = "worker",
                                         [RC_DGL_SENDER] = "sender",
                                         [RC_DGL_RECEIVER] = "receiver",
                                         [RC_FUTURE] = "future",
                                         [RC_BUS] = "bus",
                                         [RC_RPC] = "RPC server",
                                         [RC_PS_CLIENT] = "client",
                                         [RC_PS_SERVER] = "server",
                                         [RC_SNAPSHOT_KEEPER] = "keeper",
                                         [RC_SNAPSHOT_RANK] = "rank",
                                         [RC_SNAPSHOT_CLIENT] = "client",
                                         [RC_SNAPSHOT_GENERATION] = "generation",
                                         [RC_RELAY] = "relay",
                                         [RC_DGL_NODE] = "node"};

static rc_kind kind_of(uintptr_t number) {
    return (rc_kind)(number >> RC_KIND_SHIFT);
}

static rankcall_code not_open(uintptr_t number, rc_kind kind, rankcall_error *error) {
    return rc_failf(error, RANKCALL_ERR_HANDLE, "the %s handle is %s", kind_names[kind],
                    number == 0 ? "NULL" : "not open: it was destroyed, or never was one");
}

static void release_record(void *own) {
    rc_first_pin = NULL;
    atomic_store(&((pin_record *)own)->taken, false);
}

static void set_up(void) {
    has_record_key = pthread_key_create(&record_key, release_record) == 0;
    has_membarrier = syscall(SYS_membarrier, REGISTER_FOR_BARRIERS, 0, 0) == 0;
}

static pin_record *take_record(void) {
    for (pin_record *old = records; old != NULL; old = old->next) {
        if (!atomic_exchange(&old->taken, true)) {
            return old;
        }
    }
    pin_record *fresh = aligned_alloc(_Alignof(pin_record), sizeof *fresh);
    if (fresh != NULL) {
        *fresh = (pin_record){.next = records, .taken = true};
        while (!atomic_compare_exchange_weak(&records, &fresh->next, fresh)) {
        }
    }
    return fresh;
}

static pin_record *own_record(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    if (!has_record_key) {
        return NULL;
    }
    pin_record *own = pthread_getspecific(record_key);
    if (own == NULL && (own = take_record()) != NULL) {
        if (pthread_setspecific(record_key, own) != 0) {
            release_record(own);
            return NULL;
        }
        rc_first_pin = has_membarrier ? own->pins : NULL;
    }
    return own;
}

rankcall_code rc_handle_pin_slowly(rc_pin *pin, const void *handle, rc_kind kind, rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    uintptr_t number = (uintptr_t)handle;
    rc_slot *slot = &rc_slots[number % RC_SLOTS];
    if (kind_of(number) != kind || slot->handle != number) {
        return not_open(number, kind, error);
    }
    pin_record *own = own_record();
    if (own == NULL) {
        return rc_fail(error, RANKCALL_ERR_RESOURCE, "out of memory or of thread-specific keys");
    }
    for (*pin = own->pins; **pin != 0;) {
        if (++*pin == own->pins + MAX_DEPTH) {
            return rc_failf(error, RANKCALL_ERR_RESOURCE, "hooks have nested more than %d calls", MAX_DEPTH);
        }
    }
    **pin = number;
    if (slot->handle != number) {
        rc_handle_unpin(pin);
        return not_open(number, kind, error);
    }
    return RANKCALL_OK;
}

rankcall_code rc_handle_open(rc_kind kind, void *object, void **handle, rankcall_error *error) {
    pthread_mutex_lock(&table_lock);
    rc_slot *slot = free_slots;
    if (slot != NULL) {
        free_slots = slot->object;
    } else if (slots_used < RC_SLOTS) {
        slot = &rc_slots[slots_used++];
    }
    uintptr_t serial = ++handles_opened * RC_SLOTS % ((uintptr_t)1 << RC_KIND_SHIFT);
    pthread_mutex_unlock(&table_lock);
    if (slot == NULL) {
        return rc_failf(error, RANKCALL_ERR_RESOURCE, "no more than %d handles can be open", RC_SLOTS);
    }
    uintptr_t number = (uintptr_t)kind << RC_KIND_SHIFT | serial | (uintptr_t)(slot - rc_slots);
    slot->object = object;
    slot->handle = number;
    *handle = (void *)number;
    return RANKCALL_OK;
}

static bool pinned_in(const pin_record *in, rc_pin besides) {
    for (int depth = 0; depth < MAX_DEPTH; depth++) {
        if (&in->pins[depth] != besides && in->pins[depth] == *besides) {
            return true;
        }
    }
    return false;
}

/* Makes every quick pin so far visible to this thread, and this thread's writes visible to every later
 * pin. */
static void sync_with_quick_pins(rc_pin pin) {
    if (has_membarrier && kind_of(*pin) == RC_ENGINE) {
        syscall(SYS_membarrier, BARRIER_ON_ALL_THREADS, 0, 0);
    }
}

bool rc_handle_is_only_pin(rc_pin pin) {
    sync_with_quick_pins(pin);
    for (const pin_record *other = records; other != NULL; other = other->next) {
        if (pinned_in(other, pin)) {
            return false;
        }
    }
    return true;
}

rankcall_code rc_handle_close(rc_pin pin, rankcall_error *error) {
    uintptr_t number = *pin, open = number;
    if (pinned_in(own_record(), pin)) {
        return rc_failf(error, RANKCALL_ERR_STATE,
                        "wrong state: the %s cannot be destroyed from its own send function, hook or sink",
                        kind_names[kind_of(number)]);
    }
    if (!atomic_compare_exchange_strong(&rc_slots[number % RC_SLOTS].handle, &open, 0)) {
        return not_open(number, kind_of(number), error);
    }
    return RANKCALL_OK;
}

void rc_handle_retire(rc_pin pin) {
    sync_with_quick_pins(pin);
    for (const pin_record *other = records; other != NULL; other = other->next) {
        /* This polls, so that an event need not check whether a thread waits for it. */
        while (pinned_in(other, pin)) {
            nanosleep(&(struct timespec){.tv_nsec = 200 * 1000}, NULL);
        }
    }
    rc_slot *slot = &rc_slots[*pin % RC_SLOTS];
    pthread_mutex_lock(&table_lock);
    slot->object = free_slots;
    free_slots = slot;
    pthread_mutex_unlock(&table_lock);
}
