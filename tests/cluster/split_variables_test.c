/* A split variable does all that an unsplit one does, to the bit. Each scenario runs twice, once
 * with VARDEN_WHOLE, and the digests of all the variables must agree. */
#include <unistd.h>

#include "api/builder.h"
#include "common/layout.h"
#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"

#define JOBS "ps=3,worker=1"

/* Just over the size at which a variable is split, into parts that are not all equal. */
enum { ROWS = 1031, COLUMNS = 1024 };
#define SIZE VARDEN_INTS(ROWS, COLUMNS)

typedef struct {
    client *c;
    varden_graph *g;
    varden_output *w;
    unsigned flags;
    int variant;
} model;

static model new_model(void **state, unsigned flags, int variant)
{
    client *c = client_of(state, "worker", 0);
    varden_place_variables(c->g, "ps", VARDEN_ROUND_ROBIN);
    varden_output *w =
        varden_variable(c->g, "w", VARDEN_FLOAT32, SIZE, varden_init_glorot(c->g), flags);
    return (model){c, c->g, w, flags, variant};
}

static void initialize(const model *m)
{
    client_run(m->c, varden_global_variables_initializer(m->g));
}

/* Returns the op to run twice, which must change some variable. */
typedef varden_op *scenario(const model *m);

static void assert_same_as_whole(void **state, scenario *build, unsigned flags, int variant)
{
    const char *digests[2];
    for (int is_whole = 0; is_whole < 2; is_whole++) {
        model m = new_model(state, flags | (is_whole ? VARDEN_WHOLE : 0), variant);
        varden_op *step = build(&m);
        initialize(&m);
        assert_int_equal(m.w->variable->part_count, is_whole ? 0 : VD_PART_MULTIPLE);
        const char *before = is_whole ? "" : client_digest(m.c);
        for (int i = 0; i < 2; i++)
            client_run(m.c, step);
        digests[is_whole] = client_digest(m.c);
        assert_string_not_equal(digests[is_whole], before);
    }
    if (strcmp(digests[0], digests[1]) != 0)
        fail_msg("variant %d with flags %u differs when split", variant, flags);
}

/* Makes a value of any shape part of the digest. */
static varden_op *keep(const model *m, const char *name, varden_output *value)
{
    varden_op_builder *b = VD_BEGIN(m->g, "PlaceholderWithDefault", FLOAT(m->g, 0));
    varden_attr_shape(b, "shape", -1, NULL);
    varden_output *kept = varden_variable_from(m->g, name, vd_finish(b), VARDEN_NOT_TRAINABLE);
    return varden_assign(m->g, kept, varden_cast(m->g, value, VARDEN_FLOAT32));
}

/* At both ends and either side of a cut, with repeats, and with none in most parts. */
static varden_output *some_rows(varden_graph *g)
{
    return varden_constant(g, VARDEN_INT32, VARDEN_INTS(2, 4),
                           (int32_t[]){ROWS - 1, 85, 86, 0, 85, 500, 85, ROWS - 1});
}

static varden_output *ramp(varden_graph *g, int rank, const int64_t *dims)
{
    int64_t count = 1;
    for (int i = 0; i < rank; i++)
        count *= dims[i];
    varden_output *numbers =
        VD_CALL(g, "Range", FLOAT(g, 1), FLOAT(g, (double)count + 1), FLOAT(g, 1));
    return varden_reshape(g, varden_scale(g, numbers, 1.0 / (double)count), rank, dims);
}

static varden_op *raw_op(varden_graph *g, const char *type, size_t count, varden_output **inputs)
{
    return varden_build_finish(vd_begin(g, type, NULL, count, inputs));
}

/* A read that is too early tells where a variable is. */
static int task_of(client *c, const char *name)
{
    assert_status(c, client_try(c, varden_find_output(c->g, name), NULL, NULL),
                  VARDEN_FAILED_PRECONDITION, name);
    const char *task = strstr(varden_status_message(c->status), "/job:ps/replica:0/task:");
    assert_non_null(task);
    return task[strlen("/job:ps/replica:0/task:")] - '0';
}

