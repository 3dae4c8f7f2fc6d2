/* BinaryArchive. It is in C because a call of Go for each value would cost a hundred times the copy. */
#include "core_guard.h"

static rankcall_code check(const rankcall_archive *archive, const void *value, size_t size,
                           rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(archive, error);
    if (size > 0) {
        RC_NEED(value, error);
    }
    if (archive->begin > archive->end || archive->end > archive->capacity ||
        (archive->data == NULL && archive->capacity > 0)) {
        return rc_fail(error, RANKCALL_ERR_ARGUMENT,
                       "bad argument: the archive's content is not in its buffer");
    }
    return RANKCALL_OK;
}

/* The size of a head and `count` values. On overflow it is SIZE_MAX, which no buffer has room for. */
static size_t span(size_t head, uint64_t count, size_t value_size) {
    size_t size;
    return __builtin_mul_overflow(count, value_size, &size) || __builtin_add_overflow(size, head, &size)
               ? SIZE_MAX
               : size;
}

static rankcall_code need_room(const rankcall_archive *archive, size_t size, rankcall_error *error) {
    size_t room = archive->capacity - archive->end;
    return size <= room
               ? RANKCALL_OK
               : rc_failf(error, RANKCALL_ERR_BUFFER,
                          "buffer too short: the archive has room for %zu bytes, not %zu", room, size);
}

static rankcall_code need_content(const rankcall_archive *archive, size_t size, rankcall_error *error) {
    size_t left = archive->end - archive->begin;
    return size <= left
               ? RANKCALL_OK
               : rc_failf(error, RANKCALL_ERR_ARGUMENT,
                          "reading past the end of the archive: it has %zu bytes left, not %zu", left, size);
}

static void append(rankcall_archive *archive, const void *value, size_t size) {
    if (size > 0) {
        memmove((char *)archive->data + archive->end, value, size);
        archive->end += size;
    }
}

static void copy_out(const rankcall_archive *archive, size_t offset, void *value, size_t size) {
    if (size > 0) {
        memmove(value, (const char *)archive->data + offset, size);
    }
}

rankcall_code rankcall_archive_put(rankcall_archive *archive, const void *value, size_t size,
                                   rankcall_error *error) {
    RC_TRY(check(archive, value, size, error));
    RC_TRY(need_room(archive, size, error));
    append(archive, value, size);
    return RANKCALL_OK;
}

rankcall_code rankcall_archive_put_counted(rankcall_archive *archive, const void *values, size_t count,
                                           size_t value_size, rankcall_error *error) {
    uint64_t head = count;
    RC_TRY(check(archive, values, count, error));
    RC_TRY(need_room(archive, span(sizeof head, count, value_size), error));
    append(archive, &head, sizeof head);
    append(archive, values, count * value_size);
    return RANKCALL_OK;
}

rankcall_code rankcall_archive_get(rankcall_archive *archive, void *value, size_t size,
                                   rankcall_error *error) {
    RC_TRY(check(archive, value, size, error));
    RC_TRY(need_content(archive, size, error));
    copy_out(archive, archive->begin, value, size);
    archive->begin += size;
    return RANKCALL_OK;
}

rankcall_code rankcall_archive_get_back(rankcall_archive *archive, void *value, size_t size,
                                        rankcall_error *error) {
    RC_TRY(check(archive, value, size, error));
    RC_TRY(need_content(archive, size, error));
    archive->end -= size;
    copy_out(archive, archive->end, value, size);
    return RANKCALL_OK;
}

rankcall_code rankcall_archive_get_counted(rankcall_archive *archive, const void **values, size_t *count,
                                           size_t value_size, rankcall_error *error) {
    RC_TRY(rc_guard_check(error));
    RC_NEED(values, error);
    RC_NEED(count, error);
    RC_NEED(archive, error);
    if (value_size == 0) {
        return rc_fail(error, RANKCALL_ERR_ARGUMENT, "bad argument: value_size is 0");
    }
    rankcall_archive rest = *archive;
    uint64_t head = 0;
    RC_TRY(rankcall_archive_get(&rest, &head, sizeof head, error));
    RC_TRY(need_content(&rest, span(0, head, value_size), error));
    *values = (const char *)rest.data + rest.begin;
    *count = head;
    archive->begin = rest.begin + head * value_size;
    return RANKCALL_OK;
}
