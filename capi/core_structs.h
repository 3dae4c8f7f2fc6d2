/* Structs that begin with their size, which in an older or a newer program differs from the library's.
 *
 * The library works only on copies of its own size, in which what the caller's struct lacks is zero. These
 * macros make the copies in C, and `element` in core_reader.go makes them in Go.
 */
#ifndef RC_CORE_STRUCTS_H
#define RC_CORE_STRUCTS_H

#include "core_base.h"
#include "struct_sizes.h"

#pragma GCC visibility push(hidden)

/* Checks an array of `count` structs that the library is to read. All must have one size, of at least
 * `oldest_size`, and whatever lies past `library_size` must be zero. */
rankcall_code rc_check_structs(const void *array, size_t count, size_t oldest_size, size_t library_size,
                               const char *name, rankcall_error *error);
#define RC_CHECK(type, array, count, error)                                                                  \
    rc_check_structs(array, count, RC_FIRST_SIZE_##type, sizeof(type), #type, error)

/* Copies an entry of a checked array into `library_size` bytes. */
static inline void rc_copy_struct(void *copy, size_t library_size, const void *array, size_t index) {
    size_t size = *(const size_t *)array;
    const char *entry = (const char *)array + index * size;
    if (__builtin_expect(size >= library_size, 1)) {
        memcpy(copy, entry, library_size);
    } else {
        memcpy(copy, entry, size);
        memset((char *)copy + size, 0, library_size - size);
    }
}

/* Makes the variable `pointer` point to a copy of the caller's struct until the scope ends; or returns the
 * error. */
#define RC_INPUT(type, pointer, error)                                                                       \
    type pointer##_copy;                                                                                     \
    RC_TRY(RC_CHECK(type, pointer, 1, error));                                                               \
    rc_copy_struct(&pointer##_copy, sizeof(type), pointer, 0);                                               \
    pointer = &pointer##_copy

/* A caller's struct, and the copy that the library fills in its place. */
typedef struct rc_output {
    void *target;
    size_t size;
    const void *copy;
    size_t library_size;
} rc_output;

rankcall_code rc_check_struct_size(const void *pointer, size_t oldest_size, size_t library_size,
                                   const char *name, rankcall_error *error);

/* Overwrites all of the target but its struct_size. What lies past `library_size` becomes zero. */
void rc_output_write(const rc_output *output);

/* Makes the variable `pointer` point to a zeroed struct, which is copied to the caller's when the scope ends,
 * after a failure too; or returns the error. */
#define RC_OUTPUT(type, pointer, error)                                                                      \
    RC_TRY(rc_check_struct_size(pointer, RC_FIRST_SIZE_##type, sizeof(type), #type, error));                 \
    type pointer##_copy;                                                                                     \
    RANKCALL_INIT(&pointer##_copy);                                                                          \
    __attribute__((cleanup(rc_output_write)))                                                                \
    const rc_output pointer##_output = {pointer, pointer->struct_size, &pointer##_copy, sizeof(type)};       \
    pointer = &pointer##_copy

/* Cuts each struct of an array that the library has made to `size` bytes, and closes the gaps. The array
 * must not be memory in which Go's collector looks for pointers. */
void rc_shorten_structs(void *array, size_t count, size_t size);

/* Shortens the structs of an array that is reached through the RC_OUTPUT `pointer` to the size that the
 * caller was compiled with, so that the caller can index it. That size follows from the size of the
 * caller's outer struct, since the ABI check makes the two grow together. */
#define RC_OUTPUT_NESTED(outer, pointer, type, array, count)                                                 \
    rc_shorten_structs((void *)(array), count, RC_SIZE_OF_##type##_IN_##outer(pointer##_output.size))

#pragma GCC visibility pop

#endif
