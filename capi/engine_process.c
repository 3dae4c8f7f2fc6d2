/* The loop that runs an action for C callers: ask Go what to do next, and do it outside Go. */
#include "_cgo_export.h"
#include "core_structs.h"
#include "engine.h"
#include "engine_report.h"

static rankcall_group group_at(const rankcall_action *action, size_t index) {
    rankcall_group group;
    rc_copy_struct(&group, sizeof group, action->groups, index);
    return group;
}

/* Checks what Go must be able to trust before it reads an action; Go checks the rest. */
static rankcall_code check_action(const rankcall_action *action, rankcall_error *error) {
    if (action->group_count > RANKCALL_MAX_LISTED) {
        return rc_failf(error, RANKCALL_ERR_ARGUMENT,
                        "bad argument: an action has at most %d groups, not %zu", RANKCALL_MAX_LISTED,
                        action->group_count);
    }
    RC_TRY(RC_CHECK(rankcall_group, action->groups, action->group_count, error));
    for (size_t index = 0; index < action->group_count; index++) {
        const rankcall_group group = group_at(action, index);
        if (group.rank_count > RANKCALL_MAX_LISTED) {
            return rc_failf(error, RANKCALL_ERR_ARGUMENT,
                            "bad argument: an action lists at most %d ranks, and group %zu has %zu",
                            RANKCALL_MAX_LISTED, index, group.rank_count);
        }
        bool no_ranks = group.ranks == NULL && group.rank_count > 0;
        if (no_ranks || (group.body == NULL && group.body_size > 0)) {
            return rc_failf(error, RANKCALL_ERR_ARGUMENT,
                            "bad argument: in group %zu, %s is NULL but not empty", index,
                            no_ranks ? "ranks" : "body");
        }
    }
    return RANKCALL_OK;
}

/* Returns whether the send function refused. */
static bool offer_group(rc_engine *engine, const rankcall_action *action, const rc_step *step) {
    const rankcall_group group = group_at(action, step->group);
    rankcall_offer offer = {
        .struct_size = sizeof offer,
        .op = action->op,
        .sn = action->sn,
        .type = group.type,
        .body = group.body,
        .body_size = group.body_size,
        .tag = group.tag,
        .ranks = step->ranks,
        .contexts = step->contexts,
        .count = step->count,
        .refusals = step->refusals,
    };
    return engine->send(engine->send_user, &offer) != 0;
}

static void call_status_hook(rc_engine *engine, const rc_step *step) {
    pthread_mutex_lock(&engine->hooks_lock);
    rankcall_status_hook hook = engine->status_hook;
    void *user = engine->status_hook_user;
    pthread_mutex_unlock(&engine->hooks_lock);
    if (hook != NULL && !atomic_load(&engine->destroyed)) {
        hook(user, step->ranks, step->count);
    }
}

/* In a world of up to this many ranks an action may be over before its thread could go to sleep, so the
 * thread spins first. */
enum { SMALL_WORLD = 256 };

/* The state of the thread that owns an engine for one action. */
typedef struct action_run {
    rc_engine *engine;
    rc_status_table *table;
    rc_step step;
} action_run;

/* Takes one step of the machine, and sleeps if the command is RC_WAIT. */
static rankcall_code take_step(action_run *run, rankcall_error *error) {
    /* The count is read first, so that a wake-up during the step cuts the sleep short. */
    uint32_t *futex = &run->table->signals.futex, wakeups = rc_futex_wakeups(futex);
    run->step.cancelled = run->engine->activity == RC_CANCELLING || run->engine->destroyed;
    run->step.now_ns = rc_now_ns();
    run->step.command = 0;
    RC_TRY(RC_GO(error, rc_go_engine_step(run->engine->object, &run->step, error)));
    run->step.begin = NULL;
    run->step.refused = false;
    if (run->step.command == RC_WAIT &&
        !(run->table->world <= SMALL_WORLD && rc_futex_spin(futex, wakeups))) {
        rc_futex_wait(futex, wakeups, run->step.until_ns);
    }
    return RANKCALL_OK;
}

/* Returns RANKCALL_OK if the action ran. Its verdict is then in run->step. */
static rankcall_code run_to_finish(action_run *run, const rankcall_action *action, rankcall_error *error) {
    run->step.begin = action;
    do {
        RC_TRY(take_step(run, error));
        if (run->step.log_pending) {
            rc_log_drain(run->engine->object, &run->engine->sink);
        }
        if (run->step.command == RC_SEND) {
            run->step.refused = offer_group(run->engine, action, &run->step);
        }
    } while (run->step.command != RC_FINISH);
    return RANKCALL_OK;
}

/* Makes the engine idle. If an exception from the host's code has cut the action short, it first cancels
 * the action and steps it to its end. */
static void release_engine(action_run *run) {
    while (run->step.command == RC_SEND || run->step.command == RC_WAIT) {
        run->engine->activity = RC_CANCELLING;
        take_step(run, NULL);
    }
    run->engine->activity = RC_IDLE;
}

static rankcall_code open_report(rc_engine *engine, rankcall_report **report, rankcall_error *error) {
    rc_object object;
    int64_t now_ns = rc_now_ns();
    RC_TRY(RC_GO(error, rc_go_engine_report(engine->object, now_ns, &object, error)));
    return rc_report_open(object, report, error);
}

rankcall_code rankcall_engine_process(rankcall_engine *handle, const rankcall_action *action,
                                      rankcall_report **report, rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    RC_USE_ENGINE(engine, handle, error);
    RC_INPUT(rankcall_action, action, error);
    RC_TRY(check_action(action, error));
    RC_TRY(rc_engine_acquire(engine, RC_RUNNING, error));
    __attribute__((cleanup(release_engine))) action_run run = {.engine = engine};

    RC_TRY(rc_engine_table(engine, &run.table, error));
    rc_engine_free_old_tables(run.table, pin);
    RC_TRY(run_to_finish(&run, action, error));
    if (run.step.verdict != RANKCALL_OK) {
        call_status_hook(engine, &run.step);
    }
    if (report != NULL) {
        open_report(engine, report, NULL); /* If no handle is left, the caller still gets the verdict. */
    }
    return run.step.verdict;
}

rankcall_code rankcall_engine_cancel(rankcall_engine *handle, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    rc_activity found = RC_RUNNING;
    if (!atomic_compare_exchange_strong(&engine->activity, &found, RC_CANCELLING) && found != RC_CANCELLING) {
        return rc_fail(error, RANKCALL_ERR_STATE, "wrong state: no action is running");
    }
    rc_status_table *table;
    RC_TRY(rc_engine_table(engine, &table, error));
    rc_futex_wake(&table->signals.futex);
    return RANKCALL_OK;
}

rankcall_code rankcall_engine_report(rankcall_engine *handle, rankcall_report **report,
                                     rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    RC_USE_ENGINE(engine, handle, error);
    RC_NEED(report, error);
    return open_report(engine, report, error);
}
