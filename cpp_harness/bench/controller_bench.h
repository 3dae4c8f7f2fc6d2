/* The two controllers that controller_bench.c can be linked with. Each ends the process if anything fails. */
#ifndef RANKCALL_HARNESS_BENCH_CONTROLLER_BENCH_H
#define RANKCALL_HARNESS_BENCH_CONTROLLER_BENCH_H

#include <stdbool.h>
#include <stdint.h>

/* MindIO's device_clean, and its short reply. */
enum { REQUEST_TYPE = 19, REPLY_TYPE = 20 };

typedef struct __attribute__((packed)) header {
    int16_t type, result;
    uint32_t body_size, seq, crc;
} header;

typedef struct __attribute__((packed)) hello {
    int16_t magic, version;
    int32_t padding;
    uint64_t rank;
    header header; /* The registration follows at once. */
    int32_t registered_rank;
} hello;

typedef struct __attribute__((packed)) request {
    header header;
    uint16_t sn;
    uint32_t repair_type;
} request;

typedef struct __attribute__((packed)) reply {
    header header;
    int32_t status;
    uint16_t sn, padding;
    int32_t rank;
} reply;

/* The answers to a hello and to a registration. */
enum { WELCOME_SIZE = 2 + sizeof(header) + 12 };

void require(bool holds, const char *what);

/* Listens on 127.0.0.1 and returns the port. */
int controller_listen(int ranks);
void controller_await_world(void);
/* Sends to every rank and returns once all have replied with success. */
void controller_act(void);

#endif
