/* The public event calls: they read an event, record it on the board, and run the host's hooks. */
#include "engine.h"

/* A reply in MindIO's layout. */
typedef struct mindio_reply {
    int32_t status;
    uint16_t sn;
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
    default:
        return RANKCALL_OK;
    }
}

/* Declares `engine` and its `board`, both safe to use until the scope ends; or returns the error. */
#define USE_BOARD(handle, error)                                                                             \
    RC_USE_ENGINE(engine, handle, error);                                                                    \
    rc_board *board;                                                                                         \
    RC_TRY(rc_engine_board(engine, &board, error))

rankcall_code rankcall_engine_handle_callback(rankcall_engine *handle, int32_t result, const void *context,
                                              size_t context_size, rankcall_error *error) {
    USE_BOARD(handle, error);
    RC_NEED(context, error);
    rankcall_context copy;
    if (context_size != sizeof copy) {
        return malformed("bad argument: a context must have 8 bytes", error);
    }
    memcpy(&copy, context, sizeof copy);
    return code_of(rc_board_callback(board, copy.rank, copy.sn, result), error);
}

static rankcall_code check_attachment(const rankcall_reply *reply, rankcall_error *error) {
    if ((reply->data == NULL && reply->data_size > 0) ||
        (reply->error_text == NULL && reply->error_text_size > 0)) {
        return malformed("bad argument: the parser gave data or error_text that is NULL but not empty",
                         error);
    }
    if (reply->data_size > RANKCALL_MAX_ATTACHMENT ||
        reply->error_text_size > RANKCALL_MAX_ATTACHMENT - reply->data_size) {
        return malformed("bad argument: the reply attaches more than 10485760 bytes", error);
    }
    return RANKCALL_OK;
}

static inline rankcall_code parse(rc_engine *engine, const rankcall_message *message, rankcall_reply *reply,
                                  rankcall_error *error) {
    rc_type_hooks *hooks = &engine->hooks[message->type];
    rankcall_parser own = atomic_load_explicit(&hooks->parser, memory_order_acquire);
    if (own != NULL) {
        own(hooks->parser_user, message, reply);
        return check_attachment(reply, error);
    }
    if (engine->default_parser != NULL) {
        engine->default_parser(engine->default_parser_user, message, reply);
        return check_attachment(reply, error);
    }
    mindio_reply plain;
    if (message->body_size != sizeof plain) {
        return malformed("bad argument: a reply without a parser must have 12 bytes", error);
    }
    memcpy(&plain, message->body, sizeof plain);
    reply->status = plain.status;
    reply->sn = plain.sn;
    reply->rank = plain.rank;
    return RANKCALL_OK;
}

/* A first reply that is recorded and not yet settled. */
typedef struct unsettled {
    rc_board *board;
    int32_t rank;
    uint64_t word;
} unsettled;

static inline void settle(const unsettled *reply) {
    rc_board_settle(reply->board, reply->rank, reply->word);
}

rankcall_code rankcall_engine_handle_reply(rankcall_engine *handle, int32_t type, const void *body,
                                           size_t body_size, void *tag, rankcall_error *error) {
    USE_BOARD(handle, error);
    RC_TRY(rc_engine_check_type(engine, type, error));
    if (body_size > 0) {
        RC_NEED(body, error);
    }
    rankcall_message message = {
        .struct_size = sizeof message, .body = body, .body_size = body_size, .tag = tag, .type = type};
    rankcall_reply reply = {.struct_size = sizeof reply, .status = 1, .rank = -1};
    RC_TRY(parse(engine, &message, &reply, error));

    /* The copy is made first, because a reply that is recorded cannot be taken back. */
    rc_note *note = NULL;
    if (reply.data_size > 0 || reply.error_text_size > 0) {
        note = rc_note_new(reply.data, reply.data_size, reply.error_text, reply.error_text_size);
        if (note == NULL) {
            return rc_fail(error, RANKCALL_ERR_RESOURCE, "out of memory for the reply's attachment");
        }
    }
    uint64_t word;
    rc_outcome outcome = rc_board_reply(board, reply.rank, reply.sn, reply.status, rc_now_ns(), &word);
    if (outcome != RC_FIRST) {
        rc_notes_free(note);
        return code_of(outcome, error);
    }

    __attribute__((cleanup(settle))) unsettled first = {board, reply.rank, word};
    if (note != NULL) {
        note->rank = first.rank;
        note->word = first.word;
        rc_board_attach(board, note);
    }
    rc_type_hooks *hooks = &engine->hooks[type];
    rankcall_reply_hook hook = atomic_load_explicit(&hooks->reply_hook, memory_order_acquire);
    if (hook != NULL) {
        hook(hooks->reply_hook_user, &message);
    }
    return RANKCALL_OK;
}

rankcall_code rankcall_engine_declare_lost(rankcall_engine *handle, int32_t rank, rankcall_error *error) {
    USE_BOARD(handle, error);
    return code_of(rc_board_declare_lost(board, rank), error);
}

rankcall_code rankcall_engine_declare_back(rankcall_engine *handle, int32_t rank, rankcall_error *error) {
    USE_BOARD(handle, error);
    return code_of(rc_board_declare_back(board, rank), error);
}
