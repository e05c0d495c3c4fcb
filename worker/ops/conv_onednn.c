/* float32 convolution by oneDNN 2, at one thread per call. Images stay as they are; the filter is
 * reordered into whatever form the primitive likes. Scratch memory is ours, which is what allows a
 * primitive to run on several threads at once. */
#include <dnnl.h>

#include "worker/ops/conv_engine.h"
#include "worker/ops/gemm.h"

/* A primitive, with the name and layout of each argument. The last is its scratch memory. */
typedef struct {
    dnnl_primitive_t primitive;
    int count, names[4];
    dnnl_memory_desc_t layouts[4];
} routine;

typedef struct {
    vd_conv_plan plan;
    dnnl_engine_t engine;
    routine whole, remainder, reorder;
} onednn_plan;

static const int argument_names[3][4] = {
    [VD_CONV_INPUT] = {DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD},
    [VD_CONV_FILTER] = {DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST,
                        DNNL_ARG_SCRATCHPAD},
    [VD_CONV_OUTPUT] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD},
};

static bool execute(const onednn_plan *p, const routine *r, void *const *data)
{
    int threads = vd_onednn_confine();
    dnnl_exec_arg_t arguments[4] = {0};
    dnnl_stream_t stream = NULL;
    dnnl_status_t status = dnnl_stream_create(&stream, p->engine, dnnl_stream_default_flags);
    for (int i = 0; i < r->count && status == dnnl_success; i++) {
        arguments[i].arg = r->names[i];
        status = dnnl_memory_create(&arguments[i].memory, &r->layouts[i], p->engine, data[i]);
    }
    if (status == dnnl_success)
        status = dnnl_primitive_execute(r->primitive, stream, r->count, arguments);
    for (int i = 0; i < r->count; i++)
        dnnl_memory_destroy(arguments[i].memory);
    dnnl_stream_destroy(stream);
    vd_onednn_restore(threads);
    return status == dnnl_success;
}

static bool run(const vd_conv_plan *plan, void *const data[3], int64_t images, void *scratch)
{
    const onednn_plan *p = (const onednn_plan *)plan;
    return execute(p, images == plan->piece ? &p->whole : &p->remainder,
                   (void *[]){data[0], data[1], data[2], scratch});
}

static bool repack(const vd_conv_plan *plan, void *packed, void *filter)
{
    const onednn_plan *p = (const onednn_plan *)plan;
    return execute(p, &p->reorder, (void *[4]){packed, filter});
}

static int64_t scratch_of(const routine *r)
{
    return r->primitive ? (int64_t)dnnl_memory_desc_get_size(&r->layouts[r->count - 1]) : 0;
}

/* Consumes `descriptor`. */
static bool compile(dnnl_primitive_desc_t descriptor, const int *names, int count, routine *r)
{
    r->count = count;
    for (int i = 0; i < count; i++) {
        r->names[i] = names[i];
        r->layouts[i] = *dnnl_primitive_desc_query_md(descriptor, dnnl_query_exec_arg_md, names[i]);
    }
    bool made = dnnl_primitive_create(&r->primitive, descriptor) == dnnl_success;
    dnnl_primitive_desc_destroy(descriptor);
    return made;
}

/* The first of the sweep's axes that oneDNN is told about. */
static int first_axis(const vd_conv *conv)
{
    const vd_sweep_axis *depth = &conv->sweep.axis[0];
    return depth->in == 1 && depth->out == 1 && depth->size == 1;
}

/* Our layout of the filter, or one that is left for the primitive to choose. */
static bool describe_filter(const vd_conv *conv, bool is_ours, dnnl_memory_desc_t *layout)
{
    int64_t inputs = conv->in_channels / conv->groups, outputs = conv->out_channels / conv->groups;
    dnnl_dims_t dims = {conv->groups, outputs, inputs}, strides = {outputs, 1, conv->out_channels};
    int first = first_axis(conv), rank = 3 + VD_SPATIAL_AXES - first, skip = conv->groups == 1;
    int64_t stride = inputs * conv->out_channels;
    for (int a = VD_SPATIAL_AXES - 1; a >= first; a--) {
        dims[3 + a - first] = conv->sweep.axis[a].size;
        strides[3 + a - first] = stride;
        stride *= conv->sweep.axis[a].size;
    }
    for (int i = 0; skip && i < rank; i++) {
        dims[i] = dims[i + 1];
        strides[i] = strides[i + 1];
    }
    return (is_ours ? dnnl_memory_desc_init_by_strides(layout, rank - skip, dims, dnnl_f32, strides)
                    : dnnl_memory_desc_init_by_tag(layout, rank - skip, dims, dnnl_f32,
                                                   dnnl_format_tag_any)) == dnnl_success;
}

