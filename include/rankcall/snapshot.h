/* Snapshots: a job's state in memory that outlives its ranks, with parity on other machines.
 * docs/snapshots.md has the whole contract, and docs/examples/snapshot.c is a complete program.
 *
 * Waits  `timeout_ms` is 0 to look without waiting and negative to wait for ever. A wait that runs out gives
 *        RANKCALL_ERR_TIMEOUT, with a message that says what was awaited. One that the object's cancel or
 *        destroy call ends gives RANKCALL_ERR_CANCELLED. After either, a call that is marked "resumable" goes
 *        on where it left off if it is made again with the same arguments. Any other starts afresh, so it
 *        needs time for the keeper's answer.
 * Codes  RANKCALL_ERR_NO_KEEPER and RANKCALL_ERR_RUN_ENDED say that this start of the job records no more.
 *        RANKCALL_ERR_RESOURCE says that the state does not fit, and its message has the sizes.
 * Text   Strings are NUL-terminated UTF-8, and are copied. Buffers are filled as report.h says.
 * fork   A forked child closes the library's sockets at once, so that it cannot hide its parent's death.
 *        It does not inherit the spans' memory.
 */
#ifndef RANKCALL_SNAPSHOT_H
#define RANKCALL_SNAPSHOT_H

#include "base.h"
#include "tls.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_SNAPSHOT_MAX_NAME 1024    /* Bytes of a job's, machine's, run's or piece's name. */
#define RANKCALL_SNAPSHOT_MAX_PIECES 65536 /* Of one rank in one step. */
#define RANKCALL_SNAPSHOT_MAX_WORLD 262144
#define RANKCALL_SNAPSHOT_MAX_KEEPERS 16384

/* ---- The keeper ---- */

/* Holds one machine's part of a job's state, on the library's own threads. The state ends with the keeper's
 * process, so make it in one that outlives the ranks, or run `rankcall keeper`. */
typedef struct rankcall_snapshot_keeper rankcall_snapshot_keeper;

/* A job on one machine needs only `job`. */
typedef struct rankcall_snapshot_keeper_config {
    size_t struct_size;
    const char *job;       /* Ranks find their keeper by it, and a restart gets the state kept under it. */
    const char *machine;   /* Tells apart several keepers of one job on one host, as in a test. */
    const char *listen;    /* The "HOST:PORT" that other keepers connect to. Port 0 takes a free port. */
    const char *advertise; /* This keeper's entry in the ranks' `keepers`, if that is not `listen`. */
    const rankcall_tls *tls;
    /* How long it lives without ranks or readers. 0 means 10 minutes, and negative for ever. */
    int64_t linger_ms;
    /* Unless 0, the most bytes of shared memory. What the machine and the cgroup have left always applies. */
    int64_t memory_limit;
    int32_t control_port; /* Where the controller listens, should this keeper run it. 0 takes a free port. */
    int32_t insecure;     /* 1 allows an address other than loopback without TLS. */
    int32_t log_level;
    int32_t padding;
    rankcall_log_sink log_sink; /* Runs during the keeper's waits and its destruction. */
    void *log_user;
} rankcall_snapshot_keeper_config;

/* Starts a keeper. RANKCALL_ERR_KEEPER_RUNNING says that the job has one on this machine already, which its
 * ranks can use. One without ranks has by then taken over these settings. */
rankcall_code rankcall_snapshot_keeper_create(const rankcall_snapshot_keeper_config *config,
                                              rankcall_snapshot_keeper **keeper, rankcall_error *error);

