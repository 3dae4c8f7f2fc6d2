/* A controller and workers that run actions over TCP, with or without TLS, on MindIO TFT's wire.
 *
 * Both work on the library's own threads, and never call you from there. What arrives is pulled: a call takes
 * the next item, and a descriptor says when there is one.
 *
 * Waits  `timeout_ms` is 0 to look without waiting and negative to wait for ever. A wait that runs out gives
 *        RANKCALL_ERR_TIMEOUT. One that the object's cancel or destroy call ends gives
 *        RANKCALL_ERR_CANCELLED.
 * Logs   Lines are queued, and go to the sink during the object's waits and its destruction; so on several
 *        threads at once, if several wait. The wait_log calls give them a thread of their own instead.
 * fork   A forked child closes the library's sockets at once, so that it cannot hide its parent's death.
 * Text   Strings are NUL-terminated UTF-8. Configs and calls are copied.
 */
#ifndef RANKCALL_CONTROL_H
#define RANKCALL_CONTROL_H

#include "base.h"
#include "engine.h"
#include "mindio_bodies.h"
#include "report.h"
#include "tls.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_MAX_PAYLOAD 10477568 /* Of an action, and of a worker's reply. */
#define RANKCALL_MAX_NAME 255         /* Of an action, its id, a phase, a job or a host. */
#define RANKCALL_MAX_TEXT 4096        /* Of a fault or an error. A longer one is cut. */

/* ---- The controller ---- */

typedef struct rankcall_controller rankcall_controller;

/* Only `listen` and `world_size` are needed. */
typedef struct rankcall_controller_config {
    size_t struct_size;
    const char *listen;        /* "HOST:PORT". Port 0 takes a free one. */
    const char *status_listen; /* Where to serve /status and /metrics over plain HTTP. */
    const char *job;           /* Our workers that state another job, or none, are refused. */
    const rankcall_tls *tls;
    int32_t world_size;
    int32_t policy;               /* DEFAULT is ISOLATE. */
    int64_t timeout_ms;           /* Of calls that give none. 0 means 180 s. */
    int64_t grace_ms;             /* For a broken link to come back. 0 means 250. */
    int64_t heartbeat_timeout_ms; /* At least 100. 0 means 5 s. MindIO processors have at least 8 s. */
    int64_t progress_limit_ms;    /* Until a STALLED event. 0 means never. */
    int32_t insecure;             /* 1 allows an address other than loopback without TLS. */
    int32_t log_level;
    rankcall_log_sink log_sink;
    void *log_user;
    /* Of all replies to one action. 0 means 1 GiB. A reply that does not fit fails its rank. */
    int64_t max_reply_bytes;
    /* The least time without progress until an OVERDUE event, which also takes ten times the job's usual wait
     * and twice its longest. 0 means never. */
    int64_t overdue_after_ms;
} rankcall_controller_config;

/* Starts listening. Errors: ARGUMENT, NETWORK. */
rankcall_code rankcall_controller_create(const rankcall_controller_config *config,
                                         rankcall_controller **controller, rankcall_error *error);

/* Ends the running action and every wait, and closes all links. Handlers that have begun are not cancelled.
 * No action can follow, but the log can still be read. It may be called more than once. */
rankcall_code rankcall_controller_close(rankcall_controller *controller, rankcall_error *error);

/* Closes the controller, and frees it. */
rankcall_code rankcall_controller_destroy(rankcall_controller *controller, rankcall_error *error);

/* Ends the action and the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_controller_cancel(rankcall_controller *controller, rankcall_error *error);

/* The addresses that were bound, and a JSON object with what is known of every rank. Without a status server
 * its address is "". Buffers are filled as report.h says. */
rankcall_code rankcall_controller_address(rankcall_controller *controller, char *buffer, size_t capacity,
                                          size_t *needed, rankcall_error *error);
rankcall_code rankcall_controller_status_address(rankcall_controller *controller, char *buffer,
                                                 size_t capacity, size_t *needed, rankcall_error *error);
rankcall_code rankcall_controller_status_json(rankcall_controller *controller, char *buffer, size_t capacity,
                                              size_t *needed, rankcall_error *error);

