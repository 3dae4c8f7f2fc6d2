/* The public event calls: they read an event, record it in the status table, and run the host's hooks. */
#include "core_structs.h"
#include "engine.h"
#include "engine_events.h"

/* A reply in MindIO's layout. */
typedef struct __attribute__((packed, may_alias)) mindio_reply {
    int32_t status;
    uint16_t sn;
    uint16_t padding;
    int32_t rank;
} mindio_reply;

static rankcall_code malformed(const char *message, rankcall_error *error) {
    return rc_fail(error, RANKCALL_ERR_ARGUMENT, message);
}

static inline rankcall_code code_of(rc_outcome outcome, rankcall_error *error) {
    switch (outcome) {
    case RC_NEGATIVE:
        return malformed("bad argument: the status or result is negative", error);
    case RC_OUTSIDE:
        return malformed("bad argument: the rank is outside the world", error);
    case RC_STALE:
        return rc_fail(error, RANKCALL_ERR_STALE, "no action expects this event from this rank with this sn");
    case RC_UNSTEADY:
        return malformed("bad argument: repeats with attachments have changed statuses more than 4 times per "
                         "rank of the world",
                         error);
    default:
        return RANKCALL_OK;
    }
}

/* Declares `engine` and its `table`, both safe to use until the scope ends; or returns the error. */
#define USE_TABLE(handle, error)                                                                             \
    RC_USE_ENGINE(engine, handle, error);                                                                    \
    rc_status_table *table;                                                                                  \
    RC_TRY(rc_engine_table(engine, &table, error))

rankcall_code rankcall_engine_handle_callback(rankcall_engine *handle, int32_t result, const void *context,
                                              size_t context_size, rankcall_error *error) {
    USE_TABLE(handle, error);
    RC_NEED(context, error);
    rankcall_context copy;
    if (context_size != sizeof copy) {
        return malformed("bad argument: a context must have 8 bytes", error);
    }
    memcpy(&copy, context, sizeof copy);
    return code_of(rc_table_callback(table, copy.rank, copy.sn, result), error);
}

static rankcall_code check_attachment(const rankcall_reply *reply, rankcall_error *error) {
    if ((reply->data == NULL && reply->data_size > 0) ||
        (reply->error_text == NULL && reply->error_text_size > 0)) {
        return malformed("bad argument: the reply's data or error_text is NULL but not empty", error);
    }
    if (reply->data_size > RANKCALL_MAX_ATTACHMENT ||
        reply->error_text_size > RANKCALL_MAX_ATTACHMENT - reply->data_size) {
        return malformed("bad argument: the reply attaches more than 10485760 bytes", error);
    }
    return RANKCALL_OK;
}

/* A first reply that is recorded and not yet settled. */
typedef struct unsettled_reply {
    rc_status_table *table;
    int32_t rank;
    uint64_t word;
} unsettled_reply;

static inline void settle(const unsettled_reply *reply) {
    rc_table_settle(reply->table, reply->rank, reply->word);
}

/* Records a reply and runs its hook. It takes ownership of the attachment, which may be NULL. The reply is
 * settled even if the hook throws. */
__attribute__((always_inline)) static inline rankcall_code
record_reply(rc_status_table *table, rc_type_hooks *hooks, const rankcall_message *message, int32_t rank,
             uint16_t sn, int32_t status, rc_attachment *attachment, rankcall_error *error) {
    uint64_t word;
    rc_outcome outcome = rc_table_reply(table, rank, sn, status, rc_reply_time_ns(table), &attachment, &word);
    if (outcome != RC_FIRST) {
        free(attachment);
        return code_of(outcome, error);
    }
    __attribute__((cleanup(settle))) unsettled_reply first = {table, rank, word};
    rankcall_reply_hook hook = atomic_load_explicit(&hooks->reply_hook, memory_order_acquire);
    if (hook != NULL) {
        hook(hooks->reply_hook_user, message);
    }
    return RANKCALL_OK;
}

