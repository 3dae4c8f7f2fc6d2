/* What the bus, the RPC server and the parameter server share. docs/transport.md has the whole contract.
 *
 * Work   A function that takes a `rankcall_future **future` does work that involves a peer, and copies its
 *        inputs before it returns. With `future` NULL it waits for the end. Otherwise it only starts the
 *        work, and unless it fails gives a future that you must free. Either way the work ends with
 *        RANKCALL_ERR_TIMEOUT after `timeout_ms`, unless that is negative.
 * Waits  For any other function, `timeout_ms` is 0 to look without waiting and negative to wait for ever.
 * Codes  NETWORK: the peer was never reached. PEER: it is gone or closing, or sent bad bytes. REFUSED: it did
 *        not take the request. FAILED: its handler failed. BUSY: a queue is full, and nothing was run.
 *        STATE: this end is closed, or the ranks are out of step. The message names the peer and the cause.
 * Logs   Lines are queued, and go to the sink during the object's own waits and its destruction. The wait_log
 *        calls give them a thread of their own instead.
 */
#ifndef RANKCALL_TRANSPORT_H
#define RANKCALL_TRANSPORT_H

#include "base.h"
#include "tls.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_TRANSPORT_MAX_PEERS 65536

/* Compression covers a call's protobuf message and not its attachment. Every end reads all kinds. */
enum { RANKCALL_UNCOMPRESSED = 0, RANKCALL_SNAPPY = 1, RANKCALL_GZIP = 2, RANKCALL_ZLIB = 3 };

/* Applies to all the connections of one end. A negative time means no limit. */
typedef struct rankcall_transport {
    size_t struct_size;
    const rankcall_tls *tls;    /* Paddle's own ends do not speak it. */
    int64_t connect_timeout_ms; /* For a peer that has yet to start. 0 means Paddle's for the system. */
    int64_t call_timeout_ms;    /* Of every call, with its connecting and retries. 0 likewise. */
    int64_t idle_timeout_ms;    /* Until a connection without calls is closed. 0 means an hour. */
    int64_t max_body_size;      /* 0 means 64 MiB, and 300 for the parameter server. */
    int64_t queue_size;         /* Of the calls that await one peer. docs/transport.md says what 0 means. */
    int32_t max_retry;          /* Of a call whose connection breaks. 0 means 10, and negative none. */
    int32_t compression;
    int32_t insecure; /* 1 allows addresses other than loopback without TLS. */
    int32_t log_level;
    rankcall_log_sink log_sink;
    void *log_user;
} rankcall_transport;

/* ---- Futures ---- */

/* It may outlive the object that made it, whose end also ends the work. */
typedef struct rankcall_future rankcall_future;

/* What work leaves besides its code. The pointers hold until the future is freed. */
typedef struct rankcall_outcome {
    size_t struct_size;
    const void *data; /* The result, if the function says that there is one. NULL if `size` is 0. */
    size_t size;
    const int32_t *peers; /* After a failure: the ranks or servers that are missing or at fault. */
    size_t peer_count;
    int32_t brpc_code; /* After a failure: brpc's code for it, or 0. */
    int32_t padding;
} rankcall_outcome;

/* Gives the code of the work, every time, and fills *outcome, which may be NULL. If the work has not ended
 * within `timeout_ms` it gives RANKCALL_ERR_PENDING, and the work goes on. */
rankcall_code rankcall_future_wait(rankcall_future *future, int64_t timeout_ms, rankcall_outcome *outcome,
                                   rankcall_error *error);

/* Gives RANKCALL_OK if the work has ended, however it did, and otherwise RANKCALL_ERR_PENDING. Unlike a wait,
 * it does not count as having been told of a failure. */
rankcall_code rankcall_future_poll(rankcall_future *future, rankcall_error *error);

/* Ends the work soon with RANKCALL_ERR_CANCELLED, unless it ends first. What has been sent may still run,
 * except as rankcall_bus_send says. */
rankcall_code rankcall_future_cancel(rankcall_future *future, rankcall_error *error);

/* Ends the waits for it. Work that has not ended goes on, but no longer writes to your memory. */
rankcall_code rankcall_future_free(rankcall_future *future, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
