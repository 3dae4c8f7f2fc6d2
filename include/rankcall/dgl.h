/* DGL's socket communicator: senders and receivers that speak its wire. docs/dgl.md has the whole contract.
 *
 * Waits   `timeout_ms` is 0 to look without waiting and negative to wait for ever, unlike DGL's. A wait that
 *         runs out may be taken up again by the same call. One that the object's cancel or destroy call ends
 *         gives RANKCALL_ERR_CANCELLED.
 * Codes   Success is RANKCALL_OK. DGL's other statuses are the codes RANKCALL_ERR_DGL_*, with DGL's numbers.
 *         RANKCALL_ERR_PEER names a peer that died or sent bad bytes.
 * Memory  What you send is copied before the call returns. What you receive is yours: it outlives the
 *         receiver, and is aligned as malloc's is.
 */
#ifndef RANKCALL_DGL_H
#define RANKCALL_DGL_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_DGL_NET_TYPE "socket"
#define RANKCALL_DGL_MAX_PEERS 65536
#define RANKCALL_DGL_MAX_TENSORS 4096
#define RANKCALL_DGL_MAX_DIMENSIONS 64

typedef struct rankcall_dgl_config {
    size_t struct_size;
    int64_t queue_size; /* In bytes, and the limit of one message. 0 means DGL's 20 GiB. */
    /* A sender has this many queues, and receiver r uses queue r modulo that. 0 means one for each receiver.
     * A receiver always has one for each sender. */
    int32_t max_thread_count;
    int32_t padding;
    /* How long a receiver's slot may stay empty after its connection closed without a valid frame. Its sender
     * then counts as dead. 0 means 10 minutes, and negative no limit. */
    int64_t slot_timeout_ms;
} rankcall_dgl_config;

/* DLPack's type codes. */
enum { RANKCALL_DGL_INT = 0, RANKCALL_DGL_UINT = 1, RANKCALL_DGL_FLOAT = 2, RANKCALL_DGL_BFLOAT = 4 };

/* Contiguous and row-major. */
typedef struct rankcall_dgl_tensor {
    size_t struct_size;
    void *data; /* May be NULL if `size` is 0. */
    size_t size;
    const int64_t *shape; /* May be NULL if `ndim` is 0. */
    int32_t ndim;
    uint8_t code;
    uint8_t bits; /* Of one element: a multiple of 8. */
    uint16_t padding;
} rankcall_dgl_tensor;

/* DGL's RPCMessage. */
typedef struct rankcall_dgl_message {
    size_t struct_size;
    int64_t msg_seq;
    int32_t service_id;
    int32_t client_id;
    int32_t server_id;
    int32_t group_id;
    void *data; /* May be NULL if `data_size` is 0. */
    size_t data_size;
    /* In a message that you receive, step through them by their struct_size if the library may be older than
     * your headers. */
    rankcall_dgl_tensor *tensors;
    size_t tensor_count;
} rankcall_dgl_message;

/* ---- The sender ---- */

typedef struct rankcall_dgl_sender rankcall_dgl_sender;

rankcall_code rankcall_dgl_sender_create(const rankcall_dgl_config *config, rankcall_dgl_sender **sender,
                                         rankcall_error *error);

/* Ends every wait, closes all connections at once and frees the sender. Unless it has been finalized, what is
 * queued is lost, and its receivers take it for dead. */
