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

static void tell_status_hook(rc_engine *engine, const rc_step *step) {
    pthread_mutex_lock(&engine->hooks_lock);
    rankcall_status_hook hook = engine->status_hook;
    void *user = engine->status_hook_user;
    pthread_mutex_unlock(&engine->hooks_lock);
    if (hook != NULL && !atomic_load(&engine->destroyed)) {
        hook(user, step->ranks, step->count);
    }
}

/* An action on this many ranks may be over before its thread could go to sleep. */
enum { SMALL_WORLD = 256 };

/* A thread's hold on an engine for one action. */
typedef struct running {
    rc_engine *engine;
    rc_board *board;
    rc_step step;
} running;

/* Takes one step, and sleeps if that is what it says. */
static rankcall_code take_step(running *r, rankcall_error *error) {
    /* The bell is read first, so that whatever happens during the step cuts the sleep short. */
    uint32_t *bell = &r->board->signals.bell, rings = rc_bell_rings(bell);
    r->step.cancelled = r->engine->activity == RC_CANCELLING || r->engine->destroyed;
    r->step.now_ns = rc_now_ns();
    r->step.command = 0;
    RC_TRY(RC_GO(error, rc_go_engine_step(r->engine->decider, &r->step, error)));
    r->step.begin = NULL;
    r->step.refused = false;
    if (r->step.command == RC_WAIT && !(r->board->world <= SMALL_WORLD && rc_bell_linger(bell, rings))) {
        rc_bell_sleep(bell, rings, r->step.until_ns);
    }
    return RANKCALL_OK;
}

/* Returns RANKCALL_OK if the action ran, with its end in r->step. */
static rankcall_code run(running *r, const rankcall_action *action, rankcall_error *error) {
    r->step.begin = action;
    do {
        RC_TRY(take_step(r, error));
        if (r->step.log_pending) {
            rc_log_drain(r->engine->decider, &r->engine->sink);
        }
        if (r->step.command == RC_SEND) {
            r->step.refused = offer_group(r->engine, action, &r->step);
        }
    } while (r->step.command != RC_FINISH);
    return RANKCALL_OK;
}

/* If an exception from the host's code has cut the action short, it is cancelled. */
static void vacate(running *r) {
    while (r->step.command == RC_SEND || r->step.command == RC_WAIT) {
        r->engine->activity = RC_CANCELLING;
        take_step(r, NULL);
    }
    r->engine->activity = RC_IDLE;
}

static rankcall_code open_report(rc_engine *engine, rankcall_report **report, rankcall_error *error) {
    rc_object object;
    int64_t now_ns = rc_now_ns();
    RC_TRY(RC_GO(error, rc_go_engine_report(engine->decider, now_ns, &object, error)));
    return rc_report_adopt(object, report, error);
}

rankcall_code rankcall_engine_process(rankcall_engine *handle, const rankcall_action *action,
                                      rankcall_report **report, rankcall_error *error) {
    if (report != NULL) {
        *report = NULL;
    }
    RC_USE_ENGINE(engine, handle, error);
    RC_INPUT(rankcall_action, action, error);
    RC_TRY(check_action(action, error));
    RC_TRY(rc_engine_occupy(engine, RC_RUNNING, error));
    __attribute__((cleanup(vacate))) running r = {.engine = engine};

    RC_TRY(rc_engine_board(engine, &r.board, error));
    rc_engine_free_old_boards(r.board, pin);
    RC_TRY(run(&r, action, error));
    if (r.step.verdict != RANKCALL_OK) {
        tell_status_hook(engine, &r.step);
    }
    if (report != NULL) {
        open_report(engine, report, NULL); /* The verdict matters more than the lack of a handle. */
    }
    return r.step.verdict;
}

rankcall_code rankcall_engine_cancel(rankcall_engine *handle, rankcall_error *error) {
    RC_USE_ENGINE(engine, handle, error);
    rc_activity found = RC_RUNNING;
    if (!atomic_compare_exchange_strong(&engine->activity, &found, RC_CANCELLING) && found != RC_CANCELLING) {
        return rc_fail(error, RANKCALL_ERR_STATE, "wrong state: no action is running");
    }
    rc_board *board;
    RC_TRY(rc_engine_board(engine, &board, error));
    rc_bell_ring(&board->signals.bell);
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