static void parts_go_by_name_and_slots_follow_them(void **state)
{
    model m = new_model(state, 0, 0);
    vd_arena *arena = m.c->arena;
    varden_minimize(m.g, varden_momentum(m.g, FLOAT(m.g, 1), 0.5), varden_l2_loss(m.g, m.w),
                    VARDEN_NONE);
    varden_place_variables(m.g, "ps", VARDEN_BY_NAME);
    varden_push_colocation(m.g, m.w);
    varden_variable(m.g, "twin", VARDEN_FLOAT32, SIZE, varden_init_zeros(m.g), 0);
    varden_variable(m.g, "guest", VARDEN_FLOAT32, VARDEN_NONE, varden_init_zeros(m.g), 0);
    varden_pop(m.g);
    const char *const wholes[] = {"w", "w/Momentum", "twin"};
    for (size_t i = 0; i < VD_COUNT(wholes); i++)
        for (int k = 0; k < VD_PART_MULTIPLE; k++)
            assert_int_equal(task_of(m.c, vd_part_name(arena, wholes[i], k)),
                             vd_part_task("w", k, 3));
    assert_int_equal(task_of(m.c, "guest"), vd_part_task("w", 0, 3));
    varden_output *const *found;
    size_t count = varden_collection(m.g, VARDEN_GLOBAL_VARIABLES, NULL, &found);
    assert_string_equal(client_names(m.c, count, found), "w w/Momentum twin guest");
    assert_ptr_equal(varden_find_output(m.g, "w"), m.w);

    for (int i = 0; i < 6; i++) {
        const char *name = vd_arena_format(arena, "small%d", i);
        varden_variable(m.g, name, VARDEN_FLOAT32, VARDEN_NONE, varden_init_zeros(m.g), 0);
        assert_int_equal(task_of(m.c, name), vd_part_task(name, 0, 3));
    }
    varden_push_device(m.g, "/task:2");
    varden_variable(m.g, "pinned", VARDEN_FLOAT32, SIZE, varden_init_zeros(m.g), 0);
    varden_pop(m.g);
    assert_int_equal(task_of(m.c, "pinned"), 2);
    assert_null(varden_find_output(m.g, "pinned/part_0"));
}

static varden_op *other_beginnings(const model *m)
{
    varden_graph *g = m->g;
    varden_variable(g, "he", VARDEN_FLOAT64, VARDEN_INTS(7, 3, 5, 5001), varden_init_he(g),
                    m->flags);
    varden_variable(g, "normal", VARDEN_FLOAT32, VARDEN_INTS(1100003), varden_init_normal(g, 1, 2),
                    m->flags);
    varden_variable(g, "bytes", VARDEN_UINT8, VARDEN_INTS(5000000), varden_init_constant(g, 7),
                    m->flags);
    varden_variable_from(g, "copy", m->w, m->flags);
    varden_variable_from(g, "once", varden_initialized_value(g, m->w), m->flags);
    varden_variable_from(g, "small", varden_gather(g, m->w, some_rows(g)), m->flags);
    varden_output *sum =
        varden_variable_from(g, "sum", varden_add(g, m->w, ramp(g, SIZE)), m->flags);
    return varden_assign_add(g, sum, m->w);
}

static void initial_values_do_not_depend_on_the_split(void **state)
{
    model m = new_model(state, 0, 0);
    varden_output *missing = varden_report_uninitialized_variables(m.g, VARDEN_NONE);
    double initial = client_number(m.c, varden_l2_loss(m.g, varden_initialized_value(m.g, m.w)));
    client_run(m.c, varden_variable_initializer(m.g, varden_find_output(m.g, "w/part_0")));
    assert_string_equal(client_words(m.c, client_fetch(m.c, missing)), "w");
    assert_succeeds(m.c, varden_session_initialize(m.c->session, NULL, m.c->status));
    assert_int_equal(varden_tensor_count(client_fetch(m.c, missing)), 0);
    assert_values(m.c, varden_l2_loss(m.g, m.w), initial);
    /* What varden gave before it split variables. */
    assert_string_equal(client_digest(m.c), "5b2e9f6d4964b2a3c700e57c30662df9");
    assert_same_as_whole(state, other_beginnings, 0, 0);
}