rankcall_code rankcall_dgl_sender_destroy(rankcall_dgl_sender *sender, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_dgl_sender_cancel(rankcall_dgl_sender *sender, rankcall_error *error);

/* Records "tcp://HOST:PORT" under an id that is not negative. The same id again overwrites, until it is
 * dialled. */
rankcall_code rankcall_dgl_sender_connect_receiver(rankcall_dgl_sender *sender, const char *address,
                                                   int32_t id, rankcall_error *error);

/* Dials all recorded receivers side by side, for as long as DGL's `tries` would: 3 s for each after the
 * first. RANKCALL_ERR_NETWORK names those that were not reached; calling again dials them again. After
 * RANKCALL_ERR_TIMEOUT the dialling goes on. */
rankcall_code rankcall_dgl_sender_connect_receiver_finalize(rankcall_dgl_sender *sender, int32_t tries,
                                                            int64_t timeout_ms, rankcall_error *error);

/* Queues bytes, or a whole RPC message, and waits while there is no room: RANKCALL_ERR_DGL_FULL if none came
 * in time, and then nothing was queued. Other errors: DGL_TOO_LARGE, DGL_NO_BYTES, DGL_CLOSED, PEER. */
rankcall_code rankcall_dgl_sender_send(rankcall_dgl_sender *sender, const void *data, size_t size, int32_t id,
                                       int64_t timeout_ms, rankcall_error *error);
rankcall_code rankcall_dgl_sender_send_message(rankcall_dgl_sender *sender,
                                               const rankcall_dgl_message *message, int32_t id,
                                               int64_t timeout_ms, rankcall_error *error);

/* The same for a message whose one tensor is a table, of which only these rows are sent, in this order. It is
 * how a server answers a pull without first gathering the rows. */
rankcall_code rankcall_dgl_sender_send_rows(rankcall_dgl_sender *sender, const rankcall_dgl_message *message,
                                            const int64_t *rows, size_t count, int32_t id, int64_t timeout_ms,
                                            rankcall_error *error);

/* Refuses further sends, and waits until every receiver's host has acknowledged all that is queued and the
 * end signal. RANKCALL_ERR_PEER names a receiver that went away before that. */
rankcall_code rankcall_dgl_sender_finalize(rankcall_dgl_sender *sender, int64_t timeout_ms,
                                           rankcall_error *error);

/* ---- The receiver ---- */

typedef struct rankcall_dgl_receiver rankcall_dgl_receiver;

#define RANKCALL_DGL_ANY_SENDER (-1)

rankcall_code rankcall_dgl_receiver_create(const rankcall_dgl_config *config,
                                           rankcall_dgl_receiver **receiver, rankcall_error *error);

/* Ends every wait, closes all connections at once, drops what is queued and frees the receiver. */
rankcall_code rankcall_dgl_receiver_destroy(rankcall_dgl_receiver *receiver, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_dgl_receiver_cancel(rankcall_dgl_receiver *receiver, rankcall_error *error);

/* Listens at "tcp://HOST:PORT", unless an earlier call with the same arguments has, and waits until this many
 * senders have connected. They are numbered from 0 as they come. After RANKCALL_ERR_TIMEOUT it goes on
 * listening, so a `timeout_ms` of 0 only starts that. RANKCALL_ERR_PEER names a slot that stayed empty past
 * slot_timeout_ms. */
rankcall_code rankcall_dgl_receiver_wait(rankcall_dgl_receiver *receiver, const char *address,
                                         int32_t senders, int64_t timeout_ms, rankcall_error *error);

/* The "tcp://HOST:PORT" that was bound, or "". The buffer is filled as report.h says. */
rankcall_code rankcall_dgl_receiver_address(rankcall_dgl_receiver *receiver, char *buffer, size_t capacity,
                                            size_t *needed, rankcall_error *error);

/* Takes the next frame of the sender `from`, or of each sender in turn, into *data for rankcall_dgl_free.
 * *sender (may be NULL) is whose it is, or with RANKCALL_ERR_PEER who is at fault. That error comes after all
 * that the sender had sent: once for any sender, and every time for that one. RANKCALL_ERR_DGL_EMPTY is a
 * timeout, and RANKCALL_ERR_DGL_CLOSED says that nothing more will come. */
rankcall_code rankcall_dgl_receiver_recv(rankcall_dgl_receiver *receiver, int32_t from, int64_t timeout_ms,
                                         void **data, size_t *size, int32_t *sender, rankcall_error *error);

/* The same for a whole RPC message, into *message, whose struct_size must be set. Release it afterwards. */
rankcall_code rankcall_dgl_receiver_recv_message(rankcall_dgl_receiver *receiver, int32_t from,
                                                 int64_t timeout_ms, rankcall_dgl_message *message,
                                                 int32_t *sender, rankcall_error *error);

/* A descriptor that is readable from when something arrives until a receive from any sender finds nothing.
 * Only poll it; it stays the receiver's. */
rankcall_code rankcall_dgl_receiver_fd(rankcall_dgl_receiver *receiver, int *fd, rankcall_error *error);

/* Takes no more senders, and waits until those connected have ended and all that they sent has been taken.
 * RANKCALL_ERR_PEER names one whose death no receive has reported, or one too many whose frames were
 * dropped. */
rankcall_code rankcall_dgl_receiver_finalize(rankcall_dgl_receiver *receiver, int64_t timeout_ms,
                                             rankcall_error *error);

/* These two work at any time, in a forked child too, and take NULL. The first frees what a received message
 * points to, and clears those fields. To keep a `data`, set it to NULL before and give it to the second
 * later. */
void rankcall_dgl_message_release(rankcall_dgl_message *message);
void rankcall_dgl_free(void *data);

/* ---- A node ---- */

/* One process of a distributed DGL job, with a connection to each of its peers and one from each. It fails
 * as soon as any peer dies. It then tells its peers the cause, and closes its sender and its receiver, whose
 * calls give RANKCALL_ERR_DGL_CLOSED from then on. So the failure spreads through the whole job. */
typedef struct rankcall_dgl_node rankcall_dgl_node;

/* `peer_role` is "server" or "client". A sender and a receiver can have one node, and stay yours. */
rankcall_code rankcall_dgl_node_create(rankcall_dgl_sender *sender, rankcall_dgl_receiver *receiver,
                                       const char *peer_role, rankcall_dgl_node **node,
                                       rankcall_error *error);

/* Ends every wait, stops the watching and frees the node. */
rankcall_code rankcall_dgl_node_destroy(rankcall_dgl_node *node, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_dgl_node_cancel(rankcall_dgl_node *node, rankcall_error *error);

/* Waits until the node has failed, and then gives RANKCALL_ERR_PEER, as often as it is called. The message is
 * the job's first failure, such as "client 3 has died", with the id under which its receiver was connected.
 */
rankcall_code rankcall_dgl_node_wait(rankcall_dgl_node *node, int64_t timeout_ms, rankcall_error *error);

/* Ends the job for a cause of your own, of which 400 bytes are kept, unless the node has failed already. */
rankcall_code rankcall_dgl_node_fail(rankcall_dgl_node *node, const char *cause, rankcall_error *error);

/* Rows of a table that is partitioned over machines. */
typedef struct rankcall_dgl_pull {
    size_t struct_size;
    const int64_t *ids;
    const int64_t *owners; /* The machine of each id. */
    size_t count;
    const int64_t *local_rows; /* For each id that this machine owns, its row in this machine's part. */
    size_t local_count;
    void *result; /* Gets the rows, in the order of the ids. */
    size_t result_size;
    int32_t machine; /* This one. */
    int32_t machines;
    int32_t servers_per_machine; /* Machine m has the servers from m times this on. Any of them will do. */
    int32_t padding;
} rankcall_dgl_pull;

/* Sends `request` to each other machine that owns some of the ids, with those as its tensor, and fills the
 * result. The one tensor that `request` has is this machine's part of the table, and is not sent.
 *
 * After RANKCALL_ERR_DGL_FULL, _EMPTY or a cancel the result goes on being filled, and a call with the same
 * arguments waits for the rest. So after any error, keep the result's memory until a later pull has
 * succeeded or the node is destroyed. A call with another msg_seq gives the pull up, and drops its
 * responses. Any other message that comes meanwhile fails the node. */
rankcall_code rankcall_dgl_node_pull(rankcall_dgl_node *node, const rankcall_dgl_message *request,
                                     const rankcall_dgl_pull *pull, int64_t timeout_ms,
                                     rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