/* Waits until every rank has joined and none is lost. Otherwise the error's message names those missing, the
 * first `capacity` of them are stored in `missing`, and their number in *count. Both may be NULL. */
rankcall_code rankcall_controller_wait_for_world(rankcall_controller *controller, int64_t timeout_ms,
                                                 int32_t *missing, size_t capacity, size_t *count,
                                                 rankcall_error *error);

/* Waits until the controller has taken command, which for a standby means that more than half of the world
 * has come to it. This and the wait for the world give RANKCALL_ERR_SUPERSEDED once it has lost that again.
 */
rankcall_code rankcall_controller_wait_for_command(rankcall_controller *controller, int64_t timeout_ms,
                                                   rankcall_error *error);

/* A JSON array of the actions with an id that the ranks remember, from earlier controllers too, the oldest
 * first. Each has an "id", a "name", and the ranks on which it is "ok", "failed" or still "running". */
rankcall_code rankcall_controller_recent_json(rankcall_controller *controller, char *buffer, size_t capacity,
                                              size_t *needed, rankcall_error *error);

/* One message and the ranks that get it. */
typedef struct rankcall_call_group {
    size_t struct_size;
    const int32_t *ranks; /* At least one, unless `everyone` is set. */
    size_t rank_count;
    const void *payload; /* Of a named action. */
    size_t payload_size;
    const rankcall_mindio_request *mindio; /* Of one of MindIO's ops. */
    int32_t everyone;                      /* 1 stands for the whole world, in place of `ranks`. */
    int32_t padding;
} rankcall_call_group;

/* It has a name, or else each of its groups has a MindIO request for the same op. */
typedef struct rankcall_call {
    size_t struct_size;
    const char *name;
    const rankcall_call_group *groups; /* A rank may be in only one. */
    size_t group_count;
    int64_t timeout_ms; /* For answers. 0 takes the controller's, or 5 s for `collection`. */
    int32_t policy;     /* DEFAULT takes the controller's. */
    int32_t padding;
    /* Unless NULL or "", makes the call safe to repeat, on this controller or a later one: a worker that has
     * run or is running an action with this id answers with that result. Only our workers take one. */
    const char *id;
    /* Where workers list several controllers, the call is refused with RANKCALL_ERR_STATE unless this many
     * ranks of the world are connected, whichever ranks it is for. 0 means more than half. */
    int64_t min_ranks;
} rankcall_call;

/* Runs one action and blocks until it ends. Results and *report are as for rankcall_engine_process. Ranks
 * that are absent or lost are reported lost at once. RANKCALL_ERR_SUPERSEDED both refuses an action and
 * cancels one. Once the action has ended, no worker begins it. */
rankcall_code rankcall_controller_call(rankcall_controller *controller, const rankcall_call *call,
                                       rankcall_report **report, rankcall_error *error);

/* rankcall_controller_call in two halves, for a thread that must look up now and then. The first sends, or
 * refuses; it gives RANKCALL_ERR_BUSY until the action that it last began has been finished. The second waits
 * for that action. After RANKCALL_ERR_TIMEOUT it is still running, and must be finished by a later call. */
rankcall_code rankcall_controller_begin(rankcall_controller *controller, const rankcall_call *call,
                                        rankcall_error *error);
rankcall_code rankcall_controller_finish(rankcall_controller *controller, int64_t timeout_ms,
                                         rankcall_report **report, rankcall_error *error);

/* As rankcall_engine_report, but without the ranks' attached bytes. */
rankcall_code rankcall_controller_report(rankcall_controller *controller, rankcall_report **report,
                                         rankcall_error *error);