enum { SGD, MOMENTUM, ADAGRAD, ADAM, FTRL, KINDS };
enum { DENSE, SPARSE, TWICE_SPARSE, MIXED, GIVEN, USES };

static varden_op *training(const model *m)
{
    varden_graph *g = m->g;
    varden_output *rate = FLOAT(g, 0.1);
    int kind = m->variant / USES, use = m->variant % USES;
    varden_optimizer *const optimizers[KINDS] = {
        varden_sgd(g, rate), varden_momentum(g, rate, 0.9), varden_adagrad(g, rate, 0.1),
        varden_adam(g, rate, 0.9, 0.999, 1e-8), varden_ftrl(g, rate, 0.1, 0.001, 0.001)};
    varden_optimizer *optimizer = optimizers[kind];
    varden_output *rows = varden_gather(g, m->w, some_rows(g));
    varden_output *loss =
        varden_l2_loss(g, varden_sub(g, rows, ramp(g, VARDEN_INTS(2, 4, COLUMNS))));
    varden_output *dense =
        varden_l2_loss(g, varden_matmul(g, m->w, ramp(g, VARDEN_INTS(COLUMNS, 2))));
    if (use == TWICE_SPARSE)
        loss = varden_add(g, loss, varden_l2_loss(g, varden_gather(g, m->w, vd_int64(g, 85))));
    else if (use != SPARSE)
        loss = use == DENSE ? dense : varden_add(g, loss, dense);
    if (use != GIVEN)
        return varden_minimize(g, optimizer, loss, VARDEN_NONE);
    varden_output *gradient;
    varden_gradients(g, loss, 1, &m->w, &gradient);
    varden_push_control(g, VARDEN_OPS(varden_apply_gradients(g, optimizer, 1, &m->w, &gradient)));
    varden_op *averaged = varden_update_averages(g, 0.75, VARDEN_NONE);
    varden_pop(g);
    return averaged;
}

static void every_optimizer_gives_the_same_bits(void **state)
{
    for (int variant = 0; variant < KINDS * USES; variant++)
        if (variant < USES || variant % USES == SPARSE || variant == ADAM * USES + DENSE)
            assert_same_as_whole(state, training, variant % 3 ? 0 : VARDEN_REFERENCE, variant);
}

static void the_trainer_gives_the_same_bits(void **state)
{
    for (varden_mode mode = VARDEN_SYNC; mode <= VARDEN_ASYNC; mode++) {
        const char *digests[2];
        for (int is_whole = 0; is_whole < 2; is_whole++) {
            model m = new_model(state, is_whole ? VARDEN_WHOLE : 0, 0);
            varden_trainer *t = varden_train(m.g, mode, 2, 2);
            varden_output *row = varden_add(m.g, varden_trainer_step(t), varden_trainer_replica(t));
            varden_output *loss =
                varden_l2_loss(m.g, varden_gather(m.g, m.w, varden_scale(m.g, row, 300)));
            varden_trainer_keep_averages(t, 0.9);
            varden_trainer_minimize(t, varden_adagrad(m.g, FLOAT(m.g, 0.1), 0.1), loss,
                                    VARDEN_NONE);
            initialize(&m);
            assert_succeeds(m.c, varden_trainer_join(t, m.c->session, 0, 1, m.c->status));
            int64_t step;
            for (int replica; varden_trainer_next(t, &step, &replica, m.c->status);)
                assert_succeeds(
                    m.c, varden_trainer_run(t, VARDEN_NONE, NULL, VARDEN_NONE, NULL, m.c->status));
            assert_values(m.c, varden_find_output(m.g, "global_step"), 2);
            digests[is_whole] = client_digest(m.c);
        }
        assert_string_equal(digests[0], digests[1]);
    }
}

