/* MindIO TFT's ops and their bodies, as typed fields. An array may be NULL if its count is 0. */
#ifndef RANKCALL_MINDIO_BODIES_H
#define RANKCALL_MINDIO_BODIES_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Beside each op are the fields of rankcall_mindio_request that it uses. The others must be zero. */
enum {
    RANKCALL_OP_BROADCAST_IP = 0,        /* arf, zit, text: the backup controllers, as "rank:ip|rank:ip" */
    RANKCALL_OP_COLLECTION = 1,          /* none */
    RANKCALL_OP_PRELOCK = 2,             /* step */
    RANKCALL_OP_PAUSE = 3,               /* step, hot_switch */
    RANKCALL_OP_CONTINUE = 4,            /* none */
    RANKCALL_OP_DEVICE_STOP = 5,         /* repair_type */
    RANKCALL_OP_DEVICE_CLEAN = 6,        /* repair_type */
    RANKCALL_OP_REPAIR = 7,              /* step, repair_id, repair_type, ranks, units */
    RANKCALL_OP_ROLLBACK = 8,            /* step, repair_id, rollback_kind */
    RANKCALL_OP_NOTIFY_NORMAL = 9,       /* none */
    RANKCALL_OP_SAVECKPT = 10,           /* step, repair_id, store_ok, groups */
    RANKCALL_OP_RENAME = 11,             /* rank */
    RANKCALL_OP_EXIT = 12,               /* none */
    RANKCALL_OP_DESTROY_NOTIFY = 13,     /* none */
    RANKCALL_OP_DOWNGRADE_REBUILD = 14,  /* repair_id, groups, text */
    RANKCALL_OP_UPGRADE_REBUILD = 15,    /* repair_id, ranks, text */
    RANKCALL_OP_PT_COMM = 16,            /* repair_id, ranks */
    RANKCALL_OP_UPGRADE_REPAIR = 17,     /* as REPAIR, and text */
    RANKCALL_OP_UPGRADE_ROLLBACK = 18,   /* as ROLLBACK, and text */
    RANKCALL_OP_LAUNCH_STORE_SERVER = 19 /* none */
};

typedef struct rankcall_mindio_group {
    size_t struct_size;
    const int32_t *ranks;
    size_t rank_count;
    int32_t index;
    int32_t padding;
} rankcall_mindio_group;

/* One transfer of a repair. */
typedef struct rankcall_mindio_unit {
    size_t struct_size;
    int32_t source;
    int32_t destination;
    int16_t replica_index;
    int16_t group_index;
    int16_t kind;
    int16_t padding;
} rankcall_mindio_unit;

typedef struct rankcall_mindio_request {
    size_t struct_size;
    uint32_t op;
    int32_t repair_id;
    int64_t step;         /* At least 1 wherever it is used. */
    uint32_t repair_type; /* 0 dump, 1 retry, 2 restart, 3 upgrade, 4 downgrade. */
    int32_t rank;
    int16_t rollback_kind;
    uint8_t hot_switch;
    uint8_t store_ok;
    uint8_t arf;
    uint8_t zit;
    uint16_t padding;
    const int32_t *ranks;
    size_t rank_count;
    const rankcall_mindio_group *groups;
    size_t group_count;
    const rankcall_mindio_unit *units;
    size_t unit_count;
    const char *text; /* May be NULL. */
} rankcall_mindio_request;

/* How one optimiser's state is replicated over a group of ranks. */
typedef struct rankcall_mindio_optimizer {
    size_t struct_size;
    const int32_t *ranks;
    size_t rank_count;
    int32_t replicas;
    int32_t shift;
} rankcall_mindio_optimizer;

typedef struct rankcall_mindio_replicas {
    size_t struct_size;
    const rankcall_mindio_optimizer *optimizers;
    size_t optimizer_count;
    uint8_t arf;
    uint8_t retry;
    uint8_t zit;
    uint8_t padding[5];
} rankcall_mindio_replicas;

#ifdef __cplusplus
}
#endif

#endif
