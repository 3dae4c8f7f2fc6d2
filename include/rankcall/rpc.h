/* Paddle's simple RpcServer: ranks add services together, and call one another's. docs/rpc.md has the whole
 * contract, and transport.h the rules for waits, futures, codes and logs.
 *
 * Requests and responses are pulled with rankcall_rpc_next, by as many of your threads as you like. So every
 * service is simplex: its requests may be answered at any time, from any thread.
 */
#ifndef RANKCALL_RPC_H
#define RANKCALL_RPC_H

#include "transport.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_RPC_MAX_CONNECTIONS 64
#define RANKCALL_RPC_MAX_PARTS 65536

typedef struct rankcall_rpc rankcall_rpc;

/* Only the table and `rank` are needed. By default there is no limit on the time to connect or to call. */
typedef struct rankcall_rpc_config {
    size_t struct_size;
    const char *const *table; /* The "HOST:PORT" of every rank. */
    size_t rank_count;
    int32_t rank;
    int32_t connections; /* To each rank; calls take them in turn. 0 means 1. */
    /* "pooled", the default, keeps that many; "single" keeps one; "short" closes each when it has no call. */
    const char *connection_type;
    const rankcall_transport *transport;
} rankcall_rpc_config;

/* Makes a server that does not listen yet. */
rankcall_code rankcall_rpc_create(const rankcall_rpc_config *config, rankcall_rpc **rpc,
                                  rankcall_error *error);

/* Ends all waits and work, fails the requests that have no answer, and frees the server and its messages. It
 * waits for no other rank. */
rankcall_code rankcall_rpc_destroy(rankcall_rpc *rpc, rankcall_error *error);

/* Ends the server's calls that are waiting now. Later ones, and futures, are not affected. */
rankcall_code rankcall_rpc_cancel(rankcall_rpc *rpc, rankcall_error *error);

/* Waits for lines of the log and hands them to the sink, which from then on no other wait does. */
rankcall_code rankcall_rpc_wait_log(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_error *error);

/* ---- Collective calls ----
 *
 * Every rank makes these in the same order, one at a time. A failure names the ranks that are missing, dead
 * or out of step. After a timeout or a cancel of one of the first three, the same call takes it up again, and
 * no other is allowed meanwhile. */

/* Listens, and waits for all ranks to. Once it has succeeded, later calls are only counted. */
rankcall_code rankcall_rpc_initialize(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_future **future,
                                      rankcall_error *error);

/* Adds a service, paired with the one that each other rank adds in its turn. *service, its handle, is set at
 * the start, since requests can come before the end. */
rankcall_code rankcall_rpc_add_service(rankcall_rpc *rpc, uint64_t *service, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error);

/* Waits until the service has no outstanding call on any rank, and removes it. */
rankcall_code rankcall_rpc_remove_service(rankcall_rpc *rpc, uint64_t service, int64_t timeout_ms,
                                          rankcall_future **future, rankcall_error *error);

/* Matches one initialize, and only the last acts. That waits for this rank's outstanding calls, for all
 * ranks, and for the replies that this one still owes. It then closes the server, after a timeout or a cancel
 * too. */
rankcall_code rankcall_rpc_finalize(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_future **future,
                                    rankcall_error *error);

/* ---- Services ---- */

/* Paddle's remote_pointer: the handle of the service on another rank, which is always the same. */
rankcall_code rankcall_rpc_remote_handle(rankcall_rpc *rpc, uint64_t service, int32_t rank, uint64_t *handle,
                                         rankcall_error *error);

/* Counts this rank's calls of the service that have not ended, or whose responses have not been released. */
rankcall_code rankcall_rpc_outstanding(rankcall_rpc *rpc, uint64_t service, int64_t *count,
                                       rankcall_error *error);

/* These count work of your own as one more outstanding call, and then no longer. */
rankcall_code rankcall_rpc_increase_request(rankcall_rpc *rpc, uint64_t service, rankcall_error *error);
rankcall_code rankcall_rpc_decrease_request(rankcall_rpc *rpc, uint64_t service, rankcall_error *error);

/* ---- Requests and responses ---- */

/* Parts are copied end to end, so their borders are lost. This struct never grows. */
typedef struct rankcall_rpc_part {
    const void *data; /* May be NULL if `size` is 0. */
    size_t size;
} rankcall_rpc_part;

typedef struct rankcall_rpc_request {
    size_t struct_size;
    uint64_t service;
    uint64_t tag;                   /* Comes back in the response, and does not travel. */
    const rankcall_rpc_part *parts; /* May be NULL if `part_count` is 0. */
    size_t part_count;
    int32_t rank;
    int32_t consumer_id; /* Is handed to the rank that serves it. */
} rankcall_rpc_request;

