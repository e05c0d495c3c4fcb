/* Every op, with attrs and inputs that fit its signature and are otherwise odd. Each part is a
 * node, which is run as a step of its own: the op's name, a space, and choices. A name that is no
 * op's picks one by its hash. An input is a constant, a new variable, or an earlier node's output.
 */
#include <string.h>

#include "common/graph/attr.h"
#include "common/graph/graph_def.h"
#include "common/hash.h"
#include "common/wire/tensor_proto.h"
#include "tests/fuzz/odd_values.h"
#include "tests/fuzz/running.h"

enum { MOST_NODES = 8, MOST_ITEMS = 6, MOST_FETCHES = 8 };

typedef struct {
    fuzz_env *env;
    const vd_signatures *signatures;
    vd_graph *graph;
    VD_VEC(vd_node *) earlier;
    fuzz_bytes choices;
    vd_shape shape; /* Of the node's last input of floats, which the next is often like. */
    vd_dtype dtype; /* The node's last type attr. */
} builder;

static const vd_signature *pick_op(const vd_signatures *signatures, fuzz_bytes *part)
{
    const uint8_t *space = memchr(part->data, ' ', part->len);
    size_t length = space ? (size_t)(space - part->data) : 0;
    const vd_signature *named = vd_map_get(signatures, part->data, length);
    vd_map_entry *entry = signatures->first;
    for (uint64_t k = named ? 0 : vd_hash(part->data, length, 0) % vd_map_count(signatures); k; k--)
        entry = vd_map_next(entry);
    part->data += length;
    part->len -= length;
    fuzz_byte(part);
    return named ? named : vd_map_value(entry);
}

/* Attrs */

static bool counts_ports(const vd_signature *signature, int attr)
{
    for (const vd_port_specs *ports = &signature->inputs; ports <= &signature->outputs; ports++)
        for (size_t i = 0; i < ports->count; i++)
            if (ports->items[i].count_attr == attr)
                return true;
    return false;
}

static vd_shape partly_known_shape(builder *b)
{
    vd_shape shape = odd_shape(&b->choices);
    uint8_t choice = fuzz_byte(&b->choices);
    if (choice % 4 == 1)
        shape.rank = -1;
    else if (choice % 4 == 2)
        shape.dims[0] = choice < 128 ? -1 : odd_int(&b->choices);
    return shape;
}

static const char *text_for(builder *b, const vd_attr_spec *spec)
{
    if (spec->kind == VD_ATTR_ENUM)
        return spec->choices.items[fuzz_byte(&b->choices) % spec->choices.count];
    return strcmp(spec->name, "key") == 0 ? "8 bytes." : odd_text(&b->choices);
}

static void set_list(builder *b, vd_node *node, const vd_attr_spec *spec)
{
    static const size_t counts[] = {1, 4, 2, 0, 1, 4, 3, 5, MOST_ITEMS};
    size_t count = FUZZ_PICK(&b->choices, counts);
    vd_arena *arena = b->graph->arena;
    Tensorflow__AttrValue__ListValue *list = vd_node_set_list(b->graph, node, spec->name);
    list->i = vd_arena_alloc(arena, count, sizeof *list->i);
    list->f = vd_arena_alloc(arena, count, sizeof *list->f);
    list->s = vd_arena_alloc(arena, count, sizeof *list->s);
    list->type = vd_arena_alloc(arena, count, sizeof *list->type);
    list->shape = vd_arena_alloc(arena, count, sizeof *list->shape);
    for (size_t i = 0; i < count; i++) {
        if (spec->kind == VD_ATTR_INT) {
            list->i[list->n_i++] = odd_int(&b->choices);
        } else if (spec->kind == VD_ATTR_FLOAT) {
            list->f[list->n_f++] = (float)odd_float(&b->choices);
        } else if (spec->kind == VD_ATTR_STRING || spec->kind == VD_ATTR_ENUM) {
            const char *text = text_for(b, spec);
            list->s[list->n_s++] = (fuzz_bytes){strlen(text), (uint8_t *)text};
        } else if (spec->kind == VD_ATTR_TYPE) {
            list->type[list->n_type++] =
                (Tensorflow__DataType)odd_dtype(&b->choices, spec->allowed_types);
        } else if (spec->kind == VD_ATTR_SHAPE) {
            vd_shape shape = partly_known_shape(b);
            list->shape[list->n_shape++] = vd_shape_to_proto(arena, &shape);
        }
    }
}

