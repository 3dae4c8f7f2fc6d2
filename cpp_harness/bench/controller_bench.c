/* Times one action with replies over loopback.
 *
 *   controller_bench RANKS ACTIONS     prints the median nanoseconds of an action, and its mean CPU time
 *
 * The workers are the same for every controller: a second process of this program, which answers each request
 * with one read and one write.
 */
#include "controller_bench.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clocks.h"

extern char **environ;

enum { WARM_UP = 2, MAX_ACTIONS = 10000, WAIT_LIMIT_SECONDS = 120 };

void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "controller_bench: %s (last error: %s)\n", what, strerror(errno));
        _exit(1);
    }
}

static int join(int port, int32_t rank) {
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int link = socket(AF_INET, SOCK_STREAM, 0);
    require(link >= 0 && connect(link, (struct sockaddr *)&address, sizeof address) == 0, "cannot connect");
    setsockopt(link, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Closing resets, so that one run leaves no ports tied up for the next. */
    setsockopt(link, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    hello greeting = {.version = 1, .rank = rank, .header = {.body_size = 4}, .registered_rank = rank};
    char welcome[WELCOME_SIZE];
    require(write(link, &greeting, sizeof greeting) == sizeof greeting, "cannot say hello");
    require(recv(link, welcome, sizeof welcome, MSG_WAITALL) == sizeof welcome, "no welcome");
    return link;
}

static void serve(int port, int ranks) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int poller = epoll_create1(0);
    for (int32_t rank = 0; rank < ranks; rank++) {
        int link = join(port, rank);
        struct epoll_event event = {.events = EPOLLIN, .data.u64 = (uint64_t)rank << 32 | (uint32_t)link};
        require(epoll_ctl(poller, EPOLL_CTL_ADD, link, &event) == 0, "cannot watch a link");
    }
    for (struct epoll_event ready[1024];;) {
        for (int i = 0, count = epoll_wait(poller, ready, 1024, -1); i < count; i++) {
            int link = (int)ready[i].data.u64;
            request asked;
            require(read(link, &asked, sizeof asked) == sizeof asked && asked.header.type == REQUEST_TYPE,
                    "a bad request");
            reply answer = {.header = {.type = REPLY_TYPE, .body_size = 12},
                            .sn = asked.sn,
                            .rank = (int32_t)(ready[i].data.u64 >> 32)};
            require(write(link, &answer, sizeof answer) == sizeof answer, "cannot reply");
        }
    }
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void allow_files(int ranks) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    require(limit.rlim_max >= (rlim_t)ranks + 64 && setrlimit(RLIMIT_NOFILE, &limit) == 0,
            "too few open files are allowed (ulimit -Hn)");
}

int main(int argc, char **argv) {
    alarm(WAIT_LIMIT_SECONDS);
    if (argc == 4 && strcmp(argv[1], "workers") == 0) {
        serve(atoi(argv[2]), atoi(argv[3]));
    }
    int ranks = argc == 3 ? atoi(argv[1]) : 0, actions = argc == 3 ? atoi(argv[2]) : 0;
    require(ranks > 0 && actions > 0 && actions <= MAX_ACTIONS, "usage: controller_bench RANKS ACTIONS");
    allow_files(ranks);

    char port[16];
    snprintf(port, sizeof port, "%d", controller_listen(ranks));
    pid_t workers;
    require(posix_spawn(&workers, "/proc/self/exe", NULL, NULL,
                        (char *[]){argv[0], "workers", port, argv[1], NULL}, environ) == 0,
            "cannot start the workers");
    controller_await_world();

    static double times[MAX_ACTIONS];
    double cpu_began = 0;
    for (int action = -WARM_UP; action < actions; action++) {
        if (action == 0) {
            cpu_began = cpu_ns(workers);
        }
        double began = now_ns();
        controller_act();
        times[action < 0 ? 0 : action] = now_ns() - began;
    }
    const double cpu = (cpu_ns(workers) - cpu_began) / actions;
    kill(workers, SIGKILL);
    waitpid(workers, NULL, 0);
    qsort(times, actions, sizeof *times, compare);
    printf("%.0f %.0f\n", times[actions / 2], cpu);
    return 0;
}