enum {
    RANKCALL_EVENT_JOINED = 1,     /* A rank joined for the first time. */
    RANKCALL_EVENT_LOST = 2,       /* A rank is dead or cut off. `text` says why. */
    RANKCALL_EVENT_RETURNED = 3,   /* A lost rank joined again. */
    RANKCALL_EVENT_FAULT = 4,      /* A rank raised a fault. `text` is its own. */
    RANKCALL_EVENT_STALLED = 5,    /* `count` ranks are furthest behind, at `step` and in the phase `text`. */
    RANKCALL_EVENT_DROPPED = 6,    /* `count` older events were dropped, because nobody took them. */
    RANKCALL_EVENT_SUPERSEDED = 7, /* A newer controller has taken command, as `rank` has shown. */
    RANKCALL_EVENT_OVERDUE = 8,    /* As STALLED, but only far slower than usual. `text` says for how long. */
    RANKCALL_EVENT_STRAGGLER = 9   /* The others keep waiting for `rank`. `text` has its host and slowdown. */
};

typedef struct rankcall_event {
    size_t struct_size;
    int32_t kind;
    int32_t rank; /* -1 for STALLED, OVERDUE and DROPPED. */
    int64_t step;
    size_t count;
    char text[RANKCALL_MAX_TEXT + 8];
} rankcall_event;

/* Takes the oldest event into *event, whose struct_size must be set. The first `capacity` ranks of a STALLED
 * or OVERDUE event are stored in `ranks`, which may be NULL if that is 0. */
rankcall_code rankcall_controller_next_event(rankcall_controller *controller, int64_t timeout_ms,
                                             rankcall_event *event, int32_t *ranks, size_t capacity,
                                             rankcall_error *error);

/* A descriptor that is readable while rankcall_controller_next_event has an event or log lines to hand over.
 * Only poll it; it stays the controller's. */
rankcall_code rankcall_controller_fd(rankcall_controller *controller, int *fd, rankcall_error *error);

/* Waits for log lines and hands them to the sink. From the first such call on, no other wait does, and they
 * no longer make the descriptor readable. */
rankcall_code rankcall_controller_wait_log(rankcall_controller *controller, int64_t timeout_ms,
                                           rankcall_error *error);

/* ---- The worker ---- */

typedef struct rankcall_worker rankcall_worker;

/* Only `connect` and `rank` are needed. */
typedef struct rankcall_worker_config {
    size_t struct_size;
    const char *connect; /* The controller's "HOST:PORT", and after commas those of its standbys. */
    const char *job;
    const rankcall_tls *tls;
    /* A MindIO controller acts only once every rank has sent these. */
    const rankcall_mindio_replicas *replicas;
    int32_t rank;
    int32_t insecure; /* 1 allows an address other than loopback without TLS. */
    int32_t log_level;
    int32_t padding;
    rankcall_log_sink log_sink;
    void *log_user;
    /* 1 is for a program that takes requests early and acts on them later. It must call
     * rankcall_worker_begin_request before it acts. With 0, taking a request begins it. */
    int64_t defer_begin;
} rankcall_worker_config;

/* Makes a worker. Say which actions it handles, then start it. */
rankcall_code rankcall_worker_create(const rankcall_worker_config *config, rankcall_worker **worker,
                                     rankcall_error *error);