/* Ends every wait, drops the state that the keeper holds, and frees it. */
rankcall_code rankcall_snapshot_keeper_destroy(rankcall_snapshot_keeper *keeper, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_snapshot_keeper_cancel(rankcall_snapshot_keeper *keeper, rankcall_error *error);

/* The keeper's entry in the ranks' `keepers`, or "" without `listen`. */
rankcall_code rankcall_snapshot_keeper_address(rankcall_snapshot_keeper *keeper, char *buffer,
                                               size_t capacity, size_t *needed, rankcall_error *error);

/* What the keeper knows, as a JSON object. */
rankcall_code rankcall_snapshot_keeper_status_json(rankcall_snapshot_keeper *keeper, char *buffer,
                                                   size_t capacity, size_t *needed, rankcall_error *error);

/* Waits until the keeper has ended and freed its memory. It gives RANKCALL_OK after the job's normal end, and
 * RANKCALL_ERR_KEEPER_STOPPED if the keeper lingered too long, gave way or was told to stop. */
rankcall_code rankcall_snapshot_keeper_wait(rankcall_snapshot_keeper *keeper, int64_t timeout_ms,
                                            rankcall_error *error);

/* Waits for log lines and hands them to the sink. From the first such call on, no other wait does. */
rankcall_code rankcall_snapshot_keeper_wait_log(rankcall_snapshot_keeper *keeper, int64_t timeout_ms,
                                                rankcall_error *error);

/* ---- A generation ---- */

/* All pieces of one step. It is held, on every machine, until it is destroyed or its process ends, and it
 * outlives the rank or client that it came from. While it is held, snapshots take a third buffer or pause. */
typedef struct rankcall_snapshot_generation rankcall_snapshot_generation;

/* Ends every wait, lets the generation go and frees it. */
rankcall_code rankcall_snapshot_generation_destroy(rankcall_snapshot_generation *generation,
                                                   rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_snapshot_generation_cancel(rankcall_snapshot_generation *generation,
                                                  rankcall_error *error);

/* Its step, and how many ranks wrote it. */
rankcall_code rankcall_snapshot_generation_step(rankcall_snapshot_generation *generation, int64_t *step,
                                                rankcall_error *error);
rankcall_code rankcall_snapshot_generation_world_size(rankcall_snapshot_generation *generation,
                                                      int32_t *world_size, rankcall_error *error);

/* Waits until the generation is committed, as the two calls below do too. RANKCALL_ERR_STATE or
 * RANKCALL_ERR_RUN_ENDED says that it never will be. Resumable. */
rankcall_code rankcall_snapshot_generation_wait(rankcall_snapshot_generation *generation, int64_t timeout_ms,
                                                rankcall_error *error);

/* A stored piece. This struct never grows. */
typedef struct rankcall_snapshot_piece_info {
    const char *name;
    size_t size;
} rankcall_snapshot_piece_info;

/* Lists, by name, what a rank held. The list is the generation's, and is valid until that is destroyed. */
rankcall_code rankcall_snapshot_generation_pieces(rankcall_snapshot_generation *generation, int32_t rank,
                                                  int64_t timeout_ms,
                                                  const rankcall_snapshot_piece_info **pieces, size_t *count,
                                                  rankcall_error *error);

/* Copies a whole piece that a rank held, from whichever machine has it, and checks it. An unknown name, or a
 * `size` other than the piece's, is RANKCALL_ERR_ARGUMENT. After another error, such as
 * RANKCALL_ERR_SNAPSHOT_LOST, the buffer holds nothing of use. It may be NULL if `size` is 0. */
rankcall_code rankcall_snapshot_generation_read(rankcall_snapshot_generation *generation, int32_t rank,
                                                const char *name, void *buffer, size_t size,
                                                int64_t timeout_ms, rankcall_error *error);

/* ---- A rank ---- */

/* Its calls are for one thread at a time, and give RANKCALL_ERR_BUSY otherwise. Any thread may call destroy,
 * leave, cancel and status_json. */
typedef struct rankcall_snapshot_rank rankcall_snapshot_rank;

typedef struct rankcall_snapshot_rank_config {
    size_t struct_size;
    const char *job;     /* As its keeper has it. */
    const char *machine; /* As its keeper has it. */
    /* Only ranks that give the same text start together, so a launcher's id keeps two launches apart. May be
     * NULL. */
    const char *run;
    /* The address of every machine's keeper, in any order. A job on one machine needs none. */
    const char *const *keepers;
    size_t keeper_count;
    int32_t rank;
    int32_t world_size;
} rankcall_snapshot_rank_config;

/* Makes a rank, which joins in the background. It waits up to 30 s for a keeper to start. */
rankcall_code rankcall_snapshot_rank_create(const rankcall_snapshot_rank_config *config,
                                            rankcall_snapshot_rank **rank, rankcall_error *error);

/* Ends every wait, leaves the job, unmaps the spans and frees the rank. Unless the job has finished, the
 * keepers keep the state for a restart. */
rankcall_code rankcall_snapshot_rank_destroy(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Leaves the job as destroying the rank does, but until then the spans' addresses stay valid, as private
 * memory that holds nothing of use. It is for a program that cannot tell when their last use is over. */
rankcall_code rankcall_snapshot_rank_leave(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_snapshot_rank_cancel(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Waits until every rank of the job has joined, and what was lost has been rebuilt. The calls below wait for
 * that too. Resumable. */
rankcall_code rankcall_snapshot_rank_wait_joined(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                                 rankcall_error *error);

/* Holds the newest committed generation. Before the first step that is the same on every rank: the state to
 * resume from. If there is none, it gives RANKCALL_ERR_NO_SNAPSHOT or RANKCALL_ERR_SNAPSHOT_LOST. */
rankcall_code rankcall_snapshot_rank_newest(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                            rankcall_snapshot_generation **generation, rankcall_error *error);

/* Says that the rank does not resume from the keepers. Without it, a step before the newest generation's is
 * refused, and so is any step if the state is lost. The old generation stays until a new one is committed. */
rankcall_code rankcall_snapshot_rank_discard(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Every rank calls this for the same steps, in rising order, and all get the same *recorded. If that is 1,
 * reserve and then commit or abort must follow. With a `force` of 1, which all ranks must then pass, it waits
 * until the step can be recorded. Resumable. */
rankcall_code rankcall_snapshot_rank_begin(rankcall_snapshot_rank *rank, int64_t step, int32_t force,
                                           int64_t timeout_ms, int32_t *recorded, rankcall_error *error);

/* Named bytes. The name need only be unique among the pieces of each rank that holds it. */
typedef struct rankcall_snapshot_piece {
    size_t struct_size;
    const char *name;
    size_t size;
    /* The ranks that have these same bytes, this rank included. None means this rank alone. */
    const int32_t *holders;
    size_t holder_count;
    int32_t everyone; /* 1 stands for the whole world, in place of `holders`. */
    int32_t padding;
} rankcall_snapshot_piece;

/* The part of a piece that this rank must copy to `bytes`: `size` bytes from `offset` in the piece. It is the
 * whole piece unless other ranks of the machine hold that too, and may be empty. This struct never grows. */
typedef struct rankcall_snapshot_span {
    /* The keeper's memory, aligned to 64 bytes and never NULL. It can be read until the rank is destroyed. A
     * write after the commit or abort is a segmentation fault, unless a later step has the address. */
    void *bytes;
    size_t offset;
    size_t size;
} rankcall_snapshot_span;

/* Declares this step's `count` pieces, and fills as many `spans`. Steps take turns at two or three buffers,
 * and a span's address in each repeats while the sizes before it do. Resumable. */
rankcall_code rankcall_snapshot_rank_reserve(rankcall_snapshot_rank *rank,
                                             const rankcall_snapshot_piece *pieces, size_t count,
                                             int64_t timeout_ms, rankcall_snapshot_span *spans,
                                             rankcall_error *error);

/* Says that the spans are filled. It does not wait. */
rankcall_code rankcall_snapshot_rank_commit(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Gives up the step, for all ranks, with or without spans. The generation before stays. */
rankcall_code rankcall_snapshot_rank_abort(rankcall_snapshot_rank *rank, rankcall_error *error);

/* Begins, reserves, copies and commits. data[i] has the whole bytes of pieces[i], and may be NULL if there
 * are none. `recorded` may be NULL. Resumable. */
rankcall_code rankcall_snapshot_rank_save(rankcall_snapshot_rank *rank, int64_t step, int32_t force,
                                          const rankcall_snapshot_piece *pieces, const void *const *data,
                                          size_t count, int64_t timeout_ms, int32_t *recorded,
                                          rankcall_error *error);

/* Holds the generation of this rank's last commit. It does not wait for the other ranks or the parity;
 * rankcall_snapshot_generation_wait does. */
rankcall_code rankcall_snapshot_rank_hold(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                          rankcall_snapshot_generation **generation, rankcall_error *error);

/* Asks the rank's keeper for what rankcall_snapshot_keeper_status_json gives. */
rankcall_code rankcall_snapshot_rank_status_json(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                                 char *buffer, size_t capacity, size_t *needed,
                                                 rankcall_error *error);

/* The job's normal end, which drops its state. It returns once every rank has called it. The keepers then
 * end, as soon as nothing is held. Resumable. */
rankcall_code rankcall_snapshot_rank_finish(rankcall_snapshot_rank *rank, int64_t timeout_ms,
                                            rankcall_error *error);

/* ---- A client ---- */

/* Reaches a job's keeper on this machine by name, for a program that is no rank. Each call connects anew, and
 * gives RANKCALL_ERR_NO_KEEPER if there is none. */
typedef struct rankcall_snapshot_client rankcall_snapshot_client;

/* `machine` is usually NULL. */
rankcall_code rankcall_snapshot_client_create(const char *job, const char *machine,
                                              rankcall_snapshot_client **client, rankcall_error *error);

/* Ends every wait, and frees the client. */
rankcall_code rankcall_snapshot_client_destroy(rankcall_snapshot_client *client, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_snapshot_client_cancel(rankcall_snapshot_client *client, rankcall_error *error);

/* As a rank's calls of these names. */
rankcall_code rankcall_snapshot_client_status_json(rankcall_snapshot_client *client, int64_t timeout_ms,
                                                   char *buffer, size_t capacity, size_t *needed,
                                                   rankcall_error *error);
rankcall_code rankcall_snapshot_client_newest(rankcall_snapshot_client *client, int64_t timeout_ms,
                                              rankcall_snapshot_generation **generation,
                                              rankcall_error *error);

/* Ends the keeper, and drops its state. It is refused while ranks or readers are connected. */
rankcall_code rankcall_snapshot_client_stop(rankcall_snapshot_client *client, int64_t timeout_ms,
                                            rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