static void set_attr(builder *b, vd_node *node, const vd_attr_spec *spec, bool is_count)
{
    vd_error err;
    vd_shape shape;
    const char *name = spec->name;
    if (is_count) {
        vd_node_set_int(b->graph, node, name, (fuzz_byte(&b->choices) + 1) % (MOST_ITEMS + 1));
    } else if (spec->is_list) {
        set_list(b, node, spec);
    } else if (spec->kind == VD_ATTR_INT) {
        /* The ordinary number is one, and so is the ordinary number of parts. */
        vd_node_set_int(b->graph, node, name, odd_int(&b->choices) - !strcmp(name, "part"));
    } else if (spec->kind == VD_ATTR_FLOAT) {
        vd_node_set_float(b->graph, node, name, (float)odd_float(&b->choices));
    } else if (spec->kind == VD_ATTR_BOOL) {
        vd_node_set_bool(b->graph, node, name, !spec->fallback.b);
    } else if (spec->kind == VD_ATTR_STRING || spec->kind == VD_ATTR_ENUM) {
        vd_node_set_text(b->graph, node, name, text_for(b, spec));
    } else if (spec->kind == VD_ATTR_TYPE) {
        b->dtype = odd_dtype(&b->choices, spec->allowed_types);
        vd_node_set_type(b->graph, node, name, b->dtype);
    } else if (spec->kind == VD_ATTR_SHAPE) {
        shape = partly_known_shape(b);
        vd_node_set_shape(b->graph, node, name, &shape);
    } else if (spec->kind == VD_ATTR_TENSOR) {
        shape = odd_shape(&b->choices);
        vd_tensor *value = odd_tensor(b->env->arena, &b->choices, b->dtype, &shape);
        if (vd_node_set_tensor(b->graph, node, name, value, &err) != VD_OK)
            vd_node_set_list(b->graph, node, name);
    }
}

/* Inputs */

static vd_node *add_typed(builder *b, const char *op, vd_dtype dtype)
{
    vd_node *node = vd_graph_add(b->graph, "input", op);
    vd_node_set_type(b->graph, node, "T", dtype);
    vd_node_set_type(b->graph, node, "dtype", dtype);
    return node;
}

static vd_node *add_tensor(builder *b, vd_tensor *value)
{
    vd_error err;
    vd_node *node = add_typed(b, "Const", value->dtype);
    assert_ok(vd_node_set_tensor(b->graph, node, "value", value, &err), &err);
    return node;
}

static vd_node *add_constant(builder *b, vd_dtype dtype)
{
    bool is_index = dtype == VD_I32 || dtype == VD_I64;
    int choice = fuzz_byte(&b->choices) % 8;
    vd_shape shape = b->shape;
    if (choice == 1 || (choice == 0 && is_index))
        shape = *VD_SCALAR;
    else if (choice == 2)
        shape = *VD_SHAPE(b->shape.rank);
    else if (choice == 3)
        shape.rank = VD_MIN(shape.rank, 1);
    else if (choice == 4)
        shape = odd_shape(&b->choices);
    else if (choice == 5)
        shape = odd_shape_near(&b->choices, &b->shape);
    else if (choice == 6)
        shape = *VD_SHAPE(b->shape.rank, 2);
    vd_error err;
    int64_t count;
    assert_ok(vd_shape_count(&shape, &count, &err), &err);
    if (count > 1 << 12)
        shape = *VD_SCALAR;
    if (choice == 4 || choice == 5)
        b->shape = shape;
    return add_tensor(b, odd_tensor(b->env->arena, &b->choices, dtype, &shape));
}

static vd_dtype constant_type(vd_dtype wanted)
{
    return wanted == VD_RESOURCE || wanted == VD_VARIANT ? VD_F32 : wanted;
}