enum { RANKCALL_RPC_REQUEST = 0, RANKCALL_RPC_RESPONSE = 1 };

/* Paddle's RpcMessageHead, and the payload. The pointers hold until a request is answered or a response is
 * released, or the server is destroyed. */
typedef struct rankcall_rpc_message {
    size_t struct_size;
    uint64_t id; /* Names this message to the calls below. */
    uint64_t service;
    uint64_t request; /* Numbers the calls of its client. */
    const void *data; /* NULL if `size` is 0. It has no alignment. */
    size_t size;
    int32_t type;
    int32_t client_id;
    int32_t server_id;
    int32_t consumer_id;
    /* Of a response only. */
    uint64_t tag;
    const char *failure; /* NULL if `code` is RANKCALL_OK. */
    rankcall_code code;
    int32_t brpc_code;
} rankcall_rpc_message;

/* Sends without waiting. Unless it fails, exactly one response comes through rankcall_rpc_next, with an error
 * if there is no answer within `timeout_ms` (negative for no limit). Calls have no order. */
rankcall_code rankcall_rpc_send_request(rankcall_rpc *rpc, const rankcall_rpc_request *request,
                                        int64_t timeout_ms, rankcall_error *error);

/* The same, but the response's payload is the result of a future. `future` may not be NULL. */
rankcall_code rankcall_rpc_call(rankcall_rpc *rpc, const rankcall_rpc_request *request, int64_t timeout_ms,
                                rankcall_future **future, rankcall_error *error);

/* Takes the next request or response into *message, whose struct_size must be set. RANKCALL_ERR_STATE says
 * that the server has closed, and that nothing more will come. It skips requests that have been withdrawn. */
rankcall_code rankcall_rpc_next(rankcall_rpc *rpc, int64_t timeout_ms, rankcall_rpc_message *message,
                                rankcall_error *error);

/* A descriptor that is readable while rankcall_rpc_next would not wait, or a line of the log is queued. A
 * queued request may be withdrawn at any time, so follow it with a `timeout_ms` of 0. Only poll it; it stays
 * the server's.
 */
rankcall_code rankcall_rpc_fd(rankcall_rpc *rpc, int *fd, rankcall_error *error);

/* Sets *withdrawn to 1 if the call of an unanswered request has timed out or been cancelled, and else to 0.
 * If you queue the requests that you take, ask before you begin one. It must be answered in either case. */
rankcall_code rankcall_rpc_is_withdrawn(rankcall_rpc *rpc, uint64_t id, int32_t *withdrawn,
                                        rankcall_error *error);

/* One of these answers each request. The first is Paddle's send_response, and its parts may point into the
 * request. The second gives the caller RANKCALL_ERR_FAILED with this text, as does the first with parts that
 * are past the limit. An id that is not that of an unanswered request gives RANKCALL_ERR_STATE. */
rankcall_code rankcall_rpc_reply(rankcall_rpc *rpc, uint64_t id, const rankcall_rpc_part *parts,
                                 size_t part_count, rankcall_error *error);
rankcall_code rankcall_rpc_fail(rankcall_rpc *rpc, uint64_t id, const char *text, rankcall_error *error);

/* Frees a response. Its call is then no longer outstanding. */
rankcall_code rankcall_rpc_release_response(rankcall_rpc *rpc, uint64_t id, rankcall_error *error);

/* ---- BinaryArchive ----
 *
 * Values lie end to end as they do in memory. A string, vector, set or map has a uint64_t count in front.
 * A call that fails changes nothing. */

/* Its content is from `begin` to `end`. To write, start with {buffer, capacity, 0, 0}; to read a payload,
 * with {data, size, 0, size}. This struct never grows. */
typedef struct rankcall_archive {
    void *data;
    size_t capacity;
    size_t begin;
    size_t end;
} rankcall_archive;

/* These append a value, or a count and that many. RANKCALL_ERR_BUFFER if there is no room. */
rankcall_code rankcall_archive_put(rankcall_archive *archive, const void *value, size_t size,
                                   rankcall_error *error);
rankcall_code rankcall_archive_put_counted(rankcall_archive *archive, const void *values, size_t count,
                                           size_t value_size, rankcall_error *error);

/* These copy a value from the front or the back, or point to the values behind a count, which have no
 * alignment. RANKCALL_ERR_ARGUMENT if that would read past the end. */
rankcall_code rankcall_archive_get(rankcall_archive *archive, void *value, size_t size,
                                   rankcall_error *error);
rankcall_code rankcall_archive_get_back(rankcall_archive *archive, void *value, size_t size,
                                        rankcall_error *error);
rankcall_code rankcall_archive_get_counted(rankcall_archive *archive, const void **values, size_t *count,
                                           size_t value_size, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
