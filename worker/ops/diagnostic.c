/* Assertions and printing. */
#include <errno.h>
#include <math.h>
#include <stdio.h>

#include "common/cpu.h"
#include "common/date.h"
#include "worker/ops/text.h"

/* Inputs 1 and up, each in brackets. */
static void add_data(vd_text *text, const vd_call *c, int64_t most, bool is_spaced)
{
    for (int i = 1; i < c->n_in; i++) {
        vd_text_print(text, "%s[", is_spaced && i > 1 ? " " : "");
        vd_text_add_leading(text, c->in[i], most);
        vd_text_add(text, "]", 1);
    }
}

static vd_code assertion(vd_call *c)
{
    if (c->in[0]->count != 1 || c->in[0]->shape.rank > 1)
        return vd_invalid(c, "In[0] should be a scalar: %s", VD_SHAPE_TEXT(&c->in[0]->shape));
    if (*(const bool *)c->in[0]->data)
        return VD_OK;
    vd_text text = {0};
    vd_tensor *data;
    int64_t most = c->attr[0].i;
    add_data(&text, c, most < 0 ? VD_MESSAGE_SIZE : VD_MIN(most, VD_MESSAGE_SIZE), true);
    VD_TRY(vd_text_hold(c, &text, &data));
    return vd_invalid(c, "assertion failed: %s", vd_string_text(data->data));
}

VD_VECTORIZED static bool floats_are_finite(const float *values, int64_t count)
{
    int any_bad = 0;
    for (int64_t i = 0; i < count; i++)
        any_bad |= !isfinite(values[i]);
    return !any_bad;
}

static vd_code check_numerics(vd_call *c)
{
    const vd_tensor *tensor = c->in[0];
    bool tells_sign = *(const bool *)c->variant, found[3] = {0};
    if (tensor->dtype != VD_F32 || !floats_are_finite(tensor->data, tensor->count)) {
        for (int64_t i = 0; i < tensor->count; i++) {
            double value = tensor->dtype == VD_F32 ? ((const float *)tensor->data)[i]
                                                   : ((const double *)tensor->data)[i];
            if (!isfinite(value))
                found[isnan(value) ? 2 : !tells_sign || value > 0] = true;
        }
    }
    int kinds = found[0] + found[1] + found[2], told = 0;
    if (kinds == 0)
        return vd_output_share(c, 0, c->in[0], NULL);
    const char *names[] = {"-Inf", tells_sign ? "+Inf" : "Inf", "NaN"};
    vd_error_set(c->err, VD_INVALID_ARGUMENT, "%s : Tensor had", c->attr[0].s);
    for (int i = 0; i < 3; i++) {
        told += found[i];
        if (found[i])
            vd_error_append(c->err, "%s %s%s", told > 1 && told == kinds ? " and" : "", names[i],
                            kinds == 3 && told < 3 ? "," : "");
    }
    vd_error_append(c->err, " values");
    return VD_INVALID_ARGUMENT;
}

/* In one piece, so that the lines of concurrent kernels do not mix. */
static vd_code write_text(vd_call *c, vd_text *text, FILE *stream)
{
    vd_tensor *whole;
    VD_TRY(vd_text_hold(c, text, &whole));
    const vd_string *bytes = whole->data;
    if (fwrite(vd_string_text(bytes), 1, bytes->size, stream) < bytes->size || fflush(stream) != 0)
        return vd_fail(c->err, VD_UNKNOWN, "Cannot print: %m");
    return VD_OK;
}

static vd_code prepare_print(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof(atomic_llong));
    return VD_OK;
}

static vd_code print(vd_call *c)
{
    enum { MESSAGE, FIRST_N, SUMMARIZE };
    atomic_llong *runs = c->kernel->state;
    c->out[0] = vd_ref(c->in[0]);
    if (c->attr[FIRST_N].i >= 0 && atomic_fetch_add(runs, 1) >= c->attr[FIRST_N].i)
        return VD_OK;
    vd_text text = {0};
    vd_text_add(&text, c->attr[MESSAGE].s, c->attr[MESSAGE].count);
    add_data(&text, c, c->attr[SUMMARIZE].i, false);
    vd_text_add(&text, "\n", 1);
    return write_text(c, &text, stderr);
}

