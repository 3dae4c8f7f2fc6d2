/* The console: it lets `rankcall status`, `stacks`, `save` and `stop` reach a controller through its job's
 * directory, and serves the job's page. The directory has the layout that rankcall.torch gives it.
 *
 * The console answers `status` by itself. The other three are pulled, as events are. Waits, logs and text
 * are as in control.h.
 */
#ifndef RANKCALL_CONSOLE_H
#define RANKCALL_CONSOLE_H

#include "base.h"
#include "control.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rankcall_console_config {
    size_t struct_size;
    const char *directory;
    const char *attempt; /* What the directory's file .rankcall/owner has. */
    const char *keeper;  /* The job's name for its keepers, or NULL if it takes no snapshots. */
    const char *listen;  /* The "HOST:PORT" for the command, which always has TLS. Port 0 takes a free one. */
    /* Where to serve the page in plain HTTP, to whoever can reach it. NULL means loopback, under a secret
     * path. An address that is in use is tried until it is free. */
    const char *status_listen;
} rankcall_console_config;

/* Errors: ARGUMENT, NETWORK, and STATE if the controller has had a console already, or is closed. */
rankcall_code rankcall_controller_open_console(rankcall_controller *controller,
                                               const rankcall_console_config *config, rankcall_error *error);

/* Returns once the console has done all that it does in the directory. Closing the controller does this too.
 * It may be called more than once, and without a console. */
rankcall_code rankcall_controller_close_console(rankcall_controller *controller, rankcall_error *error);

enum {
    RANKCALL_COMMAND_STACKS = 1, /* Show where every rank is. */
    RANKCALL_COMMAND_SAVE = 2,   /* Write the newest snapshot. */
    RANKCALL_COMMAND_STOP = 3    /* Save, and end the job. */
};

/* Takes the oldest command, which only the job's owner can have given. Each needs one answer. */
rankcall_code rankcall_controller_next_command(rankcall_controller *controller, int64_t timeout_ms,
                                               uint64_t *id, int32_t *command, rankcall_error *error);

enum {
    RANKCALL_OUTCOME_DONE = 0,
    RANKCALL_OUTCOME_FAILED = 1,
    RANKCALL_OUTCOME_ENDING = 2 /* The attempt is ending. The command goes to the next, if there is one. */
};

/* Ends a command. The owner is shown `text`, which is copied. A command that has ended is ignored. */
rankcall_code rankcall_controller_answer_command(rankcall_controller *controller, uint64_t id,
                                                 int32_t outcome, const char *text, rankcall_error *error);

#ifdef __cplusplus
}
#endif

#endif
