#include "master/check.h"

#include "master/monitor/census.h"
#include "proto/varden/v1.pb-c.h"
#include "worker/transport.h"

typedef struct {
    vd_callee callee;
    Varden__V1__PinResponse *pinned; /* NULL if the task did not answer. */
    bool reads;
} checked_task;

typedef struct {
    vd_arena *arena;
    int64_t timeout_ms;
    vd_check_report *report;
    VD_VEC(checked_task) tasks;
} checker;

static vd_code ask(checker *c, const vd_callee *callee, const char *path, const void *request,
                   const ProtobufCMessageDescriptor *type, void *response, vd_error *err)
{
    vd_patience patience = {"check", vd_deadline_in(c->timeout_ms)};
    return vd_ask(callee, path, request, &patience, c->arena, type, response, err);
}

static void note_unreachable(checker *c, checked_task *task, vd_error *err)
{
    if (err->code == VD_UNIMPLEMENTED)
        vd_error_set(err, err->code, "%s at %s is not a varden task", task->callee.name,
                     task->callee.address);
    VD_ARENA_PUSH(c->arena, &c->report->unreachable, vd_arena_strdup(c->arena, err->message));
    task->reads = false;
}

static void choose_readers(checker *c, const vd_census *census)
{
    int ps_count;
    vd_cluster_job(census->cluster, "ps", &ps_count);
    vd_arena_keep(c->arena, census->arena);
    for (size_t m = 0; m < census->count; m++) {
        bool reads = strcmp(census->cluster->members.items[m].name.job, "ps") != 0 ||
                     (size_t)ps_count == census->count;
        c->report->reader_count += reads;
        VD_ARENA_PUSH(c->arena, &c->tasks, (checked_task){census->callees[m], NULL, reads});
    }
}

static void compare(checker *c, checked_task *reader, const Varden__V1__HashRequest *request,
                    vd_checked_variable *variable)
{
    Varden__V1__HashResponse *hash;
    vd_error err;
    vd_reading reading = {reader->callee.name};
    vd_code rc = ask(c, &reader->callee, VD_TASK_METHOD("Hash"), request,
                     &varden__v1__hash_response__descriptor, &hash, &err);
    if (rc == VD_OK && strcmp(hash->digest, variable->digest) == 0)
        return;
    if (rc == VD_OK)
        reading.digest = hash->digest;
    else
        reading.error = vd_arena_strdup(c->arena, err.message);
    VD_ARENA_PUSH(c->arena, &variable->disagreements, reading);
    /* Not again for each of the other variables. */
    if (rc == VD_DEADLINE_EXCEEDED)
        note_unreachable(c, reader, &err);
}

static void check_owner(checker *c, checked_task *owner)
{
    Varden__V1__ReadRequest read = VARDEN__V1__READ_REQUEST__INIT;
    Varden__V1__HashRequest request = VARDEN__V1__HASH_REQUEST__INIT;
    request.owner = (char *)owner->callee.name;
    request.read = &read;
    read.pin = owner->pinned->pin;
    for (; read.index < owner->pinned->n_variables; read.index++) {
        const Varden__V1__PinnedVariable *pinned = owner->pinned->variables[read.index];
        vd_checked_variable variable = {owner->callee.name, pinned->container, pinned->name,
                                        pinned->digest[0] ? pinned->digest : NULL};
        for (size_t r = 0; variable.digest && r < c->tasks.count; r++)
            if (c->tasks.items[r].reads)
                compare(c, &c->tasks.items[r], &request, &variable);
        VD_ARENA_PUSH(c->arena, &c->report->variables, variable);
    }
    Varden__V1__UnpinRequest unpin = VARDEN__V1__UNPIN_REQUEST__INIT;
    unpin.pin = read.pin;
    vd_error err;
    if (ask(c, &owner->callee, VD_TASK_METHOD("Unpin"), &unpin, NULL, NULL, &err) != VD_OK)
        note_unreachable(c, owner, &err);
}

vd_code vd_check_cluster(const char *target, const char *tls, int64_t timeout_ms, vd_arena *arena,
                         vd_check_report *report, vd_error *err)
{
    *report = (vd_check_report){0};
    checker c = {arena, timeout_ms, report};
    vd_census census = {0};
    vd_code rc = vd_census_begin(&census, target, tls, timeout_ms, err);
    if (rc == VD_OK)
        choose_readers(&c, &census);
    for (size_t t = 0; t < c.tasks.count; t++) {
        checked_task *task = &c.tasks.items[t];
        if (ask(&c, &task->callee, VD_TASK_METHOD("Pin"),
                &(Varden__V1__PinRequest)VARDEN__V1__PIN_REQUEST__INIT,
                &varden__v1__pin_response__descriptor, &task->pinned, err) != VD_OK)
            note_unreachable(&c, task, err);
    }
    for (size_t t = 0; t < c.tasks.count; t++)
        if (c.tasks.items[t].pinned)
            check_owner(&c, &c.tasks.items[t]);
    vd_census_end(&census);
    return rc;
}
