/* The least that a controller can do: one write and one blocking read for each rank, with no polling, no
 * timeouts and no report. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "controller_bench.h"

static int listener, world, *links;
static uint16_t sn;

int controller_listen(int ranks) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    world = ranks;
    links = calloc(ranks, sizeof *links);
    listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    require(links != NULL && bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, SOMAXCONN) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0,
            "cannot listen");
    return ntohs(address.sin_port);
}

void controller_await_world(void) {
    for (int rank = 0; rank < world; rank++) {
        hello greeting;
        char welcome[WELCOME_SIZE] = {0};
        links[rank] = accept(listener, NULL, NULL);
        require(recv(links[rank], &greeting, sizeof greeting, MSG_WAITALL) == sizeof greeting &&
                    write(links[rank], welcome, sizeof welcome) == sizeof welcome,
                "cannot admit a rank");
    }
}

void controller_act(void) {
    request asked = {.header = {.type = REQUEST_TYPE, .body_size = 6}, .sn = ++sn};
    for (int rank = 0; rank < world; rank++) {
        require(write(links[rank], &asked, sizeof asked) == sizeof asked, "cannot send");
    }
    for (int rank = 0; rank < world; rank++) {
        reply answer;
        require(read(links[rank], &answer, sizeof answer) == sizeof answer && answer.sn == sn, "a bad reply");
    }
}
