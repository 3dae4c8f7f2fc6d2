/* The relay: it tells one machine's supervisors when to kill their ranks and when to start them again.
 *
 * A supervisor forks, so it cannot load this library. It exchanges lines of JSON with the relay instead,
 * which docs/architecture.md describes. Waits, logs and text are as in control.h.
 */
#ifndef RANKCALL_RECOVERY_H
#define RANKCALL_RECOVERY_H

#include "base.h"
#include "tls.h"

#ifdef __cplusplus
extern "C" {
#endif

/* It works on the library's own threads. Make it in a process that outlives the ranks. */
typedef struct rankcall_relay rankcall_relay;

/* All relays of a job have the same `job`, `world_size` and `machines`. */
typedef struct rankcall_relay_config {
    size_t struct_size;
    const char *job;
    /* The "HOST:PORT" on which machine 0 listens, where port 0 takes a free port. The other machines give
     * what its status says. */
    const char *coordinator;
    const rankcall_tls *tls;
    int64_t heartbeat_timeout_ms; /* Until a silent machine is lost. 0 means 5 s. */
    int32_t world_size;
    int32_t machine; /* This machine's number, from 0. */
    int32_t machines;
    int32_t insecure; /* 1 allows an address other than loopback without TLS. */
    int32_t log_level;
    int32_t padding;
    rankcall_log_sink log_sink;
    void *log_user;
} rankcall_relay_config;

/* Starts a relay. Errors: ARGUMENT, NETWORK. */
rankcall_code rankcall_relay_create(const rankcall_relay_config *config, rankcall_relay **relay,
                                    rankcall_error *error);

/* Ends every wait, disconnects the supervisors and frees the relay. Their ranks go on, but are not started
 * again. */
rankcall_code rankcall_relay_destroy(rankcall_relay *relay, rankcall_error *error);

/* Ends the waits that are in progress. Later ones are not affected. */
rankcall_code rankcall_relay_cancel(rankcall_relay *relay, rankcall_error *error);

/* A JSON object with the "socket" that supervisors connect to, the address of the "coordinator", the number
 * of the "attempt", and the "notes" that supervisors have left. Buffers are filled as report.h says. */
rankcall_code rankcall_relay_status_json(rankcall_relay *relay, char *buffer, size_t capacity, size_t *needed,
                                         rankcall_error *error);

/* Waits until no rank of this machine runs or will run again, or no supervisor has come in 2 minutes. The
 * supervisors of a job that has failed then wait for the relay to be destroyed, so that you can first save
 * what the ranks could not. */
rankcall_code rankcall_relay_wait(rankcall_relay *relay, int64_t timeout_ms, rankcall_error *error);

/* Waits for log lines and hands them to the sink. From the first such call on, no other wait does. */
rankcall_code rankcall_relay_wait_log(rankcall_relay *relay, int64_t timeout_ms, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
