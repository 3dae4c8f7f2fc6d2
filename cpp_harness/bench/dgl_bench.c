/* Times messages between two processes on loopback, and prints the nanoseconds for one, and its CPU time.
 *
 *     dgl_bench rankcall|socket stream|echo BYTES COUNT
 *
 * `socket` is the floor: one blocking write for each message, and blocking reads into one buffer. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clocks.h"
#include "rankcall.h"

enum { QUEUE_SIZE = 16 << 20, WAIT_LIMIT_MS = 60000, ADDRESS_SIZE = 64 };

static rankcall_error error;
static rankcall_dgl_sender *sender;
static rankcall_dgl_receiver *receiver;
static int listener, connection_out, connection_in;
static bool bare;
static char *buffer;
static size_t size;

static void need(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "dgl_bench: %s: %s\n", what, error.message);
        exit(1);
    }
}

#define CALL(function, ...) need(rankcall_dgl_##function(__VA_ARGS__, &error) == RANKCALL_OK, #function)

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void start_listening(char *address) {
    if (bare) {
        struct sockaddr_in at = loopback(0);
        socklen_t length = sizeof at;
        listener = socket(AF_INET, SOCK_STREAM, 0);
        need(bind(listener, (struct sockaddr *)&at, length) == 0 && listen(listener, 1) == 0 &&
                 getsockname(listener, (struct sockaddr *)&at, &length) == 0,
             "listen");
        snprintf(address, ADDRESS_SIZE, "%d", ntohs(at.sin_port));
        return;
    }
    rankcall_dgl_config config = {.struct_size = sizeof config, .queue_size = QUEUE_SIZE};
    CALL(receiver_create, &config, &receiver);
    CALL(sender_create, &config, &sender);
    need(rankcall_dgl_receiver_wait(receiver, "tcp://127.0.0.1:0", 1, 0, &error) == RANKCALL_ERR_TIMEOUT,
         "listen");
    CALL(receiver_address, receiver, address, ADDRESS_SIZE, NULL);
}

static void connect_to(const char *address) {
    if (bare) {
        struct sockaddr_in at = loopback(atoi(address));
        connection_out = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(connection_out, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        need(connect(connection_out, (struct sockaddr *)&at, sizeof at) == 0, "connect");
        connection_in = accept(listener, NULL, NULL);
        return;
    }
    CALL(sender_connect_receiver, sender, address, 0);
    CALL(sender_connect_receiver_finalize, sender, 1, WAIT_LIMIT_MS);
}

static void put(long number) {
    memcpy(buffer, &number, sizeof number);
    if (bare) {
        need(write(connection_out, buffer, size) == (ssize_t)size, "write");
    } else {
        CALL(sender_send, sender, buffer, size, 0, WAIT_LIMIT_MS);
    }
}

static void take(long number) {
    void *data = buffer;
    size_t got;
    if (bare) {
        got = (size_t)recv(connection_in, buffer, size, MSG_WAITALL);
    } else {
        CALL(receiver_recv, receiver, RANKCALL_DGL_ANY_SENDER, WAIT_LIMIT_MS, &data, &got, NULL);
    }
    need(got == size && memcmp(data, &number, sizeof number) == 0, "a wrong message");
    if (!bare) {
        rankcall_dgl_free(data);
    }
}

/* The far end is a program of its own, because the library does not run in a forked child. */
static pid_t start_far_end(char **argv, char *near_address, char *far_address) {
    int ends[2];
    need(pipe(ends) == 0, "pipe");
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(ends[1], STDOUT_FILENO);
        execl("/proc/self/exe", argv[0], argv[1], argv[2], argv[3], argv[4], near_address, (char *)NULL);
        _exit(1);
    }
    close(ends[1]);
    need(read(ends[0], far_address, ADDRESS_SIZE) == ADDRESS_SIZE, "the far end did not start");
    return child;
}

int main(int argc, char **argv) {
    need(argc >= 5, "usage: dgl_bench rankcall|socket stream|echo BYTES COUNT");
    bare = strcmp(argv[1], "socket") == 0;
    size = strtoul(argv[3], NULL, 10);
    const bool echo = strcmp(argv[2], "echo") == 0, near = argc == 5;
    const long count = atol(argv[4]);
    need(size >= sizeof(long) && count > 0 && (buffer = calloc(1, size)) != NULL, "bad sizes");

    char own[ADDRESS_SIZE] = "", other[ADDRESS_SIZE] = "";
    start_listening(own);
    const pid_t child = near ? start_far_end(argv, own, other) : 0;
    need(near || write(STDOUT_FILENO, own, sizeof own) == sizeof own, "write");
    connect_to(near ? other : argv[5]);

    double began = 0, cpu_began = 0;
    for (int pass = 0; pass < 2; pass++) { /* The first warms up. */
        cpu_began = cpu_ns(child);
        began = now_ns();
        for (long number = 0; number < count; number++) {
            (near ? put : take)(number);
            if (echo || number == count - 1) {
                (near ? take : put)(number);
            }
        }
    }
    const double each = (now_ns() - began) / (double)count;
    const double cpu = (cpu_ns(child) - cpu_began) / (double)count;
    if (!bare) {
        CALL(sender_finalize, sender, WAIT_LIMIT_MS);
        CALL(receiver_finalize, receiver, WAIT_LIMIT_MS);
    }
    int status;
    if (near) {
        need(waitpid(child, &status, 0) == child && status == 0, "the far end failed");
        printf("%.0f %.0f\n", each, cpu);
    }
    return 0;
}
