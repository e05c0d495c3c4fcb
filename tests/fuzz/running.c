#include "tests/fuzz/running.h"

#include "master/step.h"
#include "master/task.h"
#include "ps/ledger.h"

enum { STEP_MS = 10, TICK_MS = 3, THREADS = 2 };

typedef struct {
    vd_object base;
    vd_task *task;
    vd_ticker *ticker; /* Finer than the task's own, since many steps wait for ever. */
} kept_task;

static void destroy(vd_object *object)
{
    vd_ticker_stop(((kept_task *)object)->ticker);
    vd_task_free(((kept_task *)object)->task);
    free(object);
}

static const vd_class kept_task_class = {"kept task", destroy};

static void enforce_deadlines(void *master, vd_time now)
{
    vd_master_tick(master, now);
}

static vd_task *task_of(fuzz_env *env)
{
    kept_task *kept = env->process->kept;
    if (kept)
        return kept->task;
    kept = env->process->kept = VD_NEW(kept_task);
    vd_object_init(&kept->base, &kept_task_class);
    vd_error err;
    vd_task_config config = {
        .cluster = fuzz_keep(env, vd_cluster_new()),
        .threads = THREADS,
        .cpu_devices = 2,
        .server = {.file_root = env->folder, .memory_limit = FUZZ_MEMORY_LIMIT},
    };
    assert_ok(vd_cluster_add(config.cluster, "ps", 0, "", &err), &err);
    assert_ok(vd_task_start(&config, NULL, &kept->task, &err), &err);
    kept->ticker = vd_ticker_start(TICK_MS * VD_MILLISECOND, enforce_deadlines, kept->task->master);
    return kept->task;
}

const vd_signatures *fuzz_signatures(fuzz_env *env)
{
    return &task_of(env)->worker->ops->signatures;
}

void fuzz_begin_epoch(fuzz_env *env, vd_store *store)
{
    vd_error err;
    vd_ledger *ledger = fuzz_keep(env, vd_ledger_of(store, "the task"));
    assert_ok(vd_ledger_turn_over(ledger, 0, (vd_ledger_state){FUZZ_EPOCH}, NULL, NULL, &err),
              &err);
}

vd_session *fuzz_session_open(fuzz_env *env)
{
    Tensorflow__ConfigProto config = TENSORFLOW__CONFIG_PROTO__INIT;
    config.isolate_session_state = true;
    vd_error err;
    vd_session *session;
    assert_ok(vd_session_new(task_of(env)->master, &config, "", NULL, &session, &err), &err);
    vd_worker_session *part;
    assert_ok(vd_worker_find_session(session->master->worker, session->handle, &part, &err), &err);
    fuzz_begin_epoch(env, part->env.shared);
    vd_unref(part);
    return session;
}

void fuzz_session_close(vd_session *session)
{
    vd_session_close(session);
    vd_unref(session);
}

vd_code fuzz_session_run(fuzz_env *env, vd_session *session, const vd_step_spec *spec,
                         vd_tensor *const *feeds)
{
    vd_error err = {VD_OK};
    vd_tensor **results = vd_arena_alloc(env->arena, spec->fetches.count, sizeof *results);
    vd_patience patience = {.deadline = vd_deadline_in(STEP_MS)};
    vd_code rc = vd_session_run(session, spec, feeds, results, &patience, &err);
    if (rc != VD_OK && !*err.message)
        test_fail(__FILE__, __LINE__, "A step gave %s and no reason", vd_code_name(rc));
    for (size_t i = 0; rc == VD_OK && i < spec->fetches.count; i++)
        fuzz_check_tensor(fuzz_keep(env, results[i]));
    return rc;
}
