#include "common/graph/function.h"

#include "common/device_name.h"
#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/graph/topology.h"

#define KIND(name) TENSORFLOW__ATTR_VALUE__VALUE_##name

enum { NAME_BYTES_PER_UNIT = 16, LONGEST_IDENTITY_CHAIN = 8 };

typedef Tensorflow__OpDef__ArgDef arg_def;

/* What a name in the body stands for: a node, or else a run of arguments. */
typedef struct {
    vd_node *node;
    int64_t first, count;
} symbol;

typedef struct {
    vd_inliner *in;
    const vd_function *function;
    const vd_node *caller;
    const char *part;
    const vd_argument *arguments;
    vd_map symbols;
} instance;

typedef VD_VEC(vd_argument) argument_list;

static vd_code spend(vd_inliner *in, int64_t amount)
{
    in->budget -= amount;
    if (in->budget < 0)
        return vd_fail(in->err, VD_RESOURCE_EXHAUSTED,
                       "The graph is too large once its functions are inlined");
    return VD_OK;
}

bool vd_is_functional(const vd_inliner *in, const vd_node *node)
{
    static const char *const ops[] = {
        "PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "Case", "StatelessCase",
        "While",           "StatelessWhile"};
    for (size_t i = 0; i < VD_COUNT(ops); i++)
        if (node->op[0] == ops[i][0] && strcmp(node->op, ops[i]) == 0)
            return true;
    return vd_map_get_text(&in->graph->functions, node->op) &&
           !vd_map_get_text(in->signatures, node->op);
}

vd_node *vd_add_plumbing(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                         const char *op, vd_dtype type, vd_output input)
{
    vd_graph *graph = in->graph;
    const char *name =
        number == VD_UNNUMBERED
            ? vd_arena_format(graph->arena, "%s/_%s", caller->name, role)
            : vd_arena_format(graph->arena, "%s/_%s_%lld", caller->name, role, (long long)number);
    in->budget -= 2 + (int64_t)strlen(name) / NAME_BYTES_PER_UNIT;
    vd_node *node = vd_graph_add(graph, name, op);
    node->device = caller->device;
    if (type != VD_NO_TYPE)
        vd_node_set_type(graph, node, "T", type);
    if (input.node)
        vd_node_add_input(graph, node, input.node, input.index);
    return node;
}

vd_node *vd_add_forwarder(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                          vd_dtype type, vd_output input, vd_node *after)
{
    vd_node *node = vd_add_plumbing(in, caller, role, number, "Identity", type, input);
    vd_node_set_bool(in->graph, node, VD_MARK_FOLLOWS, true);
    if (after)
        vd_node_add_control(in->graph, node, after);
    return node;
}

vd_node *vd_arrival_of(vd_inliner *in, const vd_node *caller, const char *role, int64_t number,
                       vd_dtype type, vd_output value)
{
    vd_flow flow = vd_node_flow(value.node);
    /* A lowered caller has become a NoOp, whose outputs are about to be replaced. */
    if (flow == VD_FLOW_SWITCH || flow == VD_FLOW_RECV || vd_is_functional(in, value.node) ||
        vd_node_is(value.node, "NoOp"))
        return vd_add_forwarder(in, caller, role, number, type, value, NULL);
    return value.node;
}

static int64_t arg_width(const vd_node *bindings, const arg_def *arg)
{
    if (arg->type_list_attr[0])
        return (int64_t)vd_node_list(bindings, arg->type_list_attr)->n_type;
    return arg->number_attr[0] ? vd_node_int(bindings, arg->number_attr, -1) : 1;
}

static vd_code expand_types(vd_inliner *in, const vd_function *f, arg_def *const *args,
                            size_t count, vd_dtypes *types)
{
    for (size_t i = 0; i < count; i++) {
        const arg_def *arg = args[i];
        int64_t width = arg_width(&f->bindings, arg);
        vd_dtype type = arg->type_attr[0] ? vd_node_type(&f->bindings, arg->type_attr, VD_NO_TYPE)
                                          : (vd_dtype)arg->type;
        if (width < 0 || width > VD_MAX_PORTS || (type == VD_NO_TYPE && !arg->type_list_attr[0]))
            return vd_fail(in->err, VD_INVALID_ARGUMENT,
                           "The attrs given to function '%s' leave '%s' without a type or a length",
                           f->def->signature->name, arg->name);
        VD_TRY(spend(in, width + 1));
        for (int64_t k = 0; k < width; k++) {
            if (arg->type_list_attr[0])
                type = (vd_dtype)vd_node_list(&f->bindings, arg->type_list_attr)->type[k];
            VD_ARENA_PUSH(in->scratch, types, type);
        }
    }
    return VD_OK;
}

