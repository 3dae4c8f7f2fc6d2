/* The action engine. It owns no socket: it calls your send function, and your transport hands it two kinds
 * of event, a callback (the message left, or could not) and a reply (the rank's answer).
 *
 *   MindIO's ActionEngine     here
 *   constructor, destructor   rankcall_engine_create, rankcall_engine_destroy
 *   Initialize                rankcall_engine_initialize
 *   Process                   rankcall_engine_process
 *   ReplyRegister             rankcall_engine_register_reply_hook
 *   ReplyParseRegister        rankcall_engine_register_parser
 *   RankStatusRegister        rankcall_engine_register_status_hook
 *   MsgCallBack               rankcall_engine_handle_callback
 *   HandleReplyCommon         rankcall_engine_handle_reply
 *
 * Every function and `user` pointer that an engine is given is kept until rankcall_engine_destroy returns.
 */
#ifndef RANKCALL_ENGINE_H
#define RANKCALL_ENGINE_H

#include "base.h"
#include "report.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_MAX_WORLD 1048576
#define RANKCALL_MAX_LISTED 4194304      /* Groups in one action, and entries in all their lists. */
#define RANKCALL_MAX_OPS 65536           /* In one protocol. */
#define RANKCALL_MAX_MESSAGE_TYPES 32768 /* In one protocol. */
#define RANKCALL_MAX_ATTACHMENT 10485760 /* Bytes of data and error text on one reply. */
#define RANKCALL_MAX_LIMIT_MS 2592000000 /* 30 days. */

typedef struct rankcall_engine rankcall_engine;

/* ---- What the engine calls ---- */

/* Names one message to one rank. Copy it, and hand it back with the callback. It never grows. */
typedef struct rankcall_context {
    int32_t rank;
    uint16_t sn;
    uint16_t padding;
} rankcall_context;

/* What a send function writes over each rank that it has taken. */
#define RANKCALL_TAKEN INT32_MAX

/* One message, to be sent to `count` ranks. */
typedef struct rankcall_offer {
    size_t struct_size;
    uint32_t op;
    int32_t type; /* This and the next three are the group's. */
    const void *body;
    size_t body_size;
    void *tag;
    int32_t *ranks;                   /* Yours to change; skip entries that are RANKCALL_TAKEN. */
    const rankcall_context *contexts; /* One for each entry of `ranks`. */
    size_t count;
    uint32_t sn;
    uint32_t refusals; /* How often in a row this list has been refused. */
} rankcall_offer;

/* Takes the message for every rank and returns 0, or refuses some and returns anything else. A function that
 * can refuse should overwrite the ranks that it took with RANKCALL_TAKEN, or they may be offered again. Each
 * rank taken is owed one callback, which may come before the function returns. It runs on the thread in
 * rankcall_engine_process. */
typedef int32_t (*rankcall_send)(void *user, const rankcall_offer *offer);

/* A reply as it was given to rankcall_engine_handle_reply. */
typedef struct rankcall_message {
    size_t struct_size;
    const void *body;
    size_t body_size;
    void *tag;
    int32_t type;
    int32_t padding;
} rankcall_message;

/* What a reply means. It is preset to status 1, rank -1 and zero elsewhere. `data` and `error_text` are
 * copied into the report from a rank's first reply, and from a repeat that changes its status. So they must
 * last until rankcall_engine_handle_reply returns; they may point into the body. */
typedef struct rankcall_reply {
    size_t struct_size;
    int32_t status; /* 0 is success. */
    int32_t rank;
    uint16_t sn;
    uint16_t padding[3];
    const void *data;
    size_t data_size;
    const char *error_text; /* Needs no NUL. */
    size_t error_text_size;
} rankcall_reply;

/* Reads a message into *reply. It sees every message of its type, stale ones too. Like the reply hook, it
 * runs on the thread in rankcall_engine_handle_reply, so on many at once. */
typedef void (*rankcall_parser)(void *user, const rankcall_message *message, rankcall_reply *reply);

/* Sees each rank's first reply. An action does not end while one of its reply hooks runs. */
typedef void (*rankcall_reply_hook)(void *user, const rankcall_message *message);

/* Learns which ranks a failed or cancelled action gave up on; there may be none. It runs on the thread in
 * rankcall_engine_process, while the engine is still busy. */
typedef void (*rankcall_status_hook)(void *user, const int32_t *ranks, size_t count);

/* ---- Making an engine ---- */