/* `user` runs after it has been assigned. */
static vd_node *add_variable(builder *b, vd_node *user, vd_dtype dtype, bool is_ref)
{
    vd_node *variable = add_typed(b, is_ref ? "VariableV2" : "VarHandleOp", dtype);
    vd_node_set_shape(b->graph, variable, "shape", &(vd_shape){-1});
    vd_node *assign = add_typed(b, is_ref ? "Assign" : "AssignVariableOp", dtype);
    vd_node_add_input(b->graph, assign, variable, 0);
    vd_node_add_input(b->graph, assign, add_constant(b, constant_type(dtype)), 0);
    vd_node_add_control(b->graph, user, assign);
    return variable;
}

static vd_node *add_list(builder *b)
{
    vd_dtype dtype = constant_type(b->dtype);
    vd_node *list = vd_graph_add(b->graph, "input", "TensorListFromTensor");
    vd_node_set_type(b->graph, list, "element_dtype", dtype);
    vd_node_set_type(b->graph, list, "shape_type", VD_I32);
    vd_node_add_input(b->graph, list, add_constant(b, dtype), 0);
    vd_tensor *any_shape = fuzz_keep(b->env, vd_tensor_scalar(VD_I32, &(int32_t){-1}));
    vd_node_add_input(b->graph, list, add_tensor(b, any_shape), 0);
    return list;
}

/* The latest output that fits, or one before it. */
static bool find_earlier(builder *b, vd_port port, int skipped, vd_output *found)
{
    found->node = NULL;
    for (size_t n = b->earlier.count; n-- > 0;) {
        vd_node *node = b->earlier.items[n];
        for (int i = 0; i < node->output_count && skipped >= 0; i++) {
            vd_port given = node->output_ports[i];
            if (given.dtype == port.dtype && given.is_ref >= port.is_ref) {
                *found = (vd_output){node, i};
                skipped--;
            }
        }
    }
    return found->node != NULL;
}

static void add_input(builder *b, vd_node *node, vd_port port)
{
    bool is_state = port.is_ref || constant_type(port.dtype) != port.dtype;
    uint8_t choice = fuzz_byte(&b->choices);
    vd_output source;
    if (is_state == (choice >= 192) || !find_earlier(b, port, choice % 4, &source)) {
        source.index = 0;
        if (port.is_ref)
            source.node = add_variable(b, node, port.dtype, true);
        else if (port.dtype == VD_RESOURCE)
            source.node = add_variable(b, node, b->dtype, false);
        else
            source.node = is_state ? add_list(b) : add_constant(b, port.dtype);
    }
    vd_node_add_input(b->graph, node, source.node, source.index);
}

/* NULL if the attrs do not fit. */
static vd_node *add_node(builder *b, fuzz_bytes part)
{
    const vd_signature *signature = pick_op(b->signatures, &part);
    vd_node *node = vd_graph_add(b->graph, "node", signature->op);
    b->choices = part;
    b->shape = odd_shape(&b->choices);
    b->dtype = VD_F32;
    for (size_t i = 0; i < signature->attrs.count; i++) {
        const vd_attr_spec *spec = &signature->attrs.items[i];
        if (!spec->has_default || fuzz_byte(&b->choices) % 2)
            set_attr(b, node, spec, counts_ports(signature, (int)i));
    }
    vd_error err;
    const vd_attr *attrs;
    if (vd_node_decode_attrs(b->graph->arena, node, signature, &attrs, &err) != VD_OK)
        return NULL;
    for (size_t i = 0; i < signature->inputs.count; i++) {
        const vd_port_spec *spec = &signature->inputs.items[i];
        for (int64_t k = 0; k < vd_port_width(signature, spec, attrs); k++) {
            vd_port port = {spec->dtype, spec->is_ref};
            if (spec->type_attr >= 0)
                port.dtype = signature->attrs.items[spec->type_attr].is_list
                                 ? attrs[spec->type_attr].items[k].type
                                 : attrs[spec->type_attr].type;
            add_input(b, node, port);
        }
    }
    return vd_node_bind(b->graph, node, signature, &err) == VD_OK ? node : NULL;
}

