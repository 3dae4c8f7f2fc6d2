/* What the C and Go halves of the library pass each other. None of it is public. */
#ifndef RC_CORE_BRIDGE_H
#define RC_CORE_BRIDGE_H

#include <stdbool.h>
#include <stdlib.h>

#include "engine_status_table.h"
#include "rankcall.h"
#include "struct_sizes.h"

/* A Go object: a runtime/cgo.Handle. */
typedef uintptr_t rc_object;

/* A caller's buffer. */
typedef struct rc_buffer {
    void *data;
    size_t capacity;
    size_t size_needed;
} rc_buffer;

/* A caller's array, for as many of `count` ranks as fit. */
typedef struct rc_ranks {
    int32_t *ranks;
    size_t capacity;
    size_t count;
} rc_ranks;

typedef struct rc_log_line {
    bool taken; /* The queue had a line, which is now in this struct. */
    bool more;  /* The queue has more lines. */
    int32_t level;
    char text[4096];
} rc_log_line;

/* Mirrors action.CommandKind. */
enum { RC_SEND = 1, RC_WAIT = 2, RC_FINISH = 3 };

/* One exchange between the loop in engine_process.c and action.Machine. The pointers that Go sets are to
 * pinned Go memory, and are valid until the next step. */
typedef struct rc_step {
    /* To Go. */
    const rankcall_action *begin; /* Not NULL in an action's first step. */
    int64_t now_ns;
    bool refused;
    bool cancelled;

    /* To C. */
    bool log_pending;
    int32_t command;
    size_t group;                     /* SEND */
    uint32_t refusals;                /* SEND */
    const rankcall_context *contexts; /* SEND */
    int32_t *ranks;                   /* SEND; FINISH, for the status hook */
    size_t count;                     /* Of ranks. */
    int64_t until_ns;                 /* WAIT */
    rankcall_code verdict;            /* FINISH */
} rc_step;

/* The futexes that a service's waits sleep on. Log lines have their own futex, so that a thread that waits
 * for them is not woken for every action. */
typedef struct rc_futexes {
    uint32_t work;
    uint32_t log;
} rc_futexes;

/* The state of one blocking call on a service. RC_AWAIT passes it to a Go export again and again, and
 * sleeps in between, until Go leaves `again` false. Each of those calls of Go is a poll. */
typedef struct rc_wait {
    /* Used only by C. */
    int64_t until_ns;
    uint32_t *futex;
    uint32_t cancels; /* The service's count when the call began. */
    uint32_t wakeups; /* The futex's count before the last poll. */

    /* To Go. */
    bool cancelled;
    bool expired;
    /* Not NULL if Go is to start the work and return a future, instead of being polled. */
    rc_futexes *future_futexes;
    int64_t future_timeout_ms;

    /* To C. */
    rc_object future;
    bool again;       /* The call is not over: sleep, and then poll again. */
    bool log_pending; /* There are log lines for C to drain. */

    rc_object task; /* Set by Go: the work that the first poll started, or 0. */
} rc_wait;

/* The texts of a controller that go into a caller's buffer. */
enum { RC_ADDRESS, RC_STATUS_ADDRESS, RC_STATUS_JSON, RC_RECENT_JSON };

/* One receive of a DGL receiver: a frame, or with `message` set a whole message. */
typedef struct rc_dgl_receive {
    int32_t from;
    int32_t sender;
    void *data;
    size_t size;
    rankcall_dgl_message *message;
} rc_dgl_receive;

/* The work of a parameter server's client. */
typedef enum rc_ps_op {
    RC_PS_PULL_DENSE,
    RC_PS_PUSH_DENSE,
    RC_PS_PUSH_DENSE_PARAM,
    RC_PS_PULL_SPARSE,
    RC_PS_PUSH_SPARSE,
    RC_PS_PUSH_SPARSE_PARTIAL,
    RC_PS_PUSH_SPARSE_PARAM,
    RC_PS_PULL_GEO_PARAM,
    RC_PS_PUSH_GLOBAL_STEP,
    RC_PS_FLUSH,
    RC_PS_DRAIN,
    RC_PS_FINALIZE,
    RC_PS_BARRIER,
    RC_PS_SHRINK,
    RC_PS_SAVE,
    RC_PS_LOAD,
    RC_PS_MERGE,
    RC_PS_IS_INITIAL,
    RC_PS_CLEAR,
    RC_PS_RECV_AND_SAVE_TABLE,
    RC_PS_TABLE_STAT,
    RC_PS_START_PROFILER,
    RC_PS_STOP_PROFILER,
    RC_PS_STOP_SERVER,
    RC_PS_SEND_TO_CLIENT
} rc_ps_op;

/* An op, with those of these arguments that it has. */
typedef struct rc_ps_work {
    rc_ps_op op;
    uint32_t table;
    int32_t peer;   /* A server or a client. */
    int64_t number; /* Steps, a mode or a type. */
    const char *path;
    const void *items; /* Regions or bytes. */
    size_t count;
    const rankcall_ps_rows *rows;
} rc_ps_work;

/* A rank's step, with those of these arguments that the call has. */
typedef struct rc_snapshot_step {
    int64_t number;
    bool force;
    const rankcall_snapshot_piece *pieces;
    size_t count;
    const void *const *data;
    rankcall_snapshot_span *spans;
    bool recorded; /* To C. */
} rc_snapshot_step;

/* Where an empty span points. Defined in snapshot_rank.c. */
extern char rc_snapshot_no_bytes;

/* Which generation a call asks for. */
enum { RC_NEWEST, RC_LAST_COMMIT };

/* Defined in core_sockets.c. Call it once, before the first socket is opened. */
void rc_sockets_close_in_children(uint64_t *bitmap, size_t words);

/* The parts of a report that go into a caller's buffer. */
enum { RC_REPORT_TEXT, RC_REPORT_JSON, RC_REPORT_ID, RC_RANK_DATA, RC_RANK_ERROR };

#endif