static FILE *standard_stream(const char *name)
{
    static const char *const logs[] = {"stderr", "log(info)", "log(warning)", "log(error)"};
    for (size_t i = 0; i < VD_COUNT(logs); i++)
        if (strcmp(name, logs[i]) == 0)
            return stderr;
    return strcmp(name, "stdout") == 0 ? stdout : NULL;
}

static vd_code print_v2(vd_call *c)
{
    enum { OUTPUT_STREAM, END };
    static const char scheme[] = "file://";
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    const char *name = c->attr[OUTPUT_STREAM].s;
    FILE *stream = standard_stream(name), *file = NULL;
    if (!stream && strncmp(name, scheme, strlen(scheme)) != 0)
        return vd_invalid(c,
                          "Unknown output stream: %s, Valid streams are: stdout stderr log(info) "
                          "log(warning) log(error) file://PATH",
                          name);
    const char *path = NULL;
    if (!stream)
        VD_TRY(vd_confine_path(c->kernel->env->files, vd_call_hold(c, vd_arena_new()), name, &path,
                               c->err));
    if (!stream && !(stream = file = fopen(path, "ae")))
        return vd_fail(c->err, errno == ENOENT ? VD_NOT_FOUND : VD_PERMISSION_DENIED,
                       "Cannot append to %s: %m", name);
    const vd_string *line = c->in[0]->data;
    vd_text text = {0};
    vd_text_add(&text, line->data, line->size);
    vd_text_add(&text, c->attr[END].s, c->attr[END].count);
    vd_code rc = write_text(c, &text, stream);
    if (file)
        fclose(file);
    return rc;
}

static vd_code string_format(vd_call *c)
{
    enum { TEMPLATE, PLACEHOLDER, SUMMARIZE };
    const vd_attr *mark = &c->attr[PLACEHOLDER];
    const char *rest = c->attr[TEMPLATE].s, *end = rest + c->attr[TEMPLATE].count, *found;
    vd_text text = {0};
    int marks = 0;
    for (; mark->count && (found = memmem(rest, (size_t)(end - rest), mark->s, mark->count));
         marks++) {
        vd_text_add(&text, rest, (size_t)(found - rest));
        if (marks < c->n_in)
            vd_text_add_edges(&text, c->in[marks], c->attr[SUMMARIZE].i);
        rest = found + mark->count;
    }
    vd_text_add(&text, rest, (size_t)(end - rest));
    VD_TRY(vd_text_output(c, &text));
    if (marks != c->n_in)
        return vd_invalid(c, "num placeholders in template and num inputs must match: %d vs. %d",
                          marks, c->n_in);
    return VD_OK;
}

static vd_code timestamp(vd_call *c)
{
    c->out[0] = vd_tensor_scalar(VD_F64, &(double){(double)vd_date() / VD_SECOND});
    return VD_OK;
}

#define CHECK(tells_sign)                                                                          \
    "tensor: T -> output: T", "message: string, T: type(floats|halves)", check_numerics,           \
        VD_OP_STATEFUL | VD_OP_WIDENS, (const bool[])                                              \
    {                                                                                              \
        tells_sign                                                                                 \
    }

const vd_op vd_diagnostic_ops[] = {
    {"Assert", "condition: bool, data: T ->", "summarize: int = 3, T: list(type)", assertion,
     VD_OP_STATEFUL | VD_OP_INSTANT},
    {"CheckNumerics", CHECK(false)},
    {"CheckNumericsV2", CHECK(true)},
    {"Print", "input: T, data: U -> output: T",
     "message: string = '', first_n: int = -1, summarize: int = 3, T: type, U: list(type)", print,
     VD_OP_STATEFUL, .prepare = prepare_print},
    {"PrintV2", "input: string ->", "output_stream: string = stderr, end: string = \n", print_v2,
     VD_OP_STATEFUL},
    {"StringFormat", "inputs: T -> output: string",
     "template: string = %s, placeholder: string = %s, summarize: int = 3, T: list(type)",
     string_format},
    {"Timestamp", "-> ts: double", "", timestamp, VD_OP_STATEFUL | VD_OP_INSTANT},
    {0},
};
