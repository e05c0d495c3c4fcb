#include "tests/support/pull_push.h"

#include "common/philox.h"

static void end_cluster(pull_push *f)
{
    for (size_t i = 0; i < f->clients.count; i++)
        varden_client_free(f->clients.items[i]);
    f->clients.count = 0;
    client_clear(f->c);
    test_cluster_free(f->cluster);
    f->cluster = NULL;
}

static void start_tasks(pull_push *f, bool keeps_state)
{
    test_cluster_start_all(f->cluster,
                           WORDS("--seed", "1", keeps_state ? "--state-dir" : NULL,
                                 test_folder_file(f->folder, "state"), "--snapshot-seconds", "0"));
}

void pull_push_start(pull_push *f, const char *jobs, bool keeps_state)
{
    end_cluster(f);
    f->cluster = test_cluster_new(jobs);
    start_tasks(f, keeps_state);
    f->c->target = test_cluster_target(f->cluster, "ps", 0);
}

void pull_push_restart(pull_push *f, int task, bool keeps_state)
{
    test_cluster_kill(f->cluster, "ps", task);
    start_tasks(f, keeps_state);
}

int pull_push_set_up(void **state)
{
    const char *jobs = *state;
    pull_push *f = *state = VD_NEW(pull_push);
    f->folder = test_folder_new();
    f->c = client_new("");
    f->options = varden_client_options_new();
    if (jobs)
        pull_push_start(f, jobs, false);
    return 0;
}

int pull_push_tear_down(void **state)
{
    pull_push *f = *state;
    end_cluster(f);
    for (size_t i = 0; i < f->declarations.count; i++)
        varden_declaration_free(f->declarations.items[i]);
    free(f->declarations.items);
    free(f->clients.items);
    varden_client_options_free(f->options);
    client_free(f->c);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

varden_client *pull_push_client(pull_push *f, const char *target)
{
    varden_client *made =
        varden_client_new(target ? target : f->c->target, f->options, f->c->status);
    assert_succeeds(f->c, varden_status_code(f->c->status));
    VD_PUSH(&f->clients, made);
    return made;
}

varden_declaration *keep_declaration(pull_push *f, varden_declaration *declaration)
{
    VD_PUSH(&f->declarations, declaration);
    return declaration;
}

varden_declaration *floats_named(pull_push *f, const char *name, int rank, const int64_t *dims)
{
    return keep_declaration(f, varden_declaration_new_variable(name, VARDEN_FLOAT32, rank, dims));
}

varden_declaration *table_named(pull_push *f, const char *name, int64_t width)
{
    return keep_declaration(f, varden_declaration_new_table(name, width));
}

varden_parameter *declare_on(pull_push *f, varden_client *on, const varden_declaration *declaration)
{
    varden_parameter *parameter = varden_declare(on, declaration, f->c->status);
    assert_succeeds(f->c, varden_status_code(f->c->status));
    return parameter;
}

size_t floats_in(const varden_parameter *parameter, size_t count, const int64_t *ids)
{
    size_t floats = ids ? count : 1;
    for (int axis = ids != NULL; axis < varden_parameter_rank(parameter); axis++)
        floats *= (size_t)varden_parameter_dims(parameter)[axis];
    return floats;
}

float *pull_floats(pull_push *f, varden_client *on, varden_parameter *parameter, size_t count,
                   const int64_t *ids)
{
    size_t size = floats_in(parameter, count, ids) * sizeof(float);
    varden_item item = {parameter, vd_arena_alloc(f->folder->arena, size, 1), NULL, size, ids,
                        count};
    assert_succeeds(f->c, varden_pull(on, 1, &item, f->c->status));
    return item.into;
}

void push_floats(pull_push *f, varden_client *on, varden_parameter *parameter, size_t count,
                 const int64_t *ids, const float *values)
{
    size_t size = floats_in(parameter, count, ids) * sizeof(float);
    varden_item item = {parameter, NULL, values, size, ids, count};
    assert_succeeds(f->c, varden_push(on, 1, &item, f->c->status));
}

float *noise(pull_push *f, size_t count, uint64_t seed)
{
    float *values = vd_arena_alloc(f->folder->arena, count, sizeof *values);
    vd_philox_reader random = {vd_philox_keyed(seed, "noise")};
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(vd_philox_next(&random) >> 8) * 0x1p-23f - 1;
    return values;
}
