#include "host.h"

#include <dlfcn.h>
#include <sys/resource.h>

#include <cstdio>

namespace guest {

Api api;

namespace {

const Case *chosen;
bool opensLibrary;

void Choose(int argc, char **argv, char **) {
    for (const Case *each = CASES; argc == 3 && each->name != nullptr; each++) {
        if (strcmp(each->name, argv[2]) == 0) {
            chosen = each;
            opensLibrary = strcmp(argv[1], "dlopen") == 0;
        }
    }
    if (chosen != nullptr && chosen->beforeLoading != nullptr) {
        chosen->beforeLoading();
    }
}

[[gnu::used, gnu::section(".preinit_array")]] void (*const chooseFirst)(int, char **, char **) = Choose;

} // namespace

bool IsLoaded(const char *library) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    return handle != nullptr && dlclose(handle) == 0;
}

void *Load() {
    void *library = opensLibrary ? dlopen(GUEST_LIBRARY, RTLD_NOW) : RTLD_DEFAULT;
#define GUEST_FIND(name)                                                                                     \
    api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, "rankcall_" #name));                      \
    CHECK(api.name != nullptr);
    GUEST_FUNCTIONS(GUEST_FIND)
    return library;
}

} // namespace guest

int main(int, char **argv) {
    if (guest::chosen == nullptr) {
        fprintf(stderr, "usage: %s linked|dlopen|preload CASE\n", argv[0]);
        return 2;
    }
    const rlimit noCoreFiles = {0, 0}; // Some cases crash on purpose.
    CHECK(setrlimit(RLIMIT_CORE, &noCoreFiles) == 0);
    CHECK(guest::IsLoaded(RANKCALL_SONAME) != guest::opensLibrary);
    guest::chosen->run();
    return 0;
}