/* Ends every wait, sends the replies that are ready, for up to a second, disconnects and frees the worker. */
rankcall_code rankcall_worker_destroy(rankcall_worker *worker, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_worker_cancel(rankcall_worker *worker, rankcall_error *error);

/* Has actions with this name handed to rankcall_worker_next_request. MindIO's ops are named "mindio.saveckpt"
 * and so on, and NULL stands for every name. Any other action fails at once, but for `collection`, which the
 * worker then answers, and the ops that have no reply. */
rankcall_code rankcall_worker_handle(rankcall_worker *worker, const char *name, rankcall_error *error);

/* Has the worker answer actions with this name by itself, by sending a signal to the process's main thread.
 * It is for a program that may hang with a lock that all its threads need. This call and
 * rankcall_worker_handle replace each other's setting for a name.
 *
 * `output_fd` is -1, or the reading end of a pipe, which is duplicated. The reply is then what the signal's
 * handler writes to the pipe: up to 64 KiB, within a second and until a pause of 50 ms. Earlier bytes are
 * discarded, and no bytes fail the rank. */
rankcall_code rankcall_worker_handle_with_signal(rankcall_worker *worker, const char *name,
                                                 int32_t signal_number, int32_t output_fd,
                                                 rankcall_error *error);

/* Joins in the background. The worker then sends heartbeats, whatever your threads do, and reconnects. */
rankcall_code rankcall_worker_start(rankcall_worker *worker, rankcall_error *error);

/* Waits until the controller has accepted the worker. This and rankcall_worker_next_request give
 * RANKCALL_ERR_REFUSED once the controller has refused it for good. */
rankcall_code rankcall_worker_wait_joined(rankcall_worker *worker, int64_t timeout_ms, rankcall_error *error);

/* An action to run. Its pointers hold until it is replied to, or the worker is destroyed. */
typedef struct rankcall_request {
    size_t struct_size;
    uint64_t id;
    const char *name;
    const void *payload;
    size_t payload_size;
    const rankcall_mindio_request *mindio; /* NULL for a named action. */
    const char *call_id;                   /* The id of the controller's call, or "". */
} rankcall_request;

/* Takes the oldest action into *request, whose struct_size must be set. Each action comes once, however often
 * the controller sends it, and needs one rankcall_worker_reply, even if it is an op that MindIO never
 * answers. An action that has ended before it is taken does not come, unless it is such an op. The next
 * action of a name comes only after the reply to the last. */
rankcall_code rankcall_worker_next_request(rankcall_worker *worker, int64_t timeout_ms,
                                           rankcall_request *request, rankcall_error *error);

/* With `defer_begin`, asks whether to act on a request now. RANKCALL_ERR_CANCELLED says not to: its action
 * has ended, or will come again as a new request. Either way, a reply frees the request. */
rankcall_code rankcall_worker_begin_request(rankcall_worker *worker, uint64_t id, rankcall_error *error);

/* Gives RANKCALL_ERR_CANCELLED once the request's action has been cancelled, has timed out or has given this
 * rank up. A controller's death cancels no request that has begun. The request still needs its reply. */
rankcall_code rankcall_worker_check_request(rankcall_worker *worker, uint64_t id, rankcall_error *error);

/* Ends a request. With status 0, `data` is the bytes for the report; with a positive one it is the error
 * text. It is copied, and may be NULL if `size` is 0. */
rankcall_code rankcall_worker_reply(rankcall_worker *worker, uint64_t id, int32_t status, const void *data,
                                    size_t size, rankcall_error *error);

/* As rankcall_controller_fd, for rankcall_worker_next_request. It stays readable after a refusal for good.
 * Take the request with a timeout of 0, because it may have been withdrawn since the poll. */
rankcall_code rankcall_worker_fd(rankcall_worker *worker, int *fd, rankcall_error *error);

/* As rankcall_controller_wait_log. */
rankcall_code rankcall_worker_wait_log(rankcall_worker *worker, int64_t timeout_ms, rankcall_error *error);

/* The phase with which a loop marks the time in which it waits for other ranks. The rest of a step is the
 * rank's work, and a rank that keeps working longer than the others gets a STRAGGLER event. Entering and
 * leaving this phase is no progress. Make all of a loop's calls on one thread, so that the time for which
 * that thread waits for a CPU can be left out. */
#define RANKCALL_WAIT_PHASE "wait"

/* Says where the training loop is. The next heartbeat carries it. `phase` may be NULL. */
rankcall_code rankcall_worker_set_progress(rankcall_worker *worker, int64_t step, const char *phase,
                                           rankcall_error *error);

/* The same for a phase that may stand still for `limit_ms`, or for ever if that is negative. The phase lasts
 * until the next call of either, and each call restarts its time. While any rank is in such a phase, the
 * longest of those limits takes the place of `progress_limit_ms`, even of 0, and nothing is OVERDUE. The
 * STALLED event then has the ranks in such phases, and its text names the phase and the limit. */
rankcall_code rankcall_worker_set_progress_with_limit(rankcall_worker *worker, int64_t step,
                                                      const char *phase, int64_t limit_ms,
                                                      rankcall_error *error);

/* Tells the controller that this rank is in trouble, now or as soon as the worker has joined. It waits up to
 * a second for the fault to be sent, so the process may exit straight afterwards. */
rankcall_code rankcall_worker_raise_fault(rankcall_worker *worker, const char *text, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
