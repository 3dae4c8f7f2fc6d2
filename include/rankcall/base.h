/* Versions, errors and logs, and the rules that hold for every call of the library.
 *
 * Threads   Any thread may call any function at any time, unless the function says otherwise. None may be
 *           called from a signal handler.
 * Pointers  A pointer that you pass is borrowed until the call returns, unless the function says that it is
 *           kept. A pointer that you are passed is borrowed until your function returns. What the
 *           library allocates, only its own calls free. NULL is an error unless it is said to be allowed.
 * Handles   rankcall_engine * and the like are numbers that have the type of a pointer. One that is NULL,
 *           made up, freed or of another kind gives RANKCALL_ERR_HANDLE. At most 65,536 are open at once.
 * Structs   Zero a struct, set its struct_size to its sizeof (RANKCALL_INIT does both), then set the fields
 *           that you need: zero is always the default. Later versions only append fields. What your struct
 *           lacks counts as zero, and the library touches nothing past its struct_size. An older library
 *           accepts a longer struct if the fields that it does not know are zero. What the library hands
 *           out through a struct of yours has the sizes of your headers, or its own if it is older. A struct
 *           that your function is passed has the library's size, so give a copy of it your own struct_size.
 * Enums     Values never change, and later versions may add some. Fields hold them as int32_t.
 * Your code Send functions, hooks and sinks run on a thread that is calling the library, never on one of the
 *           library's own, with no lock held and the thread's own signal mask. They may call the library.
 *           They must not longjmp, and should not throw: an exception unwinds to the caller of the library.
 * fork      In a child forked after the library was loaded, every call that returns a rankcall_code gives
 *           RANKCALL_ERR_FORKED at once.
 */
#ifndef RANKCALL_BASE_H
#define RANKCALL_BASE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RANKCALL_VERSION_MAJOR 0
#define RANKCALL_VERSION_MINOR 1
#define RANKCALL_VERSION_PATCH 0
#define RANKCALL_VERSION                                                                                     \
    (RANKCALL_VERSION_MAJOR * 1000000 + RANKCALL_VERSION_MINOR * 1000 + RANKCALL_VERSION_PATCH)

/* The name to give dlopen. It stays the same for as long as old programs keep working. */
#define RANKCALL_SONAME "librankcall.so.0"

/* Makes a struct ready to be filled in: `rankcall_action action; RANKCALL_INIT(&action);` */
#define RANKCALL_INIT(pointer)                                                                               \
    ((void)memset((pointer), 0, sizeof *(pointer)), (void)((pointer)->struct_size = sizeof *(pointer)))

/* The RANKCALL_VERSION that the library was built with. */
uint32_t rankcall_version(void);

/* The same as static text, such as "0.1.0". */
const char *rankcall_version_string(void);

/* What a call returns: RANKCALL_OK or one of the errors. */
typedef int32_t rankcall_code;
enum {
    RANKCALL_OK = 0,
    RANKCALL_ERR_FAILED = 1,      /* The action or handler ran and did not succeed. */
    RANKCALL_ERR_CANCELLED = 2,   /* The action or wait was cancelled, or its object destroyed. */
    RANKCALL_ERR_ARGUMENT = 3,    /* An argument is NULL, malformed or past a limit. */
    RANKCALL_ERR_HANDLE = 4,      /* The handle is not open. */
    RANKCALL_ERR_STATE = 5,       /* The call does not fit the object's state. */
    RANKCALL_ERR_BUSY = 6,        /* An action is running, or a queue of calls is full. */
    RANKCALL_ERR_STALE = 7,       /* The event is well formed, but nothing expects it. */
    RANKCALL_ERR_BUFFER = 8,      /* The caller's buffer is too short. */
    RANKCALL_ERR_RESOURCE = 9,    /* Memory or handles ran out. */
    RANKCALL_ERR_FORKED = 10,     /* This process was forked from one that had loaded the library. */
    RANKCALL_ERR_INTERNAL = 11,   /* A bug in the library. */
    RANKCALL_ERR_TIMEOUT = 12,    /* The wait ran out. */
    RANKCALL_ERR_NETWORK = 13,    /* An address could not be looked up, bound or reached. */
    RANKCALL_ERR_REFUSED = 14,    /* The peer will not have this end, or this request. */
    RANKCALL_ERR_SUPERSEDED = 15, /* A newer controller has taken command, for good. */
    RANKCALL_ERR_PEER = 16,       /* A peer died, or sent what its protocol does not allow. */
    RANKCALL_ERR_PENDING = 17,    /* The work of a future has not ended yet. */
    RANKCALL_ERR_FILE = 18,       /* A file of this process could not be written. */

    RANKCALL_ERR_NO_SNAPSHOT = 19,    /* No generation has been committed, as at a job's first start. */
    RANKCALL_ERR_SNAPSHOT_LOST = 20,  /* State was committed and cannot be had. */
    RANKCALL_ERR_RUN_ENDED = 21,      /* A rank or a keeper has gone, or the ranks disagreed. */
    RANKCALL_ERR_NO_KEEPER = 22,      /* The job's keeper on this machine was not found, or has ended. */
    RANKCALL_ERR_KEEPER_RUNNING = 23, /* The job has a keeper on this machine already. */
    RANKCALL_ERR_KEEPER_STOPPED = 24, /* The keeper ended without the job's normal end. */

    RANKCALL_ERR_DGL_TOO_LARGE = 3401, /* The message is larger than the queue. */
    RANKCALL_ERR_DGL_NO_BYTES = 3402,  /* The message is empty. */
    RANKCALL_ERR_DGL_CLOSED = 3403,    /* The sender, or every sender, has ended. */
    RANKCALL_ERR_DGL_FULL = 3404,      /* The queue had no room in time. */
    RANKCALL_ERR_DGL_EMPTY = 3406      /* Nothing came in time. */
};

/* A code's name as static text, such as "busy"; "unknown" for any other number. */
const char *rankcall_code_name(rankcall_code code);

/* Why a call failed. Every call that can fail takes one last, which may be NULL. It is written only on
 * failure and needs no initialising. This struct never grows. */
typedef struct rankcall_error {
    rankcall_code code;
    char message[508]; /* One line of UTF-8, NUL-terminated, cut to fit. */
} rankcall_error;

enum { RANKCALL_LOG_DEBUG = -1, RANKCALL_LOG_INFO = 0, RANKCALL_LOG_WARN = 1, RANKCALL_LOG_ERROR = 2 };

/* Receives one line of the log, without a newline. Without a sink the library prints nothing. */
typedef void (*rankcall_log_sink)(void *user, int32_t level, const char *line);

/* Sets how many threads may run the library's Go code at once, from 1 to 1024. It starts at 2, however many
 * cores the machine has. */
rankcall_code rankcall_set_parallelism(int32_t threads, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