static rankcall_code record_parsed(rc_status_table *table, rc_type_hooks *hooks,
                                   const rankcall_message *message, const rankcall_reply *reply,
                                   rankcall_error *error) {
    RC_TRY(check_attachment(reply, error));
    /* The copy is made first, because a reply that is recorded cannot be taken back. */
    rc_attachment *attachment = NULL;
    if (reply->data_size > 0 || reply->error_text_size > 0) {
        attachment =
            rc_attachment_new(reply->data, reply->data_size, reply->error_text, reply->error_text_size);
        if (attachment == NULL) {
            return rc_fail(error, RANKCALL_ERR_RESOURCE, "out of memory for the reply's attachment");
        }
    }
    return record_reply(table, hooks, message, reply->rank, reply->sn, reply->status, attachment, error);
}

static rankcall_code parse_and_record(rankcall_parser parser, void *user, rc_status_table *table,
                                      rc_type_hooks *hooks, const rankcall_message *message,
                                      rankcall_error *error) {
    rankcall_reply reply = {.struct_size = sizeof reply, .status = 1, .rank = -1};
    parser(user, message, &reply);
    return record_parsed(table, hooks, message, &reply, error);
}

rankcall_code rankcall_engine_record_reply(rankcall_engine *handle, const rankcall_reply *reply,
                                           rankcall_error *error) {
    static rc_type_hooks no_hooks;
    USE_TABLE(handle, error);
    RC_INPUT(rankcall_reply, reply, error);
    return record_parsed(table, &no_hooks, NULL, reply, error);
}

rankcall_code rankcall_engine_handle_reply(rankcall_engine *handle, int32_t type, const void *body,
                                           size_t body_size, void *tag, rankcall_error *error) {
    USE_TABLE(handle, error);
    RC_TRY(rc_engine_check_type(engine, type, error));
    if (body_size > 0) {
        RC_NEED(body, error);
    }
    rankcall_message message = {
        .struct_size = sizeof message, .body = body, .body_size = body_size, .tag = tag, .type = type};
    rc_type_hooks *hooks = &engine->hooks[type];
    rankcall_parser own = atomic_load_explicit(&hooks->parser, memory_order_acquire);
    if (own != NULL) {
        return parse_and_record(own, hooks->parser_user, table, hooks, &message, error);
    }
    if (engine->default_parser != NULL) {
        return parse_and_record(engine->default_parser, engine->default_parser_user, table, hooks, &message,
                                error);
    }
    const mindio_reply *plain = body;
    if (body_size != sizeof *plain) {
        return malformed("bad argument: a reply without a parser must have 12 bytes", error);
    }
    return record_reply(table, hooks, &message, plain->rank, plain->sn, plain->status, NULL, error);
}

rankcall_code rankcall_engine_declare_lost(rankcall_engine *handle, int32_t rank, rankcall_error *error) {
    USE_TABLE(handle, error);
    return code_of(rc_table_declare_lost(table, rank), error);
}

rankcall_code rankcall_engine_declare_back(rankcall_engine *handle, int32_t rank, rankcall_error *error) {
    USE_TABLE(handle, error);
    return code_of(rc_table_declare_back(table, rank), error);
}

rankcall_code rankcall_engine_link_down(rankcall_engine *handle, int32_t rank, int32_t exit_evidence,
                                        rankcall_error *error) {
    USE_TABLE(handle, error);
    if (exit_evidence < RANKCALL_EXIT_UNKNOWN || exit_evidence > RANKCALL_EXIT_CERTAIN) {
        return malformed("bad argument: the evidence is not unknown (0), likely (1) or certain (2)", error);
    }
    return code_of(rc_table_set_link(table, rank, RC_LINK_DOWN_EXIT_UNKNOWN + exit_evidence), error);
}

rankcall_code rankcall_engine_link_up(rankcall_engine *handle, int32_t rank, rankcall_error *error) {
    USE_TABLE(handle, error);
    return code_of(rc_table_set_link(table, rank, RC_LINK_UP), error);
}
