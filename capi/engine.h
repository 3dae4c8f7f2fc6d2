/* The C half of a rankcall_engine: its hooks, its status table, and whether an action is running. */
#ifndef RC_ENGINE_H
#define RC_ENGINE_H

#include <pthread.h>

#include "core_handle.h"
#include "core_log.h"

#pragma GCC visibility push(hidden)

/* The reply hook and the parser of one message type. Each function is set once, and after its user
 * pointer, so events can read both without a lock. */
typedef struct rc_type_hooks {
    _Atomic rankcall_reply_hook reply_hook;
    void *reply_hook_user;
    _Atomic rankcall_parser parser;
    void *parser_user;
} rc_type_hooks;

typedef enum rc_activity { RC_IDLE, RC_INITIALIZING, RC_RUNNING, RC_CANCELLING } rc_activity;

/* One thread at a time owns an engine: the thread that moved `activity` away from RC_IDLE. Only that
 * thread steps the Go half or initialises it. Events, cancels and reports may come from any thread that
 * has the handle pinned. */
typedef struct rc_engine {
    /* Fixed at creation. */
    rc_object object; /* The Go half. */
    rc_sink sink;
    rankcall_parser default_parser;
    void *default_parser_user;
    int32_t message_types;

    /* `table` is NULL until the engine is initialised. Only the owning thread may replace it, or use
     * `send` and `send_user`. */
    rc_status_table *_Atomic table;
    rankcall_send send;
    void *send_user;
    _Atomic rc_activity activity;
    atomic_bool destroyed;

    pthread_mutex_t hooks_lock; /* Held to register a hook, and to read the status hook. */
    rankcall_status_hook status_hook;
    void *status_hook_user;
    rc_type_hooks hooks[]; /* By message type. */
} rc_engine;

/* Declares `name`, the engine of a handle, pinned until the scope ends; or returns the error. */
#define RC_USE_ENGINE(name, handle, error)                                                                   \
    RC_PIN(handle, RC_ENGINE, error)                                                                         \
    rc_engine *name = rc_handle_object(handle)

/* Makes this thread the engine's owner by moving it from RC_IDLE to `activity`, or gives
 * RANKCALL_ERR_BUSY. */
rankcall_code rc_engine_acquire(rc_engine *engine, rc_activity activity, rankcall_error *error);

/* Frees the tables that `table` has replaced, if no other call has the engine pinned; otherwise a later
 * call frees them. Waiting for the events that still use an old table could deadlock with their hooks.
 * Only the owning thread may call this. */
void rc_engine_free_old_tables(rc_status_table *table, rc_pin pin);

static inline rankcall_code rc_engine_table(rc_engine *engine, rc_status_table **table,
                                            rankcall_error *error) {
    *table = atomic_load(&engine->table);
    return *table != NULL ? RANKCALL_OK
                          : rc_fail(error, RANKCALL_ERR_STATE, "wrong state: the engine is not initialised");
}

static inline rankcall_code rc_engine_check_type(const rc_engine *engine, int32_t type,
                                                 rankcall_error *error) {
    return type >= 0 && type < engine->message_types
               ? RANKCALL_OK
               : rc_fail(error, RANKCALL_ERR_ARGUMENT,
                         "bad argument: the message type is outside the protocol");
}

#pragma GCC visibility pop

#endif
