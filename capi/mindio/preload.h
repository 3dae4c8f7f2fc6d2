/* What the two stages of the preload share. */
#ifndef RANKCALL_PRELOAD_H
#define RANKCALL_PRELOAD_H

#ifdef __cplusplus
extern "C" {
#endif

/* Loads librankcall from `path`, which is kept, unless RANKCALL_LIBRARY names another. Returns why that
 * failed, as dlerror does, or NULL. */
const char *rankcall_preload_open_library(const char *path);

#ifdef __cplusplus
}
#endif

#endif
