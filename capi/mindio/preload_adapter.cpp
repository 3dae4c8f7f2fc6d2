// The second stage of the preload: the replacement class, and a way to learn whether its library loads
// before the class is chosen.
#include "preload.h"

static const char *defaultLibraryPath;
#define RANKCALL_LIBRARY defaultLibraryPath

// Included, because its loader is private to the file.
#include "action_engine.cpp"

const char *rankcall_preload_open_library(const char *path) {
    defaultLibraryPath = path;
    return ock::ttp::Library().Open();
}
