/* Paddle's parameter server: its client, and a server. Either can work with Paddle's other end. docs/ps.md
 * has the whole contract, and transport.h the rules for waits, futures, codes and logs.
 */
#ifndef RANKCALL_PS_H
#define RANKCALL_PS_H

#include "transport.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In place of a table's id, where a function says that it may be. */
#define RANKCALL_PS_ALL_TABLES UINT32_MAX

/* ---- Tables ---- */

enum {
    RANKCALL_PS_DENSE = 1,
    RANKCALL_PS_SPARSE = 2, /* A pulled row is the weight and embedx. */
    RANKCALL_PS_CTR = 3,    /* A sparse table whose pulled rows begin with show and click. */
    RANKCALL_PS_GEO = 4,
    RANKCALL_PS_BARRIER = 5,
    RANKCALL_PS_GLOBAL_STEP = 6
};

/* Declares a table. Paddle's text has further settings, which keep their defaults here. */
typedef struct rankcall_ps_table {
    size_t struct_size;
    uint32_t id;
    int32_t kind;
    int64_t
        size; /* The length of a dense table, the width of a sparse one's embedx, or of a geo table's rows. */
    /* "sgd", the default, or "adam"; if dense also "adam_d2sum", "sum" or "summary", and if sparse "adagrad"
     * or "std_adagrad". */
    const char *rule;
    double learning_rate; /* 0 means 0.001 for the Adam rules, and else 0.05. */
    double initial_range; /* Of random starts. 0 means zeros if dense, and 0.0001 for embedx. */
    const char *name;     /* These two are for rankcall_ps_client_recv_and_save_table. */
    int64_t rows;
    int32_t embedx_threshold; /* The score at which a row gets its embedx. */
    int32_t shards;           /* Of a sparse table. 0 means 1,000. */
    int32_t trainers;         /* Of a barrier or a geo table. */
    int32_t sync;             /* 1 makes a dense table apply the mean of its gradients at each barrier. */
} rankcall_ps_table;

/* A job's tables: those in the text, and those that are declared. Every client and server needs the same. */
typedef struct rankcall_ps_tables {
    size_t struct_size;
    const char *text; /* Paddle's PSParameter in protobuf's text format, or NULL. */
    const rankcall_ps_table *declared;
    size_t declared_count;
} rankcall_ps_tables;

/* ---- The server ---- */

typedef struct rankcall_ps_server rankcall_ps_server;

/* Only `tables` and `listen` are needed. */
typedef struct rankcall_ps_server_config {
    size_t struct_size;
    const rankcall_ps_tables *tables;
    const char *listen;   /* "HOST:PORT". Port 0 takes a free one. */
    const char *data_dir; /* Holds all saves, and is made if need be. Without it there are none. */
    const rankcall_transport *transport;
    int64_t
        barrier_timeout_ms; /* From the first trainer to the last. 0 means 10 minutes, negative no limit. */
    int32_t index;
    int32_t servers; /* 0 means the number of peers, or else 1. */
    /* The "HOST:PORT" of every server, this one too. Several servers need it for Paddle's client. */
    const char *const *peers;
    size_t peer_count;
    /* The path of a save in data_dir to start from, and the tables to take from it. None means all. */
    const char *load;
    const uint32_t *load_tables;
    size_t load_table_count;
    /* Bytes of the rows of all tables. 0 refuses new rows when little memory is left, and negative never. */
    int64_t memory_limit;
} rankcall_ps_server_config;

/* Starts serving, on the library's threads: rankcall_set_parallelism says how many. It returns once
 * `load` has been loaded. */
rankcall_code rankcall_ps_server_create(const rankcall_ps_server_config *config, rankcall_ps_server **server,
                                        rankcall_error *error);

