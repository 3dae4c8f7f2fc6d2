/* The public calls that create, initialise and destroy an engine, and register its hooks. */
#include "engine.h"

#include "_cgo_export.h"
#include "core_structs.h"

static rankcall_code out_of_memory(rankcall_error *error) {
    return rc_fail(error, RANKCALL_ERR_RESOURCE, "out of memory");
}

rankcall_code rankcall_policy_parse(const char *text, int32_t *policy, rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(text, error);
    RC_NEED(policy, error);
    return RC_GO(error, rc_go_policy_parse((char *)text, policy, error));
}

rankcall_code rankcall_link_grace_parse(const char *text, int64_t *grace_ms, rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(text, error);
    RC_NEED(grace_ms, error);
    return RC_GO(error, rc_go_link_grace_parse((char *)text, grace_ms, error));
}

/* Checks what Go must be able to trust before it reads a protocol, and copies it; Go checks the rest. */
static rankcall_code read_protocol(const rankcall_protocol *protocol, rankcall_protocol *copy,
                                   rankcall_error *error) {
    RC_INPUT(rankcall_protocol, protocol, error);
    if (protocol->op_count > RANKCALL_MAX_OPS) {
        return rc_failf(error, RANKCALL_ERR_ARGUMENT, "bad argument: a protocol has 1 to %d ops, not %zu",
                        RANKCALL_MAX_OPS, protocol->op_count);
    }
    *copy = *protocol;
    return RC_CHECK(rankcall_op, protocol->ops, protocol->op_count, error);
}

static void free_engine(rc_engine *engine) {
    (void)RC_GO(NULL, rc_go_engine_destroy(engine->object, NULL));
    rc_table_free(engine->table);
    pthread_mutex_destroy(&engine->hooks_lock);
    free(engine);
}

rankcall_code rankcall_engine_create(const rankcall_engine_config *config, rankcall_engine **engine,
                                     rankcall_error *error) {
    static const rankcall_engine_config defaults = {.struct_size = sizeof defaults};
    RC_TRY(rc_guard_check(error));
    RC_NEED(engine, error);
    *engine = NULL;
    config = config != NULL ? config : &defaults;
    RC_INPUT(rankcall_engine_config, config, error);
    rankcall_protocol protocol = {0};
    if (config->protocol != NULL) {
        RC_TRY(read_protocol(config->protocol, &protocol, error));
    }

    rc_object object;
    int32_t types;
    RC_TRY(RC_GO(error, rc_go_engine_create((rankcall_engine_config *)config, &object, &types, error)));
    rc_engine *made = calloc(1, sizeof *made + (size_t)types * sizeof *made->hooks);
    if (made == NULL) {
        (void)RC_GO(NULL, rc_go_engine_destroy(object, NULL));
        return out_of_memory(error);
    }
    made->object = object;
    made->message_types = types;
    made->sink = (rc_sink){config->log_sink, config->log_user};
    made->default_parser = protocol.parser;
    made->default_parser_user = protocol.parser_user;
    pthread_mutex_init(&made->hooks_lock, NULL);

    void *handle = NULL;
    rankcall_code code = rc_handle_open(RC_ENGINE, made, &handle, error);
    if (code != RANKCALL_OK) {
        free_engine(made);
    }
    *engine = handle;
    return code;
}

rankcall_code rc_engine_acquire(rc_engine *engine, rc_activity activity, rankcall_error *error) {
    rc_activity found = RC_IDLE;
    if (atomic_compare_exchange_strong(&engine->activity, &found, activity)) {
        return RANKCALL_OK;
    }
    return rc_fail(error, RANKCALL_ERR_BUSY,
                   found == RC_INITIALIZING ? "the engine is being initialised" : "an action is running");
}

void rc_engine_free_old_tables(rc_status_table *table, rc_pin pin) {
    if (table->replaced != NULL && rc_handle_is_only_pin(pin)) {
        rc_table_free(table->replaced);
        table->replaced = NULL;
    }
}