enum {
    RANKCALL_POLICY_DEFAULT = 0,
    RANKCALL_POLICY_MINDIO = 1,   /* MindIO's rules: groups and retries one after another. */
    RANKCALL_POLICY_ISOLATE = 2,  /* One rank's trouble costs the others nothing. */
    RANKCALL_POLICY_FAIL_FAST = 3 /* As ISOLATE, but the action ends once it cannot succeed. */
};

/* Reads "mindio", "isolate" or "fail_fast", in any case, with "-" for "_" and white space or quotes around
 * it. Empty text is RANKCALL_POLICY_DEFAULT. */
rankcall_code rankcall_policy_parse(const char *text, int32_t *policy, rankcall_error *error);

/* Reads seconds, such as "2.5", or a duration with a unit, such as "500ms", with white space or quotes around
 * it, for rankcall_action's link_grace_ms. Empty text gives 0, the default, so a grace of zero gives 1. */
rankcall_code rankcall_link_grace_parse(const char *text, int64_t *grace_ms, rankcall_error *error);

typedef struct rankcall_op {
    size_t struct_size;
    const char *name; /* For reports and logs; may be NULL. */
    int64_t limit_ms; /* How long ranks have to answer; at least 1. */
} rankcall_op;

/* Ops, message types and a reply layout of your own. All of it is copied. */
typedef struct rankcall_protocol {
    size_t struct_size;
    const rankcall_op *ops; /* An op's number is its index. */
    size_t op_count;
    int32_t message_types; /* Replies have types from 0 to this, less 1. 0 means 48. */
    int32_t silent_status; /* A status that leaves its rank silent, as MindIO's 11 does. 0 means none. */
    /* For types with no parser of their own. NULL takes MindIO's layout of exactly 12 bytes: int32 status,
     * uint16 sn, 2 bytes of padding, int32 rank. */
    rankcall_parser parser;
    void *parser_user;
} rankcall_protocol;

typedef struct rankcall_engine_config {
    size_t struct_size;
    const rankcall_protocol *protocol; /* NULL takes MindIO's 20 ops and 48 message types. */
    int32_t policy;                    /* DEFAULT is ISOLATE. */
    int32_t log_level;                 /* The least RANKCALL_LOG_* that reaches the sink. */
    rankcall_log_sink log_sink;        /* May be NULL. It runs on the thread in rankcall_engine_process. */
    void *log_user;
} rankcall_engine_config;

/* Makes an engine, which accepts hooks at once and actions once it is initialised. `config` may be NULL. */
rankcall_code rankcall_engine_create(const rankcall_engine_config *config, rankcall_engine **engine,
                                     rankcall_error *error);

/* Sets the send function and the number of ranks, and forgets earlier actions and lost ranks. Hooks stay.
 * With MindIO's protocol it reads TTP_NORMAL_ACTION_TIME_LIMIT. A call that fails changes nothing.
 * Errors: ARGUMENT, BUSY. */
rankcall_code rankcall_engine_initialize(rankcall_engine *engine, rankcall_send send, void *user,
                                         int32_t world_size, rankcall_error *error);

/* Ends the running action, without a call of the status hook, waits for every call on this engine to return,
 * and frees it. Calls that race with it or come later give RANKCALL_ERR_HANDLE. From one of the engine's own
 * hooks it would wait for itself, so there it gives RANKCALL_ERR_STATE. */
rankcall_code rankcall_engine_destroy(rankcall_engine *engine, rankcall_error *error);

/* A type takes one reply hook and one parser; a second gives RANKCALL_ERR_STATE and the first stays. */
rankcall_code rankcall_engine_register_reply_hook(rankcall_engine *engine, int32_t type,
                                                  rankcall_reply_hook hook, void *user,
                                                  rankcall_error *error);
rankcall_code rankcall_engine_register_parser(rankcall_engine *engine, int32_t type, rankcall_parser parser,
                                              void *user, rankcall_error *error);

/* Replaces the status hook. */
rankcall_code rankcall_engine_register_status_hook(rankcall_engine *engine, rankcall_status_hook hook,
                                                   void *user, rankcall_error *error);

/* ---- Running an action ---- */

/* One message and the ranks that get it. The engine reads only the ranks, and never changes them. */
typedef struct rankcall_group {
    size_t struct_size;
    const int32_t *ranks; /* May be NULL if rank_count is 0. */
    size_t rank_count;
    const void *body; /* May be NULL if body_size is 0. */
    size_t body_size;
    void *tag; /* Anything, for the send function. */
    int32_t type;
    int32_t padding;
} rankcall_group;

