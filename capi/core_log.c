#include "core_log.h"

#include "_cgo_export.h"
#include "core_guard.h"

void rc_log_drain(rc_object owner, const rc_sink *sink) {
    rc_log_line line;
    while (RC_GO(NULL, rc_go_log_next(owner, &line, NULL)) == RANKCALL_OK && line.taken) {
        sink->write(sink->user, line.level, line.text);
        if (!line.more) {
            break;
        }
    }
}