/* Whether running `op` would join or cut the value of a whole. */
static bool assembles(client *c, const varden_op *op)
{
    bool *needed = vd_arena_alloc(c->arena, c->g->ops.count, sizeof *needed);
    needed[op->node->id] = true;
    for (int n = op->node->id; n >= 0; n--) {
        const vd_node *node = c->g->ops.items[n]->node;
        if (needed[n] && node->output_count &&
            varden_output_dim(c->g->ops.items[n]->outputs, 0) == ROWS)
            return true;
        for (size_t i = 0; needed[n] && i < node->inputs.count; i++)
            needed[node->inputs.items[i].node->id] = true;
        for (size_t i = 0; needed[n] && i < node->controls.count; i++)
            needed[node->controls.items[i]->id] = true;
    }
    return false;
}

static void the_whole_is_joined_only_for_a_use_of_it(void **state)
{
    model m = new_model(state, 0, ADAM * USES + TWICE_SPARSE);
    assert_false(assembles(m.c, training(&m)));
    assert_false(assembles(m.c, varden_update_averages(m.g, 0.5, VARDEN_NONE)));
    varden_output *copy = varden_variable_from(m.g, "copy", varden_initialized_value(m.g, m.w), 0);
    assert_false(assembles(m.c, varden_global_variables_initializer(m.g)));
    assert_false(assembles(m.c, varden_assign(m.g, copy, m.w)));
    assert_true(assembles(m.c, varden_assign(m.g, copy, varden_scale(m.g, m.w, 2))));
}

static void below_three(varden_graph *g, varden_output *const *in, varden_output **out,
                        void *context)
{
    (void)context;
    out[0] = varden_less(g, in[0], vd_int32(g, 3));
}

static void grow(varden_graph *g, varden_output *const *in, varden_output **out, void *context)
{
    varden_output *w = context;
    varden_assign(
        g, w,
        varden_add(g, varden_scale(g, w, 0.5), varden_gather(g, w, varden_scale(g, in[0], 400))));
    out[0] = varden_add(g, in[0], vd_int32(g, 1));
}

static void of_rows(varden_graph *g, varden_output *const *in, varden_output **out, void *w)
{
    (void)in;
    out[0] = varden_l2_loss(g, varden_gather(g, w, some_rows(g)));
}

static void of_all(varden_graph *g, varden_output *const *in, varden_output **out, void *w)
{
    (void)in;
    out[0] = varden_l2_loss(g, w);
}

enum { IN_A_LOOP, IF_FALSE, IF_TRUE, FLAT, CONTEXTS };

static varden_op *in_context(const model *m)
{
    varden_graph *g = m->g;
    varden_output *result = vd_int32(g, 0);
    if (m->variant == IN_A_LOOP) {
        varden_while_loop(g, NULL, below_three, grow, m->w, VARDEN_OUTPUTS(result), &result);
        return varden_output_op(result);
    }
    if (m->variant == FLAT) {
        varden_output *both[] = {varden_variable_from(g, "pair", FLOATS(g, 1, 2), m->flags), m->w};
        varden_output *flat = varden_read_flat(g, 2, both);
        return varden_assign_flat(g, 2, both,
                                  varden_add(g, flat, ramp(g, VARDEN_INTS(ROWS * COLUMNS + 2))));
    }
    varden_cond(g, NULL, varden_scalar(g, VARDEN_BOOL, m->variant == IF_TRUE), of_rows, of_all,
                m->w, 1, &result);
    return varden_minimize(g, varden_sgd(g, FLOAT(g, 0.1)), result, VARDEN_NONE);
}

static void branches_loops_and_flat_vectors_work(void **state)
{
    for (int variant = 0; variant < CONTEXTS; variant++)
        assert_same_as_whole(state, in_context, 0, variant);
    assert_same_as_whole(state, in_context, VARDEN_REFERENCE, IN_A_LOOP);
}

static varden_output *some_elements(varden_graph *g)
{
    return varden_constant(g, VARDEN_INT64, VARDEN_INTS(4, 2),
                           (int64_t[]){ROWS - 1, 3, 0, 0, 86, 1023, 0, 0});
}

