/* The C half of a rankcall_engine: its hooks, its board, and who is running an action. */
#ifndef RC_ENGINE_H
#define RC_ENGINE_H

#include <pthread.h>

#include "core_handle.h"
#include "core_log.h"

#pragma GCC visibility push(hidden)

/* A function and its user pointer. The function is set last and once, so events read both without a lock. */
typedef struct rc_type_hooks {
    _Atomic rankcall_reply_hook reply_hook;
    void *reply_hook_user;
    _Atomic rankcall_parser parser;
    void *parser_user;
} rc_type_hooks;

typedef enum rc_activity { RC_IDLE, RC_INITIALIZING, RC_RUNNING, RC_CANCELLING } rc_activity;

typedef struct rc_engine {
    /* Fixed at creation. */
    rc_object decider; /* The Go half. */
    rc_sink sink;
    rankcall_parser default_parser;
    void *default_parser_user;
    int32_t message_types;

    /* NULL until the engine is initialised. Only the thread that moved `activity` from RC_IDLE may replace it
     * or touch the send function. */
    rc_board *_Atomic board;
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

/* Takes the engine from RC_IDLE to `activity`, or gives RANKCALL_ERR_BUSY. */
rankcall_code rc_engine_occupy(rc_engine *engine, rc_activity activity, rankcall_error *error);

/* Waiting for events on a replaced board could deadlock with their hooks, so it lingers until the thread that
 * occupies the engine finds itself alone. */
void rc_engine_free_old_boards(rc_board *board, rc_pin pin);

static inline rankcall_code rc_engine_board(rc_engine *engine, rc_board **board, rankcall_error *error) {
    *board = atomic_load(&engine->board);
    return *board != NULL ? RANKCALL_OK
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