static bool describe(const vd_conv *conv, int64_t images, const dnnl_memory_desc_t *w,
                     dnnl_convolution_desc_t *op)
{
    dnnl_dims_t in = {images, conv->in_channels}, out = {images, conv->out_channels};
    dnnl_dims_t strides, gaps, before, after;
    int first = first_axis(conv), axes = VD_SPATIAL_AXES - first;
    for (int i = 0; i < axes; i++) {
        const vd_sweep_axis *a = &conv->sweep.axis[first + i];
        int64_t span = (a->size - 1) * a->dilation + 1;
        in[2 + i] = a->in;
        out[2 + i] = a->out;
        strides[i] = a->stride;
        gaps[i] = a->dilation - 1;
        before[i] = a->before;
        after[i] = VD_MAX((a->out - 1) * a->stride + span - a->in - a->before, 0);
        /* Its kernels count in int, and go wrong on windows that hardly touch the image. */
        if (before[i] >= span || after[i] >= span || span > a->in || a->stride > a->in)
            return false;
    }
    dnnl_memory_desc_t x, y;
    dnnl_format_tag_t tag = axes == 2 ? dnnl_nhwc : dnnl_ndhwc;
    if (dnnl_memory_desc_init_by_tag(&x, axes + 2, in, dnnl_f32, tag) != dnnl_success ||
        dnnl_memory_desc_init_by_tag(&y, axes + 2, out, dnnl_f32, tag) != dnnl_success ||
        VD_MAX(dnnl_memory_desc_get_size(&x), dnnl_memory_desc_get_size(&y)) > INT32_MAX)
        return false;
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    if (conv->result == VD_CONV_INPUT)
        return dnnl_dilated_convolution_backward_data_desc_init(
                   op, direct, &x, w, &y, strides, gaps, before, after) == dnnl_success;
    if (conv->result == VD_CONV_FILTER)
        return dnnl_dilated_convolution_backward_weights_desc_init(
                   op, direct, &x, w, NULL, &y, strides, gaps, before, after) == dnnl_success;
    return dnnl_dilated_convolution_forward_desc_init(op, dnnl_forward_inference, direct, &x, w,
                                                      NULL, &y, strides, gaps, before,
                                                      after) == dnnl_success;
}

static bool make_convolution(const onednn_plan *p, const_dnnl_primitive_attr_t options,
                             int64_t images, const dnnl_memory_desc_t *filter, routine *r)
{
    dnnl_convolution_desc_t op;
    dnnl_primitive_desc_t descriptor;
    if (!describe(&p->plan.conv, images, filter, &op) ||
        dnnl_primitive_desc_create(&descriptor, &op, options, p->engine, NULL) != dnnl_success)
        return false;
    const char *method = "";
    dnnl_primitive_desc_query(descriptor, dnnl_query_impl_info_str, 0, &method);
    bool is_slow = strstr(method, "ref");
    return compile(descriptor, argument_names[p->plan.conv.result], 4, r) && !is_slow;
}

static bool make_reorder(onednn_plan *p, const_dnnl_primitive_attr_t options)
{
    static const int names[2][3] = {{DNNL_ARG_TO, DNNL_ARG_FROM, DNNL_ARG_SCRATCHPAD},
                                    {DNNL_ARG_FROM, DNNL_ARG_TO, DNNL_ARG_SCRATCHPAD}};
    dnnl_memory_desc_t layouts[2] = {p->whole.layouts[VD_CONV_FILTER]};
    dnnl_primitive_desc_t descriptor;
    bool unpacks = p->plan.conv.result == VD_CONV_FILTER;
    return describe_filter(&p->plan.conv, true, &layouts[1]) &&
           dnnl_reorder_primitive_desc_create(&descriptor, &layouts[!unpacks], p->engine,
                                              &layouts[unpacks], p->engine,
                                              options) == dnnl_success &&
           compile(descriptor, names[unpacks], 3, &p->reorder) && scratch_of(&p->reorder) == 0;
}

static bool make_routines(onednn_plan *p, dnnl_primitive_attr_t options)
{
    vd_conv_plan *plan = &p->plan;
    int64_t left = plan->conv.sweep.batch % plan->piece;
    const dnnl_memory_desc_t *packed = &p->whole.layouts[VD_CONV_FILTER];
    dnnl_memory_desc_t any;
    if (dnnl_primitive_attr_set_scratchpad_mode(options, dnnl_scratchpad_mode_user) ||
        dnnl_engine_create(&p->engine, dnnl_cpu, 0) || !describe_filter(&plan->conv, false, &any) ||
        !make_convolution(p, options, plan->piece, &any, &p->whole) ||
        (left && !make_convolution(p, options, left, packed, &p->remainder)))
        return false;
    plan->packed_count = (int64_t)(dnnl_memory_desc_get_size(packed) / sizeof(float));
    plan->scratch_bytes = VD_MAX(scratch_of(&p->whole), scratch_of(&p->remainder));
    return plan->packed_count <= INT32_MAX / 4 && make_reorder(p, options);
}

static void destroy(vd_object *object)
{
    onednn_plan *p = (onednn_plan *)object;
    dnnl_primitive_destroy(p->whole.primitive);
    dnnl_primitive_destroy(p->remainder.primitive);
    dnnl_primitive_destroy(p->reorder.primitive);
    if (p->engine)
        dnnl_engine_destroy(p->engine);
    free(p);
}

vd_conv_plan *vd_conv_plan_onednn(const vd_conv *conv, int64_t piece)
{
    static const vd_class class = {"convolution by oneDNN", destroy};
    onednn_plan *p = VD_NEW(onednn_plan);
    p->plan = (vd_conv_plan){.conv = *conv, .piece = piece, .repack = repack, .run = run};
    vd_object_init(&p->plan.base, &class);

    int threads = vd_onednn_confine();
    dnnl_primitive_attr_t options = NULL;
    bool made = dnnl_primitive_attr_create(&options) == dnnl_success && make_routines(p, options);
    dnnl_primitive_attr_destroy(options);
    vd_onednn_restore(threads);
    if (made)
        return &p->plan;
    vd_unref(p);
    return NULL;
}