enum {
    SUBTRACT,
    SET_ROWS,
    SCALE_ROWS,
    ADD_ELEMENTS,
    SKIP_BAD_ROWS,
    DENSE_RULE,
    SPARSE_RULE,
    SET_SLICE,
    RAW_UPDATES
};

static varden_op *raw_update(const model *m, varden_output *slot, int which)
{
    varden_graph *g = m->g;
    bool is_ref = m->flags & VARDEN_REFERENCE;
#define FORM(type) (is_ref ? type : "Resource" type)
    varden_output *w = m->w, *rows = some_rows(g), *updates = ramp(g, VARDEN_INTS(2, 4, COLUMNS));
    varden_op_builder *b;
    switch (which) {
    case SUBTRACT:
        return raw_op(g, is_ref ? "AssignSub" : "AssignSubVariableOp",
                      VARDEN_OUTPUTS(w, ramp(g, SIZE)));
    case SET_ROWS:
        return raw_op(g, FORM("ScatterUpdate"), VARDEN_OUTPUTS(w, rows, updates));
    case SCALE_ROWS:
        return raw_op(g, FORM("ScatterMul"), VARDEN_OUTPUTS(w, rows, FLOAT(g, 3)));
    case ADD_ELEMENTS:
        return raw_op(g, FORM("ScatterNdAdd"),
                      VARDEN_OUTPUTS(w, some_elements(g), FLOATS(g, 1, 2, 3, 4)));
    case SKIP_BAD_ROWS:
        b = VD_BEGIN(g, FORM("ScatterNdSub"), w, VD_INT32S(g, 900, ROWS, 4),
                     ramp(g, VARDEN_INTS(3, COLUMNS)));
        varden_attr_string(b, "bad_indices_policy", "IGNORE");
        return varden_build_finish(b);
    case DENSE_RULE:
        b = VD_BEGIN(g, FORM("ApplyMomentum"), w, slot, FLOAT(g, 0.5), ramp(g, SIZE),
                     FLOAT(g, 0.9));
        varden_attr_bool(b, "use_nesterov", true);
        return varden_build_finish(b);
    case SPARSE_RULE:
        return raw_op(g, FORM("SparseApplyAdagrad"),
                      VARDEN_OUTPUTS(w, slot, FLOAT(g, 0.5), ramp(g, VARDEN_INTS(3, COLUMNS)),
                                     VD_INT32S(g, 900, 4, 901)));
    default:
        return raw_op(g, FORM("StridedSliceAssign"),
                      VARDEN_OUTPUTS(w, VD_INT32S(g, 1000, 2), VD_INT32S(g, 0, 5),
                                     VD_INT32S(g, -100, 1), ramp(g, VARDEN_INTS(10, 3))));
    }
}

/* One after another. None overwrites all that an earlier one changed. */
static varden_op *raw_updates(const model *m)
{
    varden_push_colocation(m->g, m->w);
    varden_output *slot = varden_variable(m->g, "slot", VARDEN_FLOAT32, SIZE,
                                          varden_init_constant(m->g, 1), m->flags);
    varden_pop(m->g);
    varden_op *last = varden_group(m->g, VARDEN_NONE);
    for (int which = 0; which < RAW_UPDATES; which++) {
        varden_push_control(m->g, 1, &last);
        last = raw_update(m, slot, which);
        varden_pop(m->g);
    }
    return last;
}

static varden_op *raw_reads(const model *m)
{
    varden_graph *g = m->g;
    varden_op_builder *batched = VD_BEGIN(
        g, "ResourceGather", m->w, varden_constant(g, VARDEN_INT32, VARDEN_INTS(ROWS, 1), NULL));
    varden_attr_int(batched, "batch_dims", 1);
    varden_output *values[] = {
        VD_CALL(g, "ResourceGather", m->w, some_rows(g)),
        VD_CALL(g, "ResourceGather", m->w, vd_index_vector(g, VD_I32, VARDEN_NONE)),
        VD_CALL(g, "ResourceGatherNd", m->w, some_elements(g)),
        VD_CALL(g, "ResourceGatherNd", m->w, VD_INT32S(g, 700)),
        VD_CALL(g, "ReadVariableOp", m->w),
        VD_CALL(g, "VariableShape", m->w),
        VD_CALL(g, "VarIsInitializedOp", m->w),
        vd_finish(batched)};
    varden_op *kept[VD_COUNT(values)];
    for (size_t i = 0; i < VD_COUNT(values); i++)
        kept[i] = keep(m, vd_arena_format(m->c->arena, "kept%zu", i), values[i]);
    return varden_group(g, VD_COUNT(kept), kept);
}

