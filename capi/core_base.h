/* Errors, and the checks that every public function makes of its arguments. */
#ifndef RC_CORE_BASE_H
#define RC_CORE_BASE_H

#include "rankcall.h"

#pragma GCC visibility push(hidden)

/* Returns from the calling function with the code of a call that failed. */
#define RC_TRY(call)                                                                                         \
    do {                                                                                                     \
        rankcall_code tried = (call);                                                                        \
        if (__builtin_expect(tried != RANKCALL_OK, 0)) {                                                     \
            return tried;                                                                                    \
        }                                                                                                    \
    } while (0)

/* These fill *error, unless it is NULL. Only rc_failf formats text, so the other two are cheap enough for
 * the event path. */
__attribute__((cold)) void rc_set_error(rankcall_error *error, rankcall_code code, const char *message);
static inline rankcall_code rc_fail(rankcall_error *error, rankcall_code code, const char *message) {
    rc_set_error(error, code, message);
    return code;
}
__attribute__((cold, format(printf, 3, 4))) rankcall_code rc_failf(rankcall_error *error, rankcall_code code,
                                                                   const char *format, ...);

/* Returns from the calling function if a pointer argument is NULL. */
#define RC_NEED(pointer, error)                                                                              \
    do {                                                                                                     \
        if ((pointer) == NULL) {                                                                             \
            return rc_fail(error, RANKCALL_ERR_ARGUMENT, "bad argument: " #pointer " is NULL");              \
        }                                                                                                    \
    } while (0)

#pragma GCC visibility pop

#endif