static void bind_attr(vd_inliner *in, vd_function *f, const char *name,
                      const Tensorflow__AttrValue *value)
{
    in->budget--;
    if (value)
        VD_ARENA_PUSH(in->scratch, &f->bindings.attrs, (vd_named_attr){name, value});
}

vd_code vd_function_open(vd_inliner *in, const vd_node *caller,
                         const Tensorflow__NameAttrList *callee, vd_function *out)
{
    const char *name = callee ? callee->name : caller->op;
    *out = (vd_function){.def = vd_map_get_text(&in->graph->functions, name)};
    if (!out->def)
        return vd_fail(in->err, VD_NOT_FOUND, "Function '%s' is not defined", name);
    const Tensorflow__OpDef *signature = out->def->signature;
    /* Later ones override. */
    for (size_t i = 0; i < signature->n_attr; i++)
        bind_attr(in, out, signature->attr[i]->name, signature->attr[i]->default_value);
    for (size_t i = 0; callee && i < callee->n_attr; i++)
        bind_attr(in, out, callee->attr[i]->key, callee->attr[i]->value);
    for (size_t i = 0; !callee && i < caller->attrs.count; i++)
        bind_attr(in, out, caller->attrs.items[i].name, caller->attrs.items[i].value);
    VD_TRY(expand_types(in, out, signature->input_arg, signature->n_input_arg, &out->inputs));
    return expand_types(in, out, signature->output_arg, signature->n_output_arg, &out->outputs);
}

static void index_results(const Tensorflow__FunctionDef *def, vd_map *results)
{
    for (size_t i = 0; i < def->n_ret; i++)
        vd_map_put_text(results, def->ret[i]->key, def->ret[i]->value);
}

const bool *vd_function_invariants(vd_inliner *in, const vd_function *function)
{
    const Tensorflow__FunctionDef *def = function->def;
    const Tensorflow__OpDef *signature = def->signature;
    bool *invariant = vd_arena_alloc(in->scratch, function->outputs.count, sizeof *invariant);
    vd_map results = {0}, forwarded = {0};
    index_results(def, &results);
    for (size_t i = 0; i < def->n_node_def; i++)
        if (def->node_def[i]->n_input == 1 && strcmp(def->node_def[i]->op, "Identity") == 0)
            vd_map_put_text(&forwarded, def->node_def[i]->name, def->node_def[i]->input[0]);
    for (size_t i = 0; i < VD_MIN(signature->n_input_arg, signature->n_output_arg); i++) {
        if (arg_width(&function->bindings, signature->input_arg[i]) != 1 ||
            arg_width(&function->bindings, signature->output_arg[i]) != 1)
            break;
        const char *source = vd_map_get_text(&results, signature->output_arg[i]->name);
        for (int step = 0; source && strchr(source, ':') && step < LONGEST_IDENTITY_CHAIN; step++)
            source = vd_map_get(&forwarded, source, strcspn(source, ":"));
        invariant[i] = source && strcmp(source, signature->input_arg[i]->name) == 0;
    }
    vd_map_clear(&results, NULL);
    vd_map_clear(&forwarded, NULL);
    return invariant;
}

static Tensorflow__AttrValue *substitute(const instance *s, Tensorflow__AttrValue *value);

/* The recursion is as deep as the message, which unpacking has limited. */
static Tensorflow__NameAttrList *substitute_func(const instance *s, Tensorflow__NameAttrList *func)
{
    if (!func || func->n_attr == 0)
        return func;
    vd_arena *arena = s->in->graph->arena;
    s->in->budget -= (int64_t)func->n_attr;
    func = vd_arena_copy(arena, func, sizeof *func);
    func->attr = vd_arena_copy(arena, func->attr, func->n_attr * sizeof *func->attr);
    for (size_t i = 0; i < func->n_attr; i++) {
        func->attr[i] = vd_arena_copy(arena, func->attr[i], sizeof *func->attr[i]);
        func->attr[i]->value = substitute(s, func->attr[i]->value);
    }
    return func;
}

