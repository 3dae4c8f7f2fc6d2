/* A job whose ranks are all killed, started again, and end with the result of an uninterrupted run.
 *
 * The parent holds the keeper and launches the ranks, which are this program again, with arguments. It exits
 * with 0 only if every rank resumed from a snapshot and the results are equal. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rankcall.h>

enum { WORLD = 4, STEPS = 200, KILL_AT = 80, WORDS = 16384, TIMEOUT_MS = 60000 };

static void die(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

#define OR_DIE(call)                                                                                         \
    do {                                                                                                     \
        rankcall_error error;                                                                                \
        if ((call) != RANKCALL_OK) {                                                                         \
            die(error.message);                                                                              \
        }                                                                                                    \
    } while (0)

/* What a rank tells the parent after each step. */
typedef struct report {
    int64_t rank, resumed_from, step;
    uint64_t result;
} report;

/* ---- A rank ---- */

static uint64_t model[WORDS];   /* The same on every rank. */
static uint64_t shard[WORDS];   /* This rank's own. */
static uint64_t history[STEPS]; /* This rank's own, and one entry longer after each step. */

static uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t product = (a ^ b) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return product ^ product >> 29;
}

/* Takes the state from step - 1 to `step`, and returns a number that depends on all of it. */
static uint64_t compute(int rank, int64_t step) {
    uint64_t result = (uint64_t)rank;
    for (int64_t i = 0; i < step - 1; i++) {
        result = mix(result, history[i]);
    }
    for (int i = 0; i < WORDS; i++) {
        model[i] = mix(model[i], (uint64_t)(step * WORDS + i));
        result = shard[i] = mix(shard[i] + model[i], result);
    }
    return history[step - 1] = result;
}

static void save(rankcall_snapshot_rank *self, int64_t step) {
    const void *data[] = {model, shard, history};
    const rankcall_snapshot_piece pieces[] = {
        {.struct_size = sizeof *pieces, .name = "model", .size = sizeof model, .everyone = 1},
        {.struct_size = sizeof *pieces, .name = "shard", .size = sizeof shard},
        {.struct_size = sizeof *pieces, .name = "history", .size = (size_t)step * sizeof *history}};
    rankcall_snapshot_span spans[3];

    /* rankcall_snapshot_rank_save does all of this in one call. */
    int32_t recorded;
    OR_DIE(rankcall_snapshot_rank_begin(self, step, 0, TIMEOUT_MS, &recorded, &error));
    if (recorded) {
        OR_DIE(rankcall_snapshot_rank_reserve(self, pieces, 3, TIMEOUT_MS, spans, &error));
        for (int i = 0; i < 3; i++) { /* Each rank copies only a part of the model. */
            memcpy(spans[i].bytes, (const char *)data[i] + spans[i].offset, spans[i].size);
        }
        OR_DIE(rankcall_snapshot_rank_commit(self, &error));
    }
}

/* Loads the newest snapshot and returns its step, or 0 at the job's first start. */
static int64_t resume(rankcall_snapshot_rank *self, int rank) {
    rankcall_snapshot_generation *newest;
    rankcall_error why;
    rankcall_code code = rankcall_snapshot_rank_newest(self, TIMEOUT_MS, &newest, &why);
    if (code == RANKCALL_ERR_NO_SNAPSHOT) {
        return 0;
    } else if (code != RANKCALL_OK) {
        die(why.message);
    }
    int64_t step;
    OR_DIE(rankcall_snapshot_generation_step(newest, &step, &error));
    OR_DIE(rankcall_snapshot_generation_read(newest, rank, "model", model, sizeof model, TIMEOUT_MS, &error));
    OR_DIE(rankcall_snapshot_generation_read(newest, rank, "shard", shard, sizeof shard, TIMEOUT_MS, &error));
    /* Where a size does not follow from the step, rankcall_snapshot_generation_pieces has it. */
    OR_DIE(rankcall_snapshot_generation_read(newest, rank, "history", history, (size_t)step * sizeof *history,
                                             TIMEOUT_MS, &error));
    OR_DIE(rankcall_snapshot_generation_destroy(newest, &error));
    return step;
}

