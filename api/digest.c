/* The digest of variables. A split one is fetched a few parts at a time, and gives the digest that
 * it would give unsplit. */
#include "api/parts.h"

_Static_assert((int)VARDEN_DIGEST_SIZE == (int)VD_DIGEST_TEXT_SIZE, "one is written to the other");

enum { MOST_PART_BYTES_IN_A_STEP = 128 << 20 };

typedef struct {
    const vd_variable *variable; /* A plain one. */
    vd_digest *digest;           /* Of it, or of its whole. */
    bool is_piece;               /* False for a part that was itself asked for. */
} leaf;

typedef struct {
    varden_session *session;
    VD_VEC(leaf) leaves;
    vd_digester *open; /* Of the whole whose last part has yet to come. */
    varden_status status;
} digest_job;

static vd_code take(digest_job *job, leaf from, const vd_tensor *value)
{
    const vd_variable *part = from.variable, *whole = part->whole;
    if (!from.is_piece) {
        *from.digest = vd_digest_tensor(value);
        return VD_OK;
    }
    if (!vd_shape_equal(&value->shape, &part->shape))
        return vd_fail(&job->status.error, VD_FAILED_PRECONDITION, "%s has shape %s, and not %s",
                       part->name, VD_SHAPE_TEXT(&value->shape), VD_SHAPE_TEXT(&part->shape));
    if (part->index == 0)
        job->open = vd_digester_new(whole->dtype, &whole->shape);
    vd_digester_add(job->open, value);
    if (part->index == whole->part_count - 1) {
        *from.digest = vd_digester_end(job->open);
        job->open = NULL;
    }
    return VD_OK;
}

static vd_code fetch(digest_job *job, const leaf *leaves, size_t count)
{
    varden_output **reads = vd_alloc(count, sizeof *reads);
    varden_tensor **values = vd_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        reads[i] = leaves[i].variable->value;
    vd_code rc = (vd_code)varden_session_run(job->session, VARDEN_NONE, NULL, count, reads, values,
                                             VARDEN_NONE, &job->status);
    for (size_t i = 0; i < count; i++) {
        if (rc == VD_OK)
            rc = take(job, leaves[i], vd_api_tensor(values[i]));
        varden_tensor_free(values[i]);
    }
    free(reads);
    free(values);
    return rc;
}

static vd_code fetch_all(digest_job *job)
{
    size_t first = 0;
    int64_t bytes = 0;
    for (size_t i = 0; i < job->leaves.count; i++) {
        const vd_variable *v = job->leaves.items[i].variable;
        int64_t size = v->whole ? vd_shape_product(&v->shape, 0, v->shape.rank) *
                                      (int64_t)vd_dtype_size(v->dtype)
                                : 0;
        if (bytes && bytes + size > MOST_PART_BYTES_IN_A_STEP) {
            VD_TRY(fetch(job, job->leaves.items + first, i - first));
            first = i;
            bytes = 0;
        }
        bytes += size;
    }
    return job->leaves.count ? fetch(job, job->leaves.items + first, job->leaves.count - first)
                             : VD_OK;
}

static vd_code digest_each(digest_job *job, size_t count, varden_output *const *variables,
                           vd_named_digest *items)
{
    vd_error *err = &job->status.error;
    VD_TRY(vd_api_graph_error(vd_session_graph(job->session), err));
    for (size_t i = 0; i < count; i++) {
        vd_variable *variable;
        VD_TRY(vd_api_variable(variables[i], &variable, err));
        items[i].name = variable->name;
        if (variable->table)
            VD_TRY(variable->table->digest(job->session, variable, &items[i].digest, err));
        for (int k = 0; !variable->table && k < vd_leaf_count(variable); k++)
            VD_PUSH(&job->leaves,
                    (leaf){vd_leaf(variable, k), &items[i].digest, variable->part_count > 0});
    }
    return fetch_all(job);
}

varden_code varden_digest(varden_session *session, size_t count, varden_output *const *variables,
                          char digest[VARDEN_DIGEST_SIZE], varden_status *status)
{
    vd_list_or(vd_session_graph(session), VARDEN_GLOBAL_VARIABLES, &count, &variables);
    vd_named_digest *items = vd_alloc(count, sizeof *items);
    digest_job job = {session};
    vd_code rc = digest_each(&job, count, variables, items);
    digest[0] = '\0';
    if (rc == VD_OK)
        vd_digest_format(vd_digest_all(items, count), digest);
    if (job.open)
        vd_digester_end(job.open);
    free(job.leaves.items);
    free(items);
    return vd_api_report(status, rc, &job.status.error);
}