/* NULL for a placeholder that has no value. */
static Tensorflow__AttrValue *substitute(const instance *s, Tensorflow__AttrValue *value)
{
    vd_arena *arena = s->in->graph->arena;
    if (!value)
        return NULL;
    if (value->value_case == KIND(PLACEHOLDER))
        return (Tensorflow__AttrValue *)vd_node_attr(&s->function->bindings, value->placeholder);
    if (value->value_case == KIND(FUNC)) {
        value = vd_arena_copy(arena, value, sizeof *value);
        value->func = substitute_func(s, value->func);
    } else if (value->value_case == KIND(LIST) && value->list && value->list->n_func) {
        value = vd_arena_copy(arena, value, sizeof *value);
        Tensorflow__AttrValue__ListValue *list = value->list =
            vd_arena_copy(arena, value->list, sizeof *list);
        s->in->budget -= (int64_t)list->n_func;
        list->func = vd_arena_copy(arena, list->func, list->n_func * sizeof *list->func);
        for (size_t i = 0; i < list->n_func; i++)
            list->func[i] = substitute_func(s, list->func[i]);
    }
    return value;
}

/* A malformed name is left for placement to report. */
static const char *inherit_device(const instance *s, const char *own)
{
    vd_device_name name, defaults;
    vd_error ignored;
    if (!own[0])
        return s->caller->device;
    if (!s->caller->device[0] || vd_device_parse(own, &name, &ignored) != VD_OK ||
        vd_device_parse(s->caller->device, &defaults, &ignored) != VD_OK ||
        (name.job[0] && strcmp(name.job, defaults.job) != 0))
        return own;
    defaults = vd_device_task(&defaults);
    vd_device_complete(&name, &defaults);
    return vd_arena_strdup(s->in->graph->arena, VD_DEVICE_TEXT(&name));
}

static vd_code define(instance *s, const char *name, symbol meaning)
{
    if (vd_map_put_text(&s->symbols, name, vd_arena_copy(s->in->scratch, &meaning, sizeof meaning)))
        return vd_fail(s->in->err, VD_INVALID_ARGUMENT, "the name '%s' is not unique", name);
    return VD_OK;
}

static vd_code add_node(instance *s, const Tensorflow__NodeDef *def)
{
    vd_graph *graph = s->in->graph;
    const char *name =
        vd_arena_format(graph->arena, "%s/_%s/%s", s->caller->name, s->part, def->name);
    VD_TRY(spend(s->in, (int64_t)(1 + def->n_attr / 4 + strlen(name) / NAME_BYTES_PER_UNIT)));
    vd_node *node = vd_graph_add(graph, name, def->op);
    node->device = inherit_device(s, def->device);
    for (size_t i = 0; i < def->n_attr; i++) {
        const Tensorflow__AttrValue *value = substitute(s, def->attr[i]->value);
        if (value)
            VD_ARENA_PUSH(graph->arena, &node->attrs, (vd_named_attr){def->attr[i]->key, value});
    }
    /* Each copy of a loop is a frame of its own. */
    if (vd_node_flow(node) == VD_FLOW_ENTER)
        vd_node_set_text(graph, node, "frame_name",
                         vd_arena_format(s->in->scratch, "%s/_%s/%s", s->caller->name, s->part,
                                         vd_node_text(s->in->scratch, node, "frame_name", "")));
    return define(s, def->name, (symbol){node});
}

/* Colocations name nodes of the body or, when it was traced inside a graph, of that graph. */
static vd_code rename_colocations(const instance *s, vd_node *node)
{
    const Tensorflow__AttrValue__ListValue *list = vd_node_list(node, "_class");
    size_t prefix = strlen(VD_COLOCATION_PREFIX), count = 0;
    if (list->n_s == 0)
        return VD_OK;
    VD_TRY(spend(s->in, (int64_t)list->n_s));
    const char **names = vd_arena_alloc(s->in->scratch, list->n_s, sizeof *names);
    for (size_t i = 0; i < list->n_s; i++) {
        if (list->s[i].len <= prefix)
            continue;
        const char *old = vd_arena_strndup(s->in->scratch, (char *)list->s[i].data, list->s[i].len);
        const symbol *meaning =
            vd_map_get(&s->symbols, list->s[i].data + prefix, list->s[i].len - prefix);
        const vd_node *target = meaning ? meaning->node : NULL;
        if (meaning && !target && meaning->count > 0 &&
            s->function->inputs.items[meaning->first] == VD_RESOURCE)
            target = s->arguments[meaning->first].value.node;
        if (target)
            names[count++] =
                vd_arena_format(s->in->scratch, VD_COLOCATION_PREFIX "%s", target->name);
        else if (!meaning)
            names[count++] = old;
    }
    vd_node_set_texts(s->in->graph, node, "_class", names, count);
    return VD_OK;
}