static void ops_that_ask_for_the_variable_work(void **state)
{
    assert_same_as_whole(state, raw_updates, 0, 0);
    assert_same_as_whole(state, raw_updates, VARDEN_REFERENCE, 0);
    assert_same_as_whole(state, raw_reads, 0, 0);

    model m = new_model(state, VARDEN_REFERENCE, 0);
    varden_output *after =
        vd_finish(vd_begin(m.g, "Assign", "reset",
                           VARDEN_OUTPUTS(m.w, varden_constant(m.g, VARDEN_FLOAT32, SIZE, NULL))));
    assert_string_equal(varden_output_name(after), "reset");
    assert_values(m.c, varden_l2_loss(m.g, after), 0);
}

static void mistakes_are_explained_and_change_nothing(void **state)
{
    model m = new_model(state, 0, 0);
    varden_graph *g = m.g;
    initialize(&m);
    const char *before = client_digest(m.c);
    varden_output *bad = VD_INT32S(g, 0, ROWS),
                  *fed = varden_placeholder(g, "fed", VARDEN_FLOAT32, -1, NULL);
    assert_status(m.c, client_try(m.c, varden_gather(g, m.w, bad), NULL, NULL),
                  VARDEN_INVALID_ARGUMENT, "indices[1] = 1031 is not in [0, 1031)");
    assert_status(m.c,
                  client_try(m.c, NULL,
                             raw_op(g, "ResourceScatterAdd", VARDEN_OUTPUTS(m.w, bad, FLOAT(g, 1))),
                             NULL),
                  VARDEN_INVALID_ARGUMENT, "is not in [0, 1031)");
    varden_output *too_deep = varden_constant(g, VARDEN_INT32, VARDEN_INTS(0, 99), NULL);
    assert_status(m.c, client_try(m.c, VD_CALL(g, "ResourceGatherNd", m.w, too_deep), NULL, NULL),
                  VARDEN_INVALID_ARGUMENT, "99");
    varden_output *none = varden_constant(g, VARDEN_FLOAT32, VARDEN_INTS(0), NULL);
    assert_status(m.c,
                  client_try(m.c, NULL,
                             raw_op(g, "ResourceScatterNdAdd", VARDEN_OUTPUTS(m.w, too_deep, none)),
                             NULL),
                  VARDEN_INVALID_ARGUMENT, "99");
    client_feed(m.c, fed, VARDEN_INTS(ROWS, 2), NULL);
    assert_status(m.c, client_try(m.c, NULL, varden_assign(g, m.w, fed), NULL),
                  VARDEN_INVALID_ARGUMENT, "[1031,1024]");
    assert_status(
        m.c,
        client_try(m.c, NULL,
                   raw_op(g, "ResourceScatterAdd", VARDEN_OUTPUTS(m.w, some_rows(g), fed)), NULL),
        VARDEN_INVALID_ARGUMENT, "need updates of shape [2,4,1024]");
    assert_string_equal(client_digest(m.c), before);
    varden_assign(g, m.w, FLOATS(g, 1, 2));
    assert_build_error(m.c, VARDEN_INVALID_ARGUMENT, "Variable 'w' has shape [1031,1024]");

    varden_place_variables(m.c->g, "ps", VARDEN_BY_SIZE);
    varden_output *taller = varden_variable(
        m.c->g, "w", VARDEN_FLOAT32, VARDEN_INTS(ROWS + 1, COLUMNS), varden_init_zeros(m.c->g), 0);
    assert_status(m.c, client_try(m.c, taller, NULL, NULL), VARDEN_INVALID_ARGUMENT,
                  "declared with shape [1032,1024]");

    m = new_model(state, VARDEN_REFERENCE, 0);
    VD_CALL(m.g, "RefIdentity", m.w);
    assert_build_error(m.c, VARDEN_INVALID_ARGUMENT, "VARDEN_WHOLE");
    m = new_model(state, 0, 0);
    varden_output *slot =
        varden_variable(m.g, "slot", VARDEN_FLOAT32, SIZE, varden_init_zeros(m.g), VARDEN_WHOLE);
    raw_op(m.g, "ResourceApplyAdagrad", VARDEN_OUTPUTS(m.w, slot, FLOAT(m.g, 1), m.w));
    assert_build_error(m.c, VARDEN_INVALID_ARGUMENT, "'slot', which is not split alike");
}