static vd_code run_next(builder *b, vd_session *session, fuzz_bytes part)
{
    vd_error err;
    size_t first = b->graph->nodes.count;
    vd_node *node = add_node(b, part);
    vd_arena *owner = fuzz_keep(b->env, vd_arena_new());
    VD_TRY(vd_session_extend(session, vd_graph_export(b->graph, first, owner), owner, NULL, &err));
    if (!node)
        return VD_INVALID_ARGUMENT;
    const char *fetches[MOST_FETCHES];
    vd_step_spec spec = {.fetches = {fetches, VD_MIN(node->output_count, MOST_FETCHES)},
                         .targets = {&node->name, 1}};
    for (size_t i = 0; i < spec.fetches.count; i++)
        fetches[i] = vd_arena_format(b->env->arena, "%s:%zu", node->name, i);
    VD_ARENA_PUSH(b->env->arena, &b->earlier, node);
    return fuzz_session_run(b->env, session, &spec, NULL);
}

bool fuzz_one(fuzz_env *env, fuzz_bytes input)
{
    builder b = {env, fuzz_signatures(env), vd_graph_new()};
    vd_session *session = fuzz_session_open(env);
    vd_code rc = VD_OK;
    for (int i = 0; i < MOST_NODES && input.len && rc != VD_DEADLINE_EXCEEDED; i++)
        rc = run_next(&b, session, fuzz_part(&input));
    fuzz_session_close(session);
    vd_graph_free(b.graph);
    return fuzz_has_run(rc);
}

/* Seeds */

/* The ops that make the state of those whose names have a word. */
static const struct {
    const char *word, *makers[2];
} families[] = {
    {"VardenTable", {"VardenTable", "VardenTableInitialize"}},
    {"Tables", {"VardenTable", "VardenTableInitialize"}},
    {"Queue", {"FIFOQueue", "PaddingFIFOQueueV2"}},
    {"Reader", {"TextLineReader", "TextLineReaderV2"}},
    {"Table", {"HashTable", "MutableHashTableV2"}},
    {"SparseAccumulator", {"SparseConditionalAccumulator"}},
    {"Accumulator", {"ConditionalAccumulator", "ResourceConditionalAccumulator"}},
    {"TensorArray", {"TensorArrayV3"}},
    {"Stack", {"StackV2"}},
    {"Mutex", {"MutexV2"}},
    {"Optional", {"OptionalFromValue"}},
};

enum { SEED_CHOICES = 32, VECTOR = 1, MATRIX = 2, IMAGES = 7 };

static void seed_node(fuzz_seeds *seeds, const char *op, uint8_t shape)
{
    vd_rope_append(&seeds->open, op, strlen(op));
    fuzz_seed_byte(seeds, ' ');
    fuzz_seed_part(seeds, (fuzz_bytes){SEED_CHOICES, (uint8_t[SEED_CHOICES]){shape}});
}

static uint8_t usual_shape(const char *op)
{
    if (strstr(op, "Conv") || strstr(op, "Pool") || strstr(op, "Norm") || strstr(op, "Resize"))
        return IMAGES;
    if (strstr(op, "Mat") || strstr(op, "Softmax") || strstr(op, "List"))
        return MATRIX;
    return strstr(op, "Sparse") || strstr(op, "Segment") || strstr(op, "Gather") ? VECTOR : 0;
}

void fuzz_make_seeds(fuzz_seeds *seeds)
{
    for (vd_map_entry *e = fuzz_signatures(seeds->env)->first; e; e = vd_map_next(e)) {
        const char *op = ((const vd_signature *)vd_map_value(e))->op;
        size_t f = 0;
        while (f < VD_COUNT(families) && !strstr(op, families[f].word))
            f++;
        for (int k = 0; k < 2 && f < VD_COUNT(families) && families[f].makers[k]; k++)
            seed_node(seeds, families[f].makers[k], 0);
        seed_node(seeds, op, usual_shape(op));
        fuzz_seed_end(seeds);
    }
}
