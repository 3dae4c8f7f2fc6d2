#include "core_structs.h"

/* A struct_size that exceeds the library's by more than this is taken for garbage rather than a later
 * version's, since reading that far is unsafe. */
enum { MAX_STRUCT_GROWTH = 1024 };

rankcall_code rc_check_struct_size(const void *pointer, size_t oldest_size, size_t library_size,
                                   const char *name, rankcall_error *error) {
    if (pointer == NULL) {
        return rc_failf(error, RANKCALL_ERR_ARGUMENT, "bad argument: the %s is NULL", name);
    }
    size_t size = *(const size_t *)pointer;
    if (size < oldest_size || size > library_size + MAX_STRUCT_GROWTH || size % sizeof(size_t) != 0) {
        return rc_failf(
            error, RANKCALL_ERR_ARGUMENT,
            "bad argument: the struct_size of a %s is %zu, which no version of it has; use RANKCALL_INIT",
            name, size);
    }
    return RANKCALL_OK;
}

rankcall_code rc_check_structs(const void *array, size_t count, size_t oldest_size, size_t library_size,
                               const char *name, rankcall_error *error) {
    if (count == 0) {
        return RANKCALL_OK;
    }
    RC_TRY(rc_check_struct_size(array, oldest_size, library_size, name, error));
    size_t size = *(const size_t *)array;
    for (size_t index = 0; index < count; index++) {
        const char *bytes = (const char *)array + index * size;
        if (*(const size_t *)bytes != size) {
            return rc_failf(error, RANKCALL_ERR_ARGUMENT,
                            "bad argument: the struct_size of %s %zu differs from that of the first", name,
                            index);
        }
        for (size_t at = library_size; at < size; at++) {
            if (bytes[at] != 0) {
                return rc_failf(error, RANKCALL_ERR_ARGUMENT,
                                "bad argument: a %s with struct_size %zu sets fields that library version %s "
                                "does not know",
                                name, size, rankcall_version_string());
            }
        }
    }
    return RANKCALL_OK;
}

void rc_output_write(const rc_output *output) {
    size_t shared = output->size < output->library_size ? output->size : output->library_size;
    memcpy((size_t *)output->target + 1, (const size_t *)output->copy + 1, shared - sizeof(size_t));
    memset((char *)output->target + shared, 0, output->size - shared);
}

void rc_shorten_structs(void *array, size_t count, size_t size) {
    size_t library_size = count > 0 ? *(size_t *)array : 0;
    if (size >= library_size) {
        return;
    }
    for (size_t index = 0; index < count; index++) {
        size_t *entry = memmove((char *)array + index * size, (char *)array + index * library_size, size);
        *entry = size;
    }
}