static int64_t port_width(const vd_node *node, const vd_signature *signature,
                          const vd_port_spec *port)
{
    const vd_attr_spec *attrs = signature->attrs.items;
    if (port->type_attr >= 0 && attrs[port->type_attr].is_list)
        return (int64_t)vd_node_list(node, attrs[port->type_attr].name)->n_type;
    if (port->count_attr < 0)
        return 1;
    return vd_node_int(node, attrs[port->count_attr].name, attrs[port->count_attr].fallback.i);
}

/* The names that TensorFlow gives to an op's only output, or to its first. */
static bool is_first_port(const char *port)
{
    static const char *const names[] = {"output", "outputs", "handle",    "y",
                                        "z",      "out",     "components"};
    for (size_t i = 0; i < VD_COUNT(names); i++)
        if (strcmp(port, names[i]) == 0)
            return true;
    return false;
}

/* Which of the node's outputs have the name `port`. */
static bool find_port(const instance *s, vd_node *node, const char *port, symbol *run)
{
    const vd_signature *signature = vd_map_get_text(s->in->signatures, node->op);
    const Tensorflow__FunctionDef *callee = vd_map_get_text(&s->in->graph->functions, node->op);
    *run = (symbol){node, 0, VD_MAX_PORTS};
    if (!signature && !callee) {
        if (!is_first_port(port))
            vd_node_set_bool(s->in->graph, node, VD_MARK_UNKNOWN_PORTS, true);
        return true;
    }
    size_t count = signature ? signature->outputs.count : callee->signature->n_output_arg;
    for (size_t i = 0; i < count; i++, run->first += run->count) {
        run->count = signature ? port_width(node, signature, &signature->outputs.items[i])
                               : arg_width(node, callee->signature->output_arg[i]);
        if (run->count < 0 || run->count > VD_MAX_PORTS - run->first)
            return false;
        if (strcmp(port, signature ? signature->outputs.items[i].name
                                   : callee->signature->output_arg[i]->name) == 0)
            return true;
    }
    return false;
}

static bool narrow_to_element(const char *digits, symbol *run)
{
    size_t length = strspn(digits, "0123456789");
    int64_t index = length > 0 && length < 10 && !digits[length] ? strtol(digits, NULL, 10) : -1;
    if (index < 0 || index >= run->count)
        return false;
    run->first += index;
    run->count = 1;
    return true;
}

/* Appends what "ARGUMENT[:INDEX]" or "NODE:PORT[:INDEX]" stands for. */
static vd_code resolve(const instance *s, const char *text, argument_list *values)
{
    size_t length = strcspn(text, ":");
    const symbol *meaning = vd_map_get(&s->symbols, text, length);
    const char *rest = text + length;
    symbol run = meaning ? *meaning : (symbol){0};
    bool found = meaning != NULL;
    if (run.node) {
        length = *rest ? strcspn(++rest, ":") : 0;
        found = find_port(s, run.node, vd_arena_strndup(s->in->scratch, rest, length), &run);
        rest += length;
    }
    if (!found || (*rest && !narrow_to_element(rest + 1, &run)) || run.count == VD_MAX_PORTS)
        return vd_fail(s->in->err, VD_INVALID_ARGUMENT, "'%s' is no argument or output", text);
    VD_TRY(spend(s->in, run.count + 1));
    for (int64_t i = run.first; i < run.first + run.count; i++)
        VD_ARENA_PUSH(s->in->scratch, values,
                      run.node ? (vd_argument){{run.node, (int)i}, true} : s->arguments[i]);
    return VD_OK;
}

static vd_code add_control(const instance *s, vd_node *node, const char *name, bool *guarded)
{
    const symbol *meaning = vd_map_get_text(&s->symbols, name);
    if (!meaning)
        return vd_fail(s->in->err, VD_INVALID_ARGUMENT, "'%s' is no argument or node", name);
    VD_TRY(spend(s->in, 1));
    if (meaning->node) {
        vd_node_add_control(s->in->graph, node, meaning->node);
        *guarded = true;
    }
    for (int64_t i = meaning->first; i < meaning->first + meaning->count; i++)
        vd_node_add_control(s->in->graph, node,
                            vd_arrival_of(s->in, node, "argument", i, s->function->inputs.items[i],
                                          s->arguments[i].value));
    return VD_OK;
}

static vd_code connect_node(const instance *s, vd_node *node, const Tensorflow__NodeDef *def,
                            vd_node *pivot, bool has_flow)
{
    argument_list values = {0};
    bool guarded = false;
    for (size_t i = 0; i < def->n_input; i++)
        VD_TRY(def->input[i][0] == '^' ? add_control(s, node, def->input[i] + 1, &guarded)
                                       : resolve(s, def->input[i], &values));
    for (size_t i = 0; i < values.count; i++) {
        vd_output value = values.items[i].value;
        vd_node_add_input(s->in->graph, node, value.node, value.index);
        guarded |= values.items[i].guarded;
    }
    /* A nested caller needs the pivot for the parts of its body that use none of its inputs. */
    if (pivot && (!guarded || (!has_flow && vd_is_functional(s->in, node))))
        vd_node_add_control(s->in->graph, node, pivot);
    return rename_colocations(s, node);
}