static int run_rank(const char *job, int rank, int doomed) {
    rankcall_snapshot_rank_config config = {
        .struct_size = sizeof config, .job = job, .rank = rank, .world_size = WORLD};
    rankcall_snapshot_rank *self;
    OR_DIE(rankcall_snapshot_rank_create(&config, &self, &error));

    report progress = {.rank = rank, .resumed_from = resume(self, rank)};
    for (progress.step = progress.resumed_from + 1; progress.step <= STEPS; progress.step++) {
        if (doomed && progress.step == STEPS) { /* However late the kill comes, the job has not ended. */
            alarm(TIMEOUT_MS / 1000);
            pause();
        }
        progress.result = compute(rank, progress.step);
        save(self, progress.step);
        if (write(STDOUT_FILENO, &progress, sizeof progress) != sizeof progress) {
            die("the parent has gone");
        }
    }
    OR_DIE(rankcall_snapshot_rank_finish(self, TIMEOUT_MS, &error));
    OR_DIE(rankcall_snapshot_rank_destroy(self, &error));
    return 0;
}

/* ---- The parent ---- */

/* A forked child cannot use the library, so a rank starts this program afresh. */
static pid_t start_rank(char *job, int rank, int doomed, int reports) {
    char number[16];
    snprintf(number, sizeof number, "%d", rank);
    char *arguments[] = {"snapshot", job, number, doomed ? "doomed" : NULL, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, reports, STDOUT_FILENO);
    pid_t pid;
    if (posix_spawn(&pid, "/proc/self/exe", &actions, NULL, arguments, environ) != 0) {
        die("cannot start a rank");
    }
    posix_spawn_file_actions_destroy(&actions);
    return pid;
}

/* Runs the ranks to their end, or kills them on the way if they are doomed. `last` gets their reports. */
static void launch(char *job, int doomed, report last[WORLD]) {
    int reports[2];
    if (pipe2(reports, O_CLOEXEC) != 0) {
        die("cannot make a pipe");
    }
    pid_t pids[WORLD];
    for (int rank = 0; rank < WORLD; rank++) {
        pids[rank] = start_rank(job, rank, doomed, reports[1]);
    }
    close(reports[1]);
    for (report next; read(reports[0], &next, sizeof next) == sizeof next;) {
        last[next.rank] = next;
        if (doomed && next.step == KILL_AT) {
            /* All are stopped first, so that none has the time to complain of another's death. */
            for (int i = 0; i < 2 * WORLD; i++) {
                kill(pids[i % WORLD], i < WORLD ? SIGSTOP : SIGKILL);
            }
            break;
        }
    }
    for (int rank = 0, status; rank < WORLD; rank++) {
        if (waitpid(pids[rank], &status, 0) < 0 || status != (doomed ? SIGKILL : 0)) {
            die("a rank has failed");
        }
    }
    close(reports[0]);
}

/* Runs a job under a keeper of its own, and returns the result of all its ranks. */
static uint64_t run_job(const char *name, int interrupted) {
    char job[64];
    snprintf(job, sizeof job, "example-%s-%d", name, (int)getpid());
    rankcall_snapshot_keeper_config config = {.struct_size = sizeof config, .job = job};
    rankcall_snapshot_keeper *keeper;
    OR_DIE(rankcall_snapshot_keeper_create(&config, &keeper, &error));

    report last[WORLD] = {{0}};
    if (interrupted) {
        launch(job, 1, last);
    }
    launch(job, 0, last);
    OR_DIE(rankcall_snapshot_keeper_wait(keeper, TIMEOUT_MS, &error));
    OR_DIE(rankcall_snapshot_keeper_destroy(keeper, &error));

    uint64_t result = 0;
    for (int rank = 0; rank < WORLD; rank++) {
        if (last[rank].step != STEPS || (last[rank].resumed_from > 0) != interrupted) {
            die("a rank did not run the steps that it should have");
        }
        result = mix(result, last[rank].result);
    }
    printf("%s: steps %" PRId64 " to %d gave %016" PRIx64 "\n", name, last[0].resumed_from + 1, STEPS,
           result);
    return result;
}

int main(int count, char **arguments) {
    if (count > 2) {
        return run_rank(arguments[1], atoi(arguments[2]), count > 3);
    }
    uint64_t expected = run_job("uninterrupted", 0);
    if (run_job("restarted", 1) != expected) {
        die("the results differ");
    }
    puts("the results are equal");
    return 0;
}
