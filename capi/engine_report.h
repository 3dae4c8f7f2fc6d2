/* How an engine and a controller hand out reports. */
#ifndef RC_ENGINE_REPORT_H
#define RC_ENGINE_REPORT_H

#include "core_bridge.h"

#pragma GCC visibility push(hidden)

/* Opens a handle for a Go report. If that fails it frees the report, and *report is NULL. */
rankcall_code rc_report_open(rc_object object, rankcall_report **report, rankcall_error *error);

#pragma GCC visibility pop

#endif