static rankcall_code replace_table(rc_engine *engine, rc_pin pin, int32_t world_size, rankcall_error *error) {
    rc_status_table *table = rc_table_new(world_size);
    if (table == NULL) {
        return out_of_memory(error);
    }
    /* C reads the variable, because Go sees only the environment that the process started with. */
    char *time_limit = getenv("TTP_NORMAL_ACTION_TIME_LIMIT");
    rankcall_code code = RC_GO(error, rc_go_engine_initialize(engine->object, table, time_limit, error));
    if (code != RANKCALL_OK) {
        rc_table_free(table);
        return code;
    }
    table->replaced = atomic_exchange(&engine->table, table);
    rc_engine_free_old_tables(table, pin);
    return RANKCALL_OK;
}

rankcall_code rankcall_engine_initialize(rankcall_engine *handle, rankcall_send send, void *user,
                                         int32_t world_size, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    RC_NEED(send, error);
    if (world_size < 1 || world_size > RANKCALL_MAX_WORLD) {
        return rc_failf(error, RANKCALL_ERR_ARGUMENT, "bad argument: the world has 1 to %d ranks, not %d",
                        RANKCALL_MAX_WORLD, world_size);
    }
    RC_TRY(rc_engine_acquire(engine, RC_INITIALIZING, error));
    rankcall_code code = replace_table(engine, pin, world_size, error);
    if (code == RANKCALL_OK) {
        engine->send = send;
        engine->send_user = user;
    }
    atomic_store(&engine->activity, RC_IDLE);
    return code;
}

rankcall_code rankcall_engine_destroy(rankcall_engine *handle, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    RC_TRY(rc_handle_close(pin, error));
    atomic_store(&engine->destroyed, true);
    rc_status_table *table = atomic_load(&engine->table);
    if (table != NULL) {
        rc_futex_wake(&table->signals.futex);
    }
    rc_handle_retire(pin);
    free_engine(engine);
    return RANKCALL_OK;
}

static rankcall_code already_has(const char *what, int32_t type, rankcall_error *error) {
    return rc_failf(error, RANKCALL_ERR_STATE, "wrong state: message type %d already has a %s", type, what);
}

rankcall_code rankcall_engine_register_reply_hook(rankcall_engine *handle, int32_t type,
                                                  rankcall_reply_hook hook, void *user,
                                                  rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    RC_NEED(hook, error);
    RC_TRY(rc_engine_check_type(engine, type, error));
    rc_type_hooks *hooks = &engine->hooks[type];
    pthread_mutex_lock(&engine->hooks_lock);
    bool first = hooks->reply_hook == NULL;
    if (first) {
        hooks->reply_hook_user = user;
        hooks->reply_hook = hook;
    }
    pthread_mutex_unlock(&engine->hooks_lock);
    return first ? RANKCALL_OK : already_has("reply hook", type, error);
}

rankcall_code rankcall_engine_register_parser(rankcall_engine *handle, int32_t type, rankcall_parser parser,
                                              void *user, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    RC_NEED(parser, error);
    RC_TRY(rc_engine_check_type(engine, type, error));
    rc_type_hooks *hooks = &engine->hooks[type];
    pthread_mutex_lock(&engine->hooks_lock);
    bool first = hooks->parser == NULL;
    if (first) {
        hooks->parser_user = user;
        hooks->parser = parser;
    }
    pthread_mutex_unlock(&engine->hooks_lock);
    return first ? RANKCALL_OK : already_has("parser", type, error);
}

rankcall_code rankcall_engine_register_status_hook(rankcall_engine *handle, rankcall_status_hook hook,
                                                   void *user, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    RC_NEED(hook, error);
    pthread_mutex_lock(&engine->hooks_lock);
    engine->status_hook = hook;
    engine->status_hook_user = user;
    pthread_mutex_unlock(&engine->hooks_lock);
    return RANKCALL_OK;
}
