/* Closes the library's sockets in a forked child. engine/guest keeps the list. */
#include <pthread.h>
#include <unistd.h>

#include "core_bridge.h"

static uint64_t *listed;
static size_t listed_words;

static void close_in_child(void) {
    for (size_t word = 0; word < listed_words; word++) {
        /* The bits are cleared, or a grandchild would close whatever has reused the descriptors' numbers. */
        for (; listed[word] != 0; listed[word] &= listed[word] - 1) {
            close((int)word * 64 + __builtin_ctzll(listed[word]));
        }
    }
}

void rc_sockets_close_in_children(uint64_t *bitmap, size_t words) {
    listed = bitmap;
    listed_words = words;
    pthread_atfork(NULL, NULL, close_in_child);
}