static void varden_check_covers_every_part(void **state)
{
    model m = new_model(state, 0, 0);
    initialize(&m);
    test_process process = {0};
    test_process_start(&process, NULL, WORDS("check", m.c->target, "--timeout=120"));
    test_process_expect(&process, 0);
    assert_contains(test_process_output(&process, TEST_STDOUT), " w/part_11\n");
    assert_contains(test_process_output(&process, TEST_STDOUT), "agree on all 12 variables");
    test_process_end(&process);
}

static void restart_with(void **state, const char *jobs)
{
    client_cluster_tear_down(state);
    *state = (void *)jobs;
    client_cluster_set_up(state);
}

static void a_checkpoint_restores_on_any_number_of_tasks(void **state)
{
    enum { SPARSE_ADAM = ADAM * USES + SPARSE };
    test_folder *folder = test_folder_new();
    const char *prefixes[] = {test_folder_file(folder, "split"), test_folder_file(folder, "whole")};
    const char *continued = NULL;
    for (int is_whole = 0; is_whole < 2; is_whole++) {
        model m = new_model(state, is_whole ? VARDEN_WHOLE : 0, SPARSE_ADAM);
        varden_op *step = training(&m);
        initialize(&m);
        client_run(m.c, step);
        assert_succeeds(m.c,
                        varden_save(m.c->session, prefixes[is_whole], VARDEN_NONE, m.c->status));
        client_run(m.c, step);
        continued = vd_arena_strdup(folder->arena, client_digest(m.c));
    }
    restart_with(state, JOBS);
    for (int i = 0; i < 3; i++) { /* Split to split, whole to split, and split to whole. */
        model m = new_model(state, i == 2 ? VARDEN_WHOLE : 0, SPARSE_ADAM);
        varden_op *step = training(&m);
        assert_succeeds(
            m.c, varden_restore(client_session(m.c), prefixes[i % 2], VARDEN_NONE, m.c->status));
        client_run(m.c, step);
        assert_string_equal(client_digest(m.c), continued);
    }

    const char *lost = test_folder_file(folder, "split.data-00001-of-00002");
    assert_int_equal(unlink(lost), 0);
    model m = new_model(state, 0, SPARSE_ADAM);
    training(&m);
    const char *before = client_digest(m.c);
    assert_int_not_equal(varden_restore(m.c->session, prefixes[0], VARDEN_NONE, m.c->status),
                         VARDEN_OK);
    assert_message(m.c, lost);
    assert_string_equal(client_digest(m.c), before);
    test_folder_free(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(parts_go_by_name_and_slots_follow_them, JOBS),
        client_cluster_test(initial_values_do_not_depend_on_the_split, JOBS),
        client_cluster_test(every_optimizer_gives_the_same_bits, JOBS),
        client_cluster_test(the_trainer_gives_the_same_bits, JOBS),
        client_cluster_test(the_whole_is_joined_only_for_a_use_of_it, "worker=1"),
        client_cluster_test(branches_loops_and_flat_vectors_work, JOBS),
        client_cluster_test(ops_that_ask_for_the_variable_work, JOBS),
        client_cluster_test(mistakes_are_explained_and_change_nothing, JOBS),
        client_cluster_test(varden_check_covers_every_part, JOBS),
        client_cluster_test(a_checkpoint_restores_on_any_number_of_tasks, "ps=2,worker=1"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