/* Stops the server, without saving, and frees it. */
rankcall_code rankcall_ps_server_destroy(rankcall_ps_server *server, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_ps_server_cancel(rankcall_ps_server *server, rankcall_error *error);

/* Waits for lines of the log and hands them to the sink, which from then on no other wait does. */
rankcall_code rankcall_ps_server_wait_log(rankcall_ps_server *server, int64_t timeout_ms,
                                          rankcall_error *error);

/* The "HOST:PORT" that was bound. The buffer is filled as report.h says. */
rankcall_code rankcall_ps_server_address(rankcall_ps_server *server, char *buffer, size_t capacity,
                                         size_t *needed, rankcall_error *error);

/* Waits until a client has stopped the server. It then gives RANKCALL_ERR_REFUSED if a save that Paddle's
 * client asked for has failed, since that client only logs it. */
rankcall_code rankcall_ps_server_wait(rankcall_ps_server *server, int64_t timeout_ms, rankcall_error *error);

/* ---- The client ----
 *
 * Its calls go to the servers side by side, and take effect in the order in which they were made. Memory
 * that a pull fills is kept until the work has ended or its future is freed. A call that fails at its start,
 * as with RANKCALL_ERR_BUSY when too much is unanswered, has sent nothing. Otherwise what some servers did
 * stays done. */

typedef struct rankcall_ps_client rankcall_ps_client;

/* Only `tables` and the servers are needed. By default a server has 10 s to be reached, and 500 s to answer a
 * pull or a push. */
typedef struct rankcall_ps_client_config {
    size_t struct_size;
    const rankcall_ps_tables *tables;
    const char *const *servers; /* The "HOST:PORT" of each, in the order of their indices. */
    size_t server_count;
    const char *listen; /* Where other clients' messages come, if any do. */
    const rankcall_transport *transport;
    int32_t id; /* Of the trainer, for barriers, geo tables and other clients. */
    int32_t padding;
} rankcall_ps_client_config;

/* It connects only when there is a call. */
rankcall_code rankcall_ps_client_create(const rankcall_ps_client_config *config, rankcall_ps_client **client,
                                        rankcall_error *error);

/* Ends all waits and work, also pushes that have yet to be sent, and frees the client and its messages. */
rankcall_code rankcall_ps_client_destroy(rankcall_ps_client *client, rankcall_error *error);

/* Ends the client's calls that are waiting now. Later ones, and futures, are not affected. */
rankcall_code rankcall_ps_client_cancel(rankcall_ps_client *client, rankcall_error *error);

/* Waits for lines of the log and hands them to the sink, which from then on no other wait does. */
rankcall_code rankcall_ps_client_wait_log(rankcall_ps_client *client, int64_t timeout_ms,
                                          rankcall_error *error);

/* How many floats a table's calls take. */
typedef struct rankcall_ps_shape {
    size_t struct_size;
    size_t size;       /* Of a dense table. */
    size_t pull_width; /* Of each row of a sparse or a geo table. */
    size_t push_width;
} rankcall_ps_shape;

rankcall_code rankcall_ps_client_shape(rankcall_ps_client *client, uint32_t table, rankcall_ps_shape *shape,
                                       rankcall_error *error);

/* Sets servers[i] to the server that has keys[i]. */
rankcall_code rankcall_ps_client_servers_of(rankcall_ps_client *client, uint32_t table, const uint64_t *keys,
                                            size_t key_count, int32_t *servers, rankcall_error *error);

/* A piece of a dense table. Those of a call, end to end, are as long as the table. This struct never grows.
 */
typedef struct rankcall_ps_region {
    float *values;
    size_t count;
} rankcall_ps_region;

/* These fill the regions, have the table's rule apply the gradient in them, and overwrite the table with
 * them. */
rankcall_code rankcall_ps_client_pull_dense(rankcall_ps_client *client, uint32_t table,
                                            const rankcall_ps_region *regions, size_t region_count,
                                            int64_t timeout_ms, rankcall_future **future,
                                            rankcall_error *error);
rankcall_code rankcall_ps_client_push_dense(rankcall_ps_client *client, uint32_t table,
                                            const rankcall_ps_region *regions, size_t region_count,
                                            int64_t timeout_ms, rankcall_future **future,
                                            rankcall_error *error);
rankcall_code rankcall_ps_client_push_dense_param(rankcall_ps_client *client, uint32_t table,
                                                  const rankcall_ps_region *regions, size_t region_count,
                                                  int64_t timeout_ms, rankcall_future **future,
                                                  rankcall_error *error);

/* Keys, and a row for each. An empty array may be NULL. This struct never grows. */
typedef struct rankcall_ps_rows {
    const uint64_t *keys;
    size_t key_count;
    float *values;
    size_t value_count; /* The keys times the table's width for the call. */
} rankcall_ps_rows;

/* Fills the values from a sparse or a geo table, and fetches a repeated key once. What a key lacks is zeros.
 */
rankcall_code rankcall_ps_client_pull_sparse(rankcall_ps_client *client, uint32_t table,
                                             const rankcall_ps_rows *rows, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error);

/* A sparse table's rows are slot, show, click, the gradient of the weight and that of embedx; a geo table's
 * are added to its own. A repeated key is applied in turn. The second is for keys that all belong to one
 * server. */
rankcall_code rankcall_ps_client_push_sparse(rankcall_ps_client *client, uint32_t table,
                                             const rankcall_ps_rows *rows, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error);
rankcall_code rankcall_ps_client_push_sparse_partial(rankcall_ps_client *client, uint32_t table,
                                                     int32_t server, const rankcall_ps_rows *rows,
                                                     int64_t timeout_ms, rankcall_future **future,
                                                     rankcall_error *error);

/* Overwrites rows of a geo table. */
rankcall_code rankcall_ps_client_push_sparse_param(rankcall_ps_client *client, uint32_t table,
                                                   const rankcall_ps_rows *rows, int64_t timeout_ms,
                                                   rankcall_future **future, rankcall_error *error);

/* The result is one server's rows of a geo table that have been pushed to since this trainer last asked:
 * their keys, aligned, and then their floats. `future` may not be NULL. */
rankcall_code rankcall_ps_client_pull_geo_param(rankcall_ps_client *client, uint32_t table, int32_t server,
                                                int64_t timeout_ms, rankcall_future **future,
                                                rankcall_error *error);

/* Adds to the sum of a global-step table. */
rankcall_code rankcall_ps_client_push_global_step(rankcall_ps_client *client, uint32_t table, int64_t steps,
                                                  int64_t timeout_ms, rankcall_future **future,
                                                  rankcall_error *error);

/* Waits for the pushes made before it, and gives the error of the first that has failed and that no earlier
 * flush had given to its caller. */
rankcall_code rankcall_ps_client_flush(rankcall_ps_client *client, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error);

/* Both wait for all calls. They give the error that a flush would, or else that of a save, load, merge,
 * clear, shrink or recv_and_save_table whose future nobody has waited for. Finalize is Paddle's
 * finalize_worker, and then closes the client whatever the result. After a drain it can still answer
 * messages. */
rankcall_code rankcall_ps_client_drain(rankcall_ps_client *client, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error);
rankcall_code rankcall_ps_client_finalize(rankcall_ps_client *client, int64_t timeout_ms,
                                          rankcall_future **future, rankcall_error *error);

/* The first two are the same to a server. The third takes a trainer out of all later barriers, at once. */
enum { RANKCALL_PS_SEND_BARRIER = 0, RANKCALL_PS_RECV_BARRIER = 1, RANKCALL_PS_LEAVE = 2 };

/* Ends when every trainer that has not left has come. If one of our servers ends it with RANKCALL_ERR_PEER or
 * RANKCALL_ERR_TIMEOUT, the outcome's peers are the trainers that are dead or late, and the step's gradients
 * are dropped. Later calls wait for it. After a timeout of its own, the next call resumes it. */
rankcall_code rankcall_ps_client_barrier(rankcall_ps_client *client, uint32_t table, int32_t type,
                                         int64_t timeout_ms, rankcall_future **future, rankcall_error *error);

/* Lets show and click of a sparse table's rows decay, and drops those that are rare or old. */
rankcall_code rankcall_ps_client_shrink(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                        rankcall_future **future, rankcall_error *error);

/* Which rows of a sparse table a save has. */
enum { RANKCALL_PS_CHECKPOINT = 0, RANKCALL_PS_DELTA = 1, RANKCALL_PS_BASE = 2, RANKCALL_PS_END_OF_DAY = 3 };

/* These four take one table or all. A path is within the servers' data directories. A save takes the place of
 * the last one only when it is whole, and a load changes nothing unless it is. The load of a full save gives
 * exactly its model, while a merge keeps the rows that the save lacks. */
rankcall_code rankcall_ps_client_save(rankcall_ps_client *client, uint32_t table, const char *path,
                                      int32_t mode, int64_t timeout_ms, rankcall_future **future,
                                      rankcall_error *error);
rankcall_code rankcall_ps_client_load(rankcall_ps_client *client, uint32_t table, const char *path,
                                      int64_t timeout_ms, rankcall_future **future, rankcall_error *error);
rankcall_code rankcall_ps_client_merge(rankcall_ps_client *client, uint32_t table, const char *path,
                                       int64_t timeout_ms, rankcall_future **future, rankcall_error *error);
rankcall_code rankcall_ps_client_clear(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                       rankcall_future **future, rankcall_error *error);

/* The result is one byte: 1 if nothing has been pushed to or loaded into the table on any of our servers,
 * since they started or it was cleared. `future` may not be NULL. */
rankcall_code rankcall_ps_client_is_initial(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                            rankcall_future **future, rankcall_error *error);

/* Pulls the keys from 0 to the table's count of rows, and writes them as one of Paddle's tensors. The file
 * has the table's name, in a directory of this machine. */
rankcall_code rankcall_ps_client_recv_and_save_table(rankcall_ps_client *client, uint32_t table,
                                                     const char *directory, int64_t timeout_ms,
                                                     rankcall_future **future, rankcall_error *error);

/* Of all servers together. This struct never grows. */
typedef struct rankcall_ps_stat {
    int64_t rows;
    int64_t extended; /* The rows that have embedx. */
    int64_t steps;    /* The sum of a global-step table. */
} rankcall_ps_stat;

/* The result is a rankcall_ps_stat. `future` may not be NULL. */
rankcall_code rankcall_ps_client_table_stat(rankcall_ps_client *client, uint32_t table, int64_t timeout_ms,
                                            rankcall_future **future, rankcall_error *error);

/* The result of the second is JSON without a NUL: an array with the calls, bytes and seconds of each server,
 * table and command. */
rankcall_code rankcall_ps_client_start_profiler(rankcall_ps_client *client, int64_t timeout_ms,
                                                rankcall_future **future, rankcall_error *error);
rankcall_code rankcall_ps_client_stop_profiler(rankcall_ps_client *client, int64_t timeout_ms,
                                               rankcall_future **future, rankcall_error *error);

/* Stops them all, whoever else is using them. */
rankcall_code rankcall_ps_client_stop_server(rankcall_ps_client *client, int64_t timeout_ms,
                                             rankcall_future **future, rankcall_error *error);

/* ---- Messages between clients ---- */

/* The "HOST:PORT" at which this client takes messages, or "". The buffer is filled as report.h says. */
rankcall_code rankcall_ps_client_address(rankcall_ps_client *client, char *buffer, size_t capacity,
                                         size_t *needed, rankcall_error *error);

/* Takes the address of every client, in the order of their ids. The three numbers are as in
 * rankcall_transport, except that 0 means this client's own. */
rankcall_code rankcall_ps_client_connect_clients(rankcall_ps_client *client, const char *const *addresses,
                                                 size_t count, int64_t call_timeout_ms,
                                                 int64_t connect_timeout_ms, int32_t max_retry,
                                                 rankcall_error *error);

/* Ends when the client `to` has answered: with RANKCALL_ERR_REFUSED if that was with a failure. */
rankcall_code rankcall_ps_client_send_to_client(rankcall_ps_client *client, int32_t to, uint32_t type,
                                                const void *data, size_t size, int64_t timeout_ms,
                                                rankcall_future **future, rankcall_error *error);

typedef struct rankcall_ps_message {
    size_t struct_size;
    uint64_t id;
    const void *data; /* Holds until the message is answered or the client destroyed. NULL if `size` is 0. */
    size_t size;
    uint32_t type;
    int32_t from;
} rankcall_ps_message;

/* Takes the next message into *message, whose struct_size must be set. A sender's next one comes only after
 * this is answered. RANKCALL_ERR_STATE says that the client has been finalized. */
rankcall_code rankcall_ps_client_next_message(rankcall_ps_client *client, int64_t timeout_ms,
                                              rankcall_ps_message *message, rankcall_error *error);

/* `failure` is NULL for success, and else the text that the sender gets. */
rankcall_code rankcall_ps_client_answer(rankcall_ps_client *client, uint64_t id, const char *failure,
                                        rankcall_error *error);

/* A descriptor that is readable while rankcall_ps_client_next_message would not wait. Only poll it; it stays
 * the client's. */
rankcall_code rankcall_ps_client_fd(rankcall_ps_client *client, int *fd, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
