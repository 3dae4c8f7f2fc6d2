/* Errors, and the checks that every public function makes of its arguments. */
#ifndef RC_BASE_H
#define RC_BASE_H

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

/* These fill *error, unless it is NULL. Only rc_failf formats, so the others suit events. */
__attribute__((cold)) void rc_explain(rankcall_error *error, rankcall_code code, const char *message);
static inline rankcall_code rc_fail(rankcall_error *error, rankcall_code code, const char *message) {
    rc_explain(error, code, message);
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

/* Checks an array of `count` structs that begin with their size, all alike: none may be shorter than `known`,
 * and whatever lies past `known` must be zero.
 *
 * When a struct grows, its first size must stay acceptable, and no field past a caller's size may be
 * touched. */
rankcall_code rc_check_structs(const void *first, size_t count, size_t known, const char *name,
                               rankcall_error *error);
#define RC_CHECK(type, pointer, count, error) rc_check_structs(pointer, count, sizeof(type), #type, error)

/* Zeroes all but the size of a struct that the library is to fill, which may be longer than `known`. */
rankcall_code rc_clear_struct(void *out, size_t known, const char *name, rankcall_error *error);
#define RC_CLEAR(type, pointer, error) rc_clear_struct(pointer, sizeof(type), #type, error)
/* For a struct whose first version ended before the field `added`. */
#define RC_CLEAR_GROWN(type, added, pointer, error)                                                          \
    rc_clear_struct(pointer, offsetof(type, added), #type, error)

#pragma GCC visibility pop

#endif