typedef struct rankcall_action {
    size_t struct_size;
    const rankcall_group *groups; /* May be NULL if group_count is 0. */
    size_t group_count;
    uint32_t op;
    uint32_t retries; /* Further rounds for ranks that stay silent. */
    int64_t limit_ms; /* 0 takes the op's. */
    int32_t policy;   /* DEFAULT takes the engine's. */
    uint16_t sn;      /* Replies must quote it. Any value will do, a repeated one too. */
    uint8_t no_reply; /* 1: succeed once the message is sent. */
    uint8_t padding;
    /* Unless 0, the longest that a rank whose link is down is awaited. It shortens the RANKCALL_EXIT_ times.
     */
    int64_t link_grace_ms;
} rankcall_action;

/* Runs one action and blocks until it ends. An engine runs one at a time.
 *
 * OK, FAILED and CANCELLED mean that it ran: *report is then its report, which you must destroy. ARGUMENT,
 * STATE and BUSY mean that it was refused: nothing was sent, no hook ran, and *report is NULL. It is NULL too
 * if no handle was left for it. `report` may be NULL, which saves making the copy. */
rankcall_code rankcall_engine_process(rankcall_engine *engine, const rankcall_action *action,
                                      rankcall_report **report, rankcall_error *error);

/* Asks the running action to end, which it does as soon as the send function and its reply hooks have
 * returned. Gives RANKCALL_ERR_STATE if none is running; a later one is not affected. */
rankcall_code rankcall_engine_cancel(rankcall_engine *engine, rankcall_error *error);

/* Copies the report of the running action, or else of the last one. You must destroy it. Gives
 * RANKCALL_ERR_STATE if there has been none. */
rankcall_code rankcall_engine_report(rankcall_engine *engine, rankcall_report **report,
                                     rankcall_error *error);

/* ---- Events ----
 *
 * These never enter Go. After a thread's first call they take no lock, and allocate only to copy an
 * attachment. An event that is rejected changes nothing: ARGUMENT if it is malformed, STALE if nothing
 * expects it, STATE before the engine is initialised. */

enum { RANKCALL_SENT = 0, RANKCALL_SEND_TIMEOUT = 1, RANKCALL_LINK_BROKEN = 2 };

/* Says what became of one message. Any result above 0 is a failure. `context` is a copy of the offer's
 * rankcall_context, at any alignment, and `context_size` must be its size. */
rankcall_code rankcall_engine_handle_callback(rankcall_engine *engine, int32_t result, const void *context,
                                              size_t context_size, rankcall_error *error);

/* Hands over a reply: parses it, records it and, if it is the rank's first, runs the reply hook of its type.
 * `tag` is anything, for the parser and the hook. `body` may be NULL if body_size is 0. */
rankcall_code rankcall_engine_handle_reply(rankcall_engine *engine, int32_t type, const void *body,
                                           size_t body_size, void *tag, rankcall_error *error);

/* Records a reply that you have read yourself. No parser and no hook runs. */
rankcall_code rankcall_engine_record_reply(rankcall_engine *engine, const rankcall_reply *reply,
                                           rankcall_error *error);

/* Declares a rank dead. The running action and later ones neither send to it nor wait for it. An answer that
 * it gives before an action ends still counts. */
rankcall_code rankcall_engine_declare_lost(rankcall_engine *engine, int32_t rank, rankcall_error *error);

/* Takes a lost rank back, from the next action on. */
rankcall_code rankcall_engine_declare_back(rankcall_engine *engine, int32_t rank, rankcall_error *error);

/* What the end of a link says about whether the rank's process has exited. It decides the grace: how long an
 * action awaits the rank before it counts as lost. MindIO's saveckpt and rename await a rank whose link ends
 * while they run for their whole limit, and its pause for at least 9 s. */
enum {
    RANKCALL_EXIT_UNKNOWN = 0, /* The whole limit if the rank has the message, and otherwise 9 s. */
    RANKCALL_EXIT_LIKELY = 1,  /* 9 s. */
    RANKCALL_EXIT_CERTAIN = 2  /* 1.5 s. */
};

/* Says that your connection to a rank has ended. The running action keeps offering the rank its message, and
 * counts it as lost if it has not come back within the grace. RANKCALL_POLICY_MINDIO ignores links, and so
 * does an action that asks for no reply. */
rankcall_code rankcall_engine_link_down(rankcall_engine *engine, int32_t rank, int32_t exit_evidence,
                                        rankcall_error *error);

/* Says that a rank has a new connection. If it has not answered the running action, it is sent the message
 * again with the same sn, because the message or its reply may have been lost with the old connection. */
rankcall_code rankcall_engine_link_up(rankcall_engine *engine, int32_t rank, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