static const char *role_in(const instance *s, const char *role)
{
    return vd_arena_format(s->in->scratch, "%s_%s", s->part, role);
}

static vd_code gather_effects(const instance *s, vd_node *pivot, vd_inlined *out)
{
    const Tensorflow__FunctionDef *def = s->function->def;
    if (def->n_control_ret == 0)
        return VD_OK;
    out->effects = vd_add_plumbing(s->in, s->caller, role_in(s, "effects"), VD_UNNUMBERED, "NoOp",
                                   VD_NO_TYPE, (vd_output){0});
    bool guarded = false;
    for (size_t i = 0; i < def->n_control_ret; i++)
        VD_TRY(add_control(s, out->effects, def->control_ret[i]->value, &guarded));
    if (pivot && !guarded)
        vd_node_add_control(s->in->graph, out->effects, pivot);
    return VD_OK;
}

static vd_code gather_results(const instance *s, const vd_map *texts, int first_node,
                              vd_node *pivot, vd_inlined *out)
{
    const Tensorflow__OpDef *signature = s->function->def->signature;
    argument_list values = {0};
    for (size_t i = 0; i < signature->n_output_arg; i++) {
        const char *text = vd_map_get_text(texts, signature->output_arg[i]->name);
        if (!text)
            return vd_fail(s->in->err, VD_INVALID_ARGUMENT, "nothing is returned as '%s'",
                           signature->output_arg[i]->name);
        VD_TRY(resolve(s, text, &values));
    }
    if (values.count != s->function->outputs.count)
        return vd_fail(s->in->err, VD_INVALID_ARGUMENT, "it returns %zu values but declares %zu",
                       values.count, s->function->outputs.count);
    out->results = vd_arena_alloc(s->in->scratch, values.count, sizeof *out->results);
    const char *role = role_in(s, "result");
    for (size_t i = 0; i < values.count; i++) {
        vd_output value = values.items[i].value;
        if (out->effects || (value.node->id < first_node && !values.items[i].guarded))
            value = (vd_output){vd_add_forwarder(s->in, s->caller, role, (int64_t)i,
                                                 s->function->outputs.items[i], value,
                                                 out->effects ? out->effects : pivot)};
        out->results[i] = value;
    }
    return VD_OK;
}

static vd_code add_body(instance *s, const vd_map *results, vd_node *pivot, vd_inlined *out)
{
    const Tensorflow__FunctionDef *def = s->function->def;
    vd_graph *graph = s->in->graph;
    int64_t position = 0;
    for (size_t i = 0; i < def->signature->n_input_arg; i++) {
        const arg_def *arg = def->signature->input_arg[i];
        int64_t width = arg_width(&s->function->bindings, arg);
        VD_TRY(define(s, arg->name, (symbol){NULL, position, width}));
        position += width;
    }
    size_t first = graph->nodes.count;
    for (size_t i = 0; i < def->n_node_def; i++) {
        VD_TRY(add_node(s, def->node_def[i]));
        vd_flow flow = vd_node_flow(graph->nodes.items[first + i]);
        out->has_flow |= flow == VD_FLOW_SWITCH || flow == VD_FLOW_ENTER;
    }
    for (size_t i = 0; i < def->n_node_def; i++)
        VD_TRY(
            connect_node(s, graph->nodes.items[first + i], def->node_def[i], pivot, out->has_flow));
    VD_TRY(gather_effects(s, pivot, out));
    return gather_results(s, results, (int)first, pivot, out);
}

vd_code vd_function_inline(vd_inliner *in, const vd_function *function, const vd_node *caller,
                           const char *part, const vd_argument *arguments, vd_node *pivot,
                           vd_inlined *out)
{
    instance s = {in, function, caller, part, arguments};
    vd_map results = {0};
    *out = (vd_inlined){0};
    index_results(function->def, &results);
    vd_code rc = spend(in, (int64_t)function->def->n_ret);
    if (rc == VD_OK)
        rc = add_body(&s, &results, pivot, out);
    vd_map_clear(&results, NULL);
    vd_map_clear(&s.symbols, NULL);
    return vd_error_wrap(in->err, rc, "In function '%s'", function->def->signature->name);
}
