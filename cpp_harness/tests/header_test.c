/* Built as strict C99 and as strict C++11. It expands the header's macros, and links to check their values.
 */
#include <rankcall.h>

#include <stdio.h>

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)
#define EXPECT(condition) ((condition) ? 0 : fprintf(stderr, "false: %s\n", #condition))

int main(void) {
    const char *version =
        VERSION_TEXT(RANKCALL_VERSION_MAJOR, RANKCALL_VERSION_MINOR, RANKCALL_VERSION_PATCH);
    rankcall_action action;
    memset(&action, 0xff, sizeof action);
    RANKCALL_INIT(&action);
    action.limit_ms = RANKCALL_MAX_LIMIT_MS;

    return EXPECT(rankcall_version() == RANKCALL_VERSION) ||
           EXPECT(strcmp(rankcall_version_string(), version) == 0) ||
           EXPECT(action.struct_size == sizeof action && action.groups == NULL && action.no_reply == 0) ||
           EXPECT(action.limit_ms / 1000 / 86400 == 30) ||
           /* These two are promised never to grow. */
           EXPECT(sizeof(rankcall_error) == 512) || EXPECT(sizeof(rankcall_context) == 8);
}
