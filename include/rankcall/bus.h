/* The MessageBus of Paddle's FleetExecutor, on its wire. docs/bus.md has the whole contract, and transport.h
 * the rules for waits, futures, codes and logs.
 */
#ifndef RANKCALL_BUS_H
#define RANKCALL_BUS_H

#include "transport.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_BUS_MAX_VARS 4096
#define RANKCALL_BUS_MAX_DIMENSIONS 64

/* The ids that Paddle gives to the source and the sink of each rank. */
enum { RANKCALL_BUS_SOURCE_ID = -1, RANKCALL_BUS_SINK_ID = -2 };

/* Message types. 0 stands for Paddle's default, RESET. */
enum {
    RANKCALL_BUS_STOP = 1,
    RANKCALL_BUS_DATA_IS_READY = 2,
    RANKCALL_BUS_DATA_IS_USELESS = 3,
    RANKCALL_BUS_ERR = 4,
    RANKCALL_BUS_RESET = 5,
    RANKCALL_BUS_START = 6,
    RANKCALL_BUS_DATA_WITH_VARS = 7,
    RANKCALL_BUS_START_LOOP = 8
};

/* Paddle's data types. */
enum {
    RANKCALL_BUS_BOOL = 0,
    RANKCALL_BUS_INT16 = 1,
    RANKCALL_BUS_INT32 = 2,
    RANKCALL_BUS_INT64 = 3,
    RANKCALL_BUS_FLOAT16 = 4,
    RANKCALL_BUS_FLOAT32 = 5,
    RANKCALL_BUS_FLOAT64 = 6,
    RANKCALL_BUS_UINT8 = 20,
    RANKCALL_BUS_INT8 = 21,
    RANKCALL_BUS_BFLOAT16 = 22,
    RANKCALL_BUS_COMPLEX64 = 23,
    RANKCALL_BUS_COMPLEX128 = 24
};

/* A named tensor, contiguous and row-major. An empty array may be NULL. */
typedef struct rankcall_bus_var {
    size_t struct_size;
    const char *name;
    const void *data; /* Aligned as malloc's is, in a message that you receive. */
    size_t size;
    const int64_t *shape;
    /* Paddle's levels of detail, which most tensors lack: for each, a count and that many offsets. */
    const uint64_t *lod;
    size_t lod_length; /* Of all those numbers. */
    int32_t ndim;
    int32_t type;
} rankcall_bus_var;

/* Paddle's InterceptorMessage. */
typedef struct rankcall_bus_message {
    size_t struct_size;
    int64_t src_id; /* Interceptors, or in a control message ranks. */
    int64_t dst_id;
    int64_t scope_idx;
    int64_t gen_step; /* These three are sent only with `has_steps`, and are -1 where they are not set. */
    int64_t start_micro_step;
    int64_t num_micro_step;
    /* In a message that you receive, step through them by their struct_size if the library may be older than
     * your headers. */
    const rankcall_bus_var *vars;
    size_t var_count;
    int32_t type;
    int32_t control; /* 1 for one of the barrier's, which reaches no interceptor. */
    int32_t has_steps;
    int32_t padding;
} rankcall_bus_message;

typedef struct rankcall_bus rankcall_bus;

/* Makes a bus that does not listen yet, so that its interceptors can be there before the first message.
 * `transport` may be NULL. By default a send has 100 s. Its queue_size bounds each interceptor's queue too.
 */
rankcall_code rankcall_bus_create(const rankcall_transport *transport, rankcall_bus **bus,
                                  rankcall_error *error);

/* Ends all waits and work, stops listening, drops what is queued and frees the bus. */
rankcall_code rankcall_bus_destroy(rankcall_bus *bus, rankcall_error *error);

/* Ends the bus's calls that are waiting now. Later ones, and futures, are not affected. */
rankcall_code rankcall_bus_cancel(rankcall_bus *bus, rankcall_error *error);

/* Waits for lines of the log and hands them to the sink, which from then on no other wait does. */
rankcall_code rankcall_bus_wait_log(rankcall_bus *bus, int64_t timeout_ms, rankcall_error *error);

/* Makes a queue for the messages with this dst_id. */
rankcall_code rankcall_bus_add_interceptor(rankcall_bus *bus, int64_t id, rankcall_error *error);

/* Listens at table[rank], which `address` must equal unless it is NULL or "". Entries are "HOST:PORT", or ""
 * to leave a rank out. An empty table makes a single rank that does not listen. A port in use gives
 * RANKCALL_ERR_NETWORK, and a second call after a success RANKCALL_ERR_STATE. */
rankcall_code rankcall_bus_init(rankcall_bus *bus, int32_t rank, const char *const *table, size_t rank_count,
                                const char *address, rankcall_error *error);

/* Sets *initialised to 1 if rankcall_bus_init has succeeded, and else to 0. */
rankcall_code rankcall_bus_is_init(rankcall_bus *bus, int32_t *initialised, rankcall_error *error);

/* Ends once the message is in its interceptor's queue, and so lasts while that has no room. Messages to one
 * rank arrive in the order of these calls, and at one of ours once. An unknown interceptor gives
 * RANKCALL_ERR_REFUSED.
 *
 * A timeout or a cancel withdraws the message: after RANKCALL_ERR_TIMEOUT or RANKCALL_ERR_CANCELLED it never
 * arrives, and may be sent again. If it was queued first, the send succeeds. If the peer does not say which
 * within a second, the send gives RANKCALL_ERR_PEER with the brpc_code 115, and the message may yet arrive.
 */
rankcall_code rankcall_bus_send(rankcall_bus *bus, int32_t rank, const rankcall_bus_message *message,
                                int64_t timeout_ms, rankcall_future **future, rankcall_error *error);

/* Paddle's DispatchMsgToCarrier: queues a copy for an interceptor of this rank. RANKCALL_ERR_BUSY if it has
 * no room. */
rankcall_code rankcall_bus_dispatch(rankcall_bus *bus, const rankcall_bus_message *message,
                                    rankcall_error *error);

/* Takes the next message of *interceptor, or with NULL the oldest of any, into *message, whose struct_size
 * must be set. Release it afterwards. */
rankcall_code rankcall_bus_recv(rankcall_bus *bus, const int64_t *interceptor, int64_t timeout_ms,
                                rankcall_bus_message *message, rankcall_error *error);

/* Frees the variables of a received message, which outlive the bus, and clears those fields. It works at any
 * time, in a forked child too, and takes NULL. */
void rankcall_bus_message_release(rankcall_bus_message *message);

/* A descriptor that is readable while a message, or a line of the log, is queued. Only poll it; it stays the
 * bus's. */
rankcall_code rankcall_bus_fd(rankcall_bus *bus, int *fd, rankcall_error *error);

/* Ends when every rank has called it. A failure names the ranks that are missing or dead; to learn them after
 * a timeout, a rank other than 0 takes up to a second more. After a timeout or a cancel this rank still
 * counts as having come, and the next call takes the same barrier up again. */
rankcall_code rankcall_bus_barrier(rankcall_bus *bus, int64_t timeout_ms, rankcall_future **future,
                                   rankcall_error *error);

/* Does what a control message of one of Paddle's ranks does: at rank 0 it counts the rank `from` as having
 * come, once, and elsewhere it is the release by rank 0. It does nothing for a rank that has numbered its
 * barriers, as ours do. */
rankcall_code rankcall_bus_increase_barrier_count(rankcall_bus *bus, int32_t from, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
