/* opens_host local|global|idle LIBRARY: loads a host as Python's ctypes does. With idle it runs no
 * controller. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int print_name(struct dl_phdr_info *library, size_t size, void *user) {
    (void)size, (void)user;
    puts(library->dlpi_name);
    return 0;
}

int main(int argc, char **argv) {
    /* A relative LD_PRELOAD must outlast a change of directory. */
    if (argc != 3 || chdir("/") != 0) {
        return 2;
    }
    void *host = dlopen(argv[2], RTLD_NOW | (strcmp(argv[1], "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL));
    int (*run)(void) = host != NULL ? dlsym(host, "fake_host_run") : NULL;
    if (run == NULL) {
        fprintf(stderr, "%s\n", dlerror());
        return 2;
    }
    return strcmp(argv[1], "idle") == 0 ? dl_iterate_phdr(print_name, NULL) : run();
}
