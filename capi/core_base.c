#include "core_base.h"

#include <stdarg.h>
#include <stdio.h>

#include "_cgo_export.h"
#include "core_guard.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

enum { MAX_PARALLELISM = 1024 };

uint32_t rankcall_version(void) {
    return RANKCALL_VERSION;
}

const char *rankcall_version_string(void) {
    return VERSION_TEXT(RANKCALL_VERSION_MAJOR, RANKCALL_VERSION_MINOR, RANKCALL_VERSION_PATCH);
}

const char *rankcall_code_name(rankcall_code code) {
    static const char *const names[] = {"ok",
                                        "failed",
                                        "cancelled",
                                        "argument",
                                        "handle",
                                        "state",
                                        "busy",
                                        "stale",
                                        "buffer",
                                        "resource",
                                        "forked",
                                        "internal",
                                        "timeout",
                                        "network",
                                        "refused",
                                        "superseded",
                                        "peer",
                                        "pending",
                                        "file",
                                        "no_snapshot",
                                        "snapshot_lost",
                                        "run_ended",
                                        "no_keeper",
                                        "keeper_running",
                                        "keeper_stopped"};
    static const char *const dgl_names[] = {"dgl_too_large", "dgl_no_bytes", "dgl_closed",
                                            "dgl_full",      "unknown",      "dgl_empty"};
    if (code >= RANKCALL_ERR_DGL_TOO_LARGE && code <= RANKCALL_ERR_DGL_EMPTY) {
        return dgl_names[code - RANKCALL_ERR_DGL_TOO_LARGE];
    }
    return (size_t)code < sizeof names / sizeof *names ? names[code] : "unknown";
}

rankcall_code rankcall_set_parallelism(int32_t threads, rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    if (threads < 1 || threads > MAX_PARALLELISM) {
        return rc_failf(error, RANKCALL_ERR_ARGUMENT, "bad argument: parallelism is 1 to %d threads, not %d",
                        MAX_PARALLELISM, threads);
    }
    return RC_GO(error, rc_go_set_parallelism(threads, error));
}

void rc_set_error(rankcall_error *error, rankcall_code code, const char *message) {
    if (error != NULL) {
        error->code = code;
        error->message[0] = '\0';
        strncat(error->message, message, sizeof error->message - 1);
    }
}

rankcall_code rc_failf(rankcall_error *error, rankcall_code code, const char *format, ...) {
    if (error != NULL) {
        error->code = code;
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
    }
    return code;
}
